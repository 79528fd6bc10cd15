"""Checks the key and the split that Python code gives a sample."""

from typing import Any

import numpy as np

from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.layout.spelling import as_name

SPLIT = "__split__"


def sibling_key(key: str, position: int) -> str:
    """Returns the key of one of several samples that a function made of one."""
    return f"{key}#{position}"


def parent_key(key: bytes) -> bytes:
    """Returns the key of the first sample, also for a piece of a piece."""
    parent, mark, position = key.rpartition(b"#")
    while mark and position.isdigit():
        key = parent
        parent, mark, position = key.rpartition(b"#")
    return key


def split_name(given: Any) -> str:
    name = as_name(given.item() if isinstance(given, np.generic) else given)
    if name is None or not name.isprintable():
        raise SourceError(f"A sample's {SPLIT} is {given!r:.60}.", 'Give the name of its split, such as "train".')
    return name


def key_text(key: Any) -> str | None:
    if key is None:
        return None
    try:
        to_bytes(str(key))
    except UnicodeError:
        raise SourceError(f"The key {one_line(str(key))} is not valid Unicode.", f"Give another {KEY}.") from None
    return str(key)


def require_distinct_keys(samples: Samples) -> None:
    seen: set[bytes] = set()
    for key in samples.keys:
        if key in seen:
            raise SourceError(
                f"Two samples have the key {key.decode(errors='replace')!r}.", f"Give each its own {KEY}, or none."
            )
        seen.add(key)
