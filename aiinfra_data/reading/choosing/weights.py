"""Works out and checks the weights of a view's samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.reading.choosing.arrays import as_floats
from aiinfra_data.reading.fetch.sweep import Piece, gather, sweep
from aiinfra_data.reading.rows import Mask, RowMap
from aiinfra_data.reading.view import View

Weights = NDArray[np.float64]
BALANCED = "balanced"


def weighted(view: View, by: Any) -> View:
    """Returns the view with these weights in place of any that it had."""
    if not isinstance(by, str):
        return _with_weights(view, as_floats(by, view.rows.size))
    if by == BALANCED:
        return _with_weights(view, _balanced(view), is_balanced=True)
    known = {field.name: field for field in view.dataset.manifest.fields if field.is_number}
    if by not in known:
        raise UsageError(
            f"The dataset has no number field {by!r} to weight by.",
            f"Give an array, or one of: {some_of([BALANCED, *known], 30)}.",
        )
    return _with_weights(view, _numbers(view, known[by], np.float64, missing=np.nan))


def narrowed(view: View, kept: Mask) -> View:
    """Returns the view of the samples that `kept`, which has an entry for each id, is true for."""
    chosen = view.rows.chosen()
    chosen[chosen.copy()] = kept
    narrow = View(view.dataset, view.fields, RowMap(view.dataset, chosen))
    if view.is_balanced:
        return weighted(narrow, BALANCED)
    return narrow if view.weights is None else _with_weights(narrow, view.weights[kept])


def _numbers(view: View, field: Field, dtype: type[np.generic], missing: float) -> NDArray[Any]:
    def numbers(piece: Piece) -> Any:
        column = piece.index.numbers[field.name][piece.rows]
        return np.where(np.ma.getmaskarray(column), missing, np.asarray(column, dtype))

    return gather(sweep(view.dataset, view.rows, numbers, indexed=[field]), view.rows.size, dtype)


def _balanced(view: View) -> Weights:
    """Gives each class that has samples the same total weight."""
    field = next((field for field in view.dataset.manifest.fields if field.name == LABEL), None)
    if field is None or field.kind not in ("int", "bool"):
        raise UsageError(
            f"Balancing needs a field {LABEL!r} of class ids, and {view.dataset.url} has none.",
            "Pack it with --label, or give `weighted` a number field or an array.",
        )
    labels = _numbers(view, field, np.int64, missing=NO_LABEL)
    if unlabelled := np.count_nonzero(labels == NO_LABEL):
        raise UsageError(
            f"{unlabelled:,} of the {len(labels):,} samples have no label, so the classes cannot be balanced.",
            "Leave them out first, with .where(pyarrow.compute.field('label') >= 0).",
        )
    classes, counts = np.unique(labels, return_counts=True)
    labels = classes.searchsorted(labels)
    return (1 / counts)[labels]


def _with_weights(view: View, weights: Weights, is_balanced: bool = False) -> View:
    """Takes over the array."""
    is_bad = ~(np.isfinite(weights) & (weights >= 0))
    if is_bad.any():
        first = int(is_bad.argmax())
        shard, row = view.rows.locate(first)
        key = view.dataset.read_index(view.dataset.manifest.shards[shard]).keys.text(row)
        raise UsageError(
            f"{np.count_nonzero(is_bad):,} of the {len(weights):,} weights are negative, infinite, NaN or missing. "
            f"The first is that of sample {first:,}, {one_line(key)}: {weights[first]}.",
            "Give each sample a number of 0 or more, or leave those samples out first with `where`.",
        )
    if len(weights) and not weights.any():
        raise UsageError(
            f"All {len(weights):,} weights of this view are 0, so there would be nothing to read.",
            "Give at least one of its samples a weight above 0.",
        )
    with np.errstate(over="ignore"):
        if not np.isfinite(weights.sum()):
            raise UsageError("The weights are too large to add up.", "Divide them all by the largest.")
    weights += 0.0  # This turns -0.0 into 0.0, so that equal weights have equal bytes.
    weights.flags.writeable = False
    return replace(view, weights=weights, is_balanced=is_balanced)
