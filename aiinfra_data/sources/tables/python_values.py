"""Copies the values that a Python iterable gives, and finds those that would come back as something else."""

from typing import Any

import numpy as np

from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.tables.cells import AS_TEXT, too_deep
from aiinfra_data.sources.tables.limits import DEEPEST_NESTING

_UNCHANGING = (str, bytes, int, float, type(None), np.number, np.bool_)


class ValueCopier:
    """Copies each value, since a generator may fill the same dict or array again for its next sample."""

    def __init__(self) -> None:
        self._changes: dict[tuple[str, str], None] = {}

    @property
    def notes(self) -> list[str]:
        """Says for each field which of its values come back in another type."""
        return [f"In the field {one_line(name)}, {change}." for name, change in self._changes]

    def copy(self, name: str, value: Any) -> Any:
        if isinstance(value, _UNCHANGING):
            return value
        if isinstance(value, memoryview):
            return bytes(value)
        if isinstance(value, list | tuple) and any(map(_is_array, value)):
            self._changes[name, "each list of arrays comes back as one stacked array"] = None
            return _stacked(name, value)
        return self._copy(name, value, depth=0)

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
            return bytes(value) if isinstance(value, bytearray) else value
        if depth:
            self._changes[name, "arrays inside a dict or a list come back as lists, without their dtype"] = None
        return _array(name, value)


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


def _stacked(name: str, items: list[Any] | tuple[Any, ...]) -> Any:
    arrays = [_array(name, item) for item in items if _is_array(item)]
    if len(arrays) < len(items) or len({(array.dtype, array.shape) for array in arrays}) > 1:
        raise SourceError(
            f"The field {one_line(name)} holds a list of arrays whose items differ in type, dtype or shape.",
            "Give each array a field of its own, or pad them to one shape.",
        )
    return np.stack(arrays, dtype=arrays[0].dtype)


def _require_text_keys(name: str, value: dict[Any, Any]) -> None:
    for key in value:
        if not isinstance(key, str):
            raise SourceError(
                f"The field {one_line(name)} holds a dict with the key {key!r:.60}, which JSON would turn into text.",
                "Use strings as keys, or give a list of pairs.",
            )
