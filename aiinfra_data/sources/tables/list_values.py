"""Tells the lists of bytes or arrays among Python values. JSON cannot hold them, so they are a kind of their own."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.media import sniff_extension
from aiinfra_data.errors import SourceError, one_line, shell_command

BYTES = bytes | bytearray | memoryview


class ArrayList(list[Any]):
    """Holds arrays that are stored one by one. In a plain list, they would be stored as JSON."""


def holds_items(value: Any) -> bool:
    """Says whether a value makes its field a list. An empty list does not, since it fits JSON too."""
    return isinstance(value, list) and bool(value) and (type(value) is ArrayList or isinstance(value[0], BYTES))


def list_field(name: str, values: Sequence[Any]) -> Field:
    """Describes a column in which some value `holds_items`. An array counts as the list of its rows."""
    lists = [value for value in values if value is not None]
    if not all(isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim) for value in lists):
        raise unlike_lists(name, "lists beside single values")
    types = {np.ndarray if isinstance(value, np.ndarray) else type(item) for value in lists for item in value}
    if all(issubclass(each, np.ndarray) for each in types):
        return Field.list_of(Field(name, "array"))
    if not all(issubclass(each, BYTES) for each in types):
        found = ", ".join(sorted("None" if each is type(None) else each.__name__ for each in types))
        raise unlike_lists(name, f"lists with items of unlike types: {found}")
    extensions = Counter(sniff_extension(bytes(item[:16])) for value in lists for item in value)
    return Field.list_of(Field(name, "bytes", extensions.most_common(1)[0][0]))


def unlike_lists(name: str, found: str) -> SourceError:
    return SourceError(
        f"The field {one_line(name)} holds {found}.",
        "Give each sample a list of only bytes or only arrays there, which may be empty. "
        f"To keep a TFRecord feature of one value a list, add {shell_command(['--list', name])}.",
    )
