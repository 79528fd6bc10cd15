"""Checks the arrays that have an entry for each sample of a view, from whichever library they come."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.errors import UsageError
from aiinfra_data.reading.rows import Mask

_WHAT_WHERE_TAKES = (
    "Give it an expression such as pyarrow.compute.field('score') > 0.8, or a boolean array with an entry for each "
    "sample. `only` takes keys."
)


def as_mask(given: Any, size: int) -> Mask:
    """A missing entry counts as false."""
    array = _as_array(given, size, "where", _WHAT_WHERE_TAKES)
    if array.dtype != bool and array.count():
        raise UsageError(f"`where` was given an array of {array.dtype}, not of booleans.", _WHAT_WHERE_TAKES)
    return np.asarray(array.filled(False), bool)


def as_floats(given: Any, size: int) -> NDArray[np.float64]:
    """Returns a copy, in which a missing entry is NaN."""
    advice = "Give it 'balanced', the name of a number field, or an array with a number for each sample."
    array = _as_array(given, size, "weighted", advice)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"`weighted` was given an array of {array.dtype}, not of numbers.", advice)
    return np.where(np.ma.getmaskarray(array), np.nan, np.asarray(array, np.float64))


def _as_array(given: Any, size: int, method: str, advice: str) -> "np.ma.MaskedArray[Any, Any]":
    _require_stored_order(given, method)
    try:
        array = np.asanyarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (ValueError, TypeError) as error:
        raise UsageError(f"`{method}` cannot make an array of what it was given: {error}", advice) from None
    if array.ndim != 1:
        what = f"an array of the shape {array.shape}" if array.ndim else f"a {type(given).__name__}"
        raise UsageError(f"`{method}` was given {what}.", advice)
    if len(array) != size:
        raise UsageError(
            f"`{method}` was given {len(array):,} entries for {size:,} samples.",
            "Give one for each sample of the view that it is called on, in the order of that view's `table()`.",
        )
    return _with_missing_entries(array) if array.dtype == object else np.ma.asarray(array)


def _with_missing_entries(objects: NDArray[Any]) -> "np.ma.MaskedArray[Any, Any]":
    """Each library has its own object for a missing entry, and pyarrow knows them all."""
    import pyarrow as pa

    try:
        column = pa.array(objects, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return np.ma.asarray(objects)
    is_missing = np.asarray(column.is_null())
    present = np.asarray(column.drop_null()) if not is_missing.all() else np.zeros(0, bool)
    array = np.zeros(len(objects), present.dtype)
    array[~is_missing] = present
    return np.ma.MaskedArray(array, is_missing)


def _require_stored_order(given: Any, method: str) -> None:
    """Refuses a pandas column of a sorted or shuffled frame, whose entries would go to the wrong samples."""
    index = getattr(given, "index", None)
    if index is not None and not getattr(index, "is_monotonic_increasing", True) and index.dtype.kind in "iu":
        raise UsageError(
            f"`{method}` was given a column whose index is out of order, so its frame seems to have been sorted.",
            "Use its .sort_index(), or its .to_numpy() if it is in the order of the samples.",
        )
