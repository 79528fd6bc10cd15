"""Copies the values that a Python iterable gives, and finds those that would come back as something else."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.tables.cells import AS_TEXT, too_deep
from aiinfra_data.sources.tables.limits import DEEPEST_NESTING
from aiinfra_data.sources.tables.list_values import ArrayList, unlike_lists

_UNCHANGING = (str, bytes, int, float, type(None), np.number, np.bool_)
_STACKED = "each list of arrays comes back as one stacked array"


class ValueCopier:
    """Copies each value, since a generator may fill the same dict or array again for its next sample.

    A list of like arrays is stacked, unless `lists` names its field.
    """

    def __init__(self, lists: Collection[str] = ()) -> None:
        self._lists = lists
        self._changes: dict[tuple[str, str], None] = {}

    @property
    def notes(self) -> list[str]:
        """Says for each field which of its values come back in another type."""
        return [_note(name, change) for name, change in self._changes]

    def copy(self, name: str, value: Any) -> Any:
        if isinstance(value, _UNCHANGING):
            return value
        if type(value) is np.ndarray:
            return value.copy(order="K")
        if isinstance(value, list | tuple) and any(map(_is_array, value)):
            return self._copy_arrays(name, value)
        return self._copy(name, value, depth=0)

    def _copy_arrays(self, name: str, items: list[Any] | tuple[Any, ...]) -> Any:
        if not all(map(_is_array, items)):
            raise unlike_lists(name, "a list of arrays and other values")
        arrays = ArrayList(_array(name, item) for item in items)
        if name in self._lists or len({(array.dtype, array.shape) for array in arrays}) > 1:
            return arrays
        self._changes[name, _STACKED] = None
        return np.stack(arrays, dtype=arrays[0].dtype)

    def _copy(self, name: str, value: Any, depth: int) -> Any:
        if isinstance(value, _UNCHANGING):
            return value
        if isinstance(value, dict | list | tuple) and depth >= DEEPEST_NESTING:
            raise too_deep(name)
        if isinstance(value, dict):
            _require_text_keys(name, value)
            return {key: self._copy(name, item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            if isinstance(value, tuple):
                self._changes[name, "tuples come back as lists"] = None
            return [self._copy(name, item, depth + 1) for item in value]
        if isinstance(value, AS_TEXT):
            self._changes[name, f"values of the type {type(value).__name__} come back as text"] = None
            return value
        if not hasattr(value, "__array__"):
            return bytes(value) if isinstance(value, bytearray | memoryview) else value
        if depth:
            self._changes[name, "arrays inside a dict or a list come back as lists, without their dtype"] = None
        return _array(name, value)


def true_notes(notes: Iterable[str], fields: Iterable[Field]) -> list[str]:
    """Leaves out what a copier said of stacking in a field that has become a list after all."""
    outdated = {_note(field.name, _STACKED) for field in fields if field.kind == "list"}
    return [note for note in dict.fromkeys(notes) if note not in outdated]


def _note(name: str, change: str) -> str:
    return f"In the field {one_line(name)}, {change}."


def _is_array(value: Any) -> bool:
    return not isinstance(value, _UNCHANGING) and hasattr(value, "__array__")


def _array(name: str, value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray) and np.ma.flatten_mask(np.ma.getmask(value)).any():
        raise SourceError(
            f"The field {one_line(name)} holds a masked array, whose mask would be lost.",
            "Give its data and its mask as two fields.",
        )
    try:
        return np.asarray(value).copy(order="K")
    except (TypeError, ValueError, RuntimeError) as error:
        raise SourceError(
            f"The field {one_line(name)} holds a {type(value).__name__} that gives no array: {error}",
            "Turn it into a NumPy array or into bytes.",
        ) from None


def _require_text_keys(name: str, value: dict[Any, Any]) -> None:
    for key in value:
        if not isinstance(key, str):
            raise SourceError(
                f"The field {one_line(name)} holds a dict with the key {key!r:.60}, which JSON would turn into text.",
                "Use strings as keys, or give a list of pairs.",
            )
