"""Checks the values of a description, which people type and so may have any type."""

import codecs
import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from aiinfra_data.errors import UsageError, some_of


def wrong_type(name: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"In the layout, {name} is {value!r:.80}.", f"Give {wanted}.")


def require_type(name: str, value: object, kind: Any, wanted: str) -> None:
    """Accepts None too, which leaves the matter open."""
    if value is not None and not isinstance(value, kind):
        raise wrong_type(name, value, wanted)


def as_texts(name: str, given: object) -> tuple[str, ...]:
    """Takes one text or path, or a list of them."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(listed, Collection) or not all(isinstance(each, str | os.PathLike) for each in listed):
        raise wrong_type(name, given, "a text or a list of texts")
    return tuple(map(os.fspath, listed))


def as_text_mapping(name: str, given: object) -> dict[str, str]:
    """A key may be an integer, which stands for its digits."""
    if not isinstance(given, Mapping) or not all(isinstance(value, str) for value in given.values()):
        raise wrong_type(name, given, 'names with a text for each, such as {old = "new"}')
    return {str(key): value for key, value in given.items()}


def require_encoding(name: str | None, advice: str) -> None:
    try:
        "".encode(codecs.lookup(name or "utf-8").name)
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"There is no encoding {name!r}.", advice) from None


def require_known_keys(given: Collection[str], known: Sequence[str], owner: str) -> None:
    for key in given:
        if key not in known:
            near = difflib.get_close_matches(key, known, 1)
            advice = f"Did you mean {near[0]}?" if near else f"Its keys are {some_of(known, len(known))}."
            raise UsageError(f"{owner} has no key {key!r}.", advice)
