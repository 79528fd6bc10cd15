"""Draws a random part of a view. The draw must never change, since saved states name its result."""

import numbers
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Purpose, order_hash
from aiinfra_data.errors import UsageError
from aiinfra_data.reading.fetch.sweep import gather
from aiinfra_data.reading.rows import Mask, RowMap

_STEP = 2**16


def random_mask(row_map: RowMap, size: float, seed: int) -> Mask:
    """Chooses the samples whose positions have the lowest hashes, so a smaller subset lies within a larger one."""
    count = _count(size, row_map.size)
    if not isinstance(seed, numbers.Integral):
        raise UsageError(f"seed is {seed!r}.", "Use a whole number, and the same one on every rank.")
    if not count:
        return np.zeros(row_map.size, bool)
    steps = (np.arange(first, min(first + _STEP, row_map.size)) for first in range(0, row_map.size, _STEP))
    parts = (order_hash(row_map.positions_of(ids), Purpose.SUBSET, int(seed)) for ids in steps)
    hashes = gather(parts, row_map.size, np.uint64)
    mask: Mask = hashes <= np.partition(hashes, count - 1)[count - 1]
    return mask


def _count(size: Any, samples: int) -> int:
    if isinstance(size, numbers.Integral):
        if not isinstance(size, bool) and 0 <= int(size) <= samples:
            return int(size)
    elif isinstance(size, numbers.Real) and 0 <= float(size) <= 1:
        return round(float(size) * samples)
    raise UsageError(
        f"A subset of {samples:,} samples cannot have the size {size!r}.",
        f"Give a share from 0.0 to 1.0, or a count from 0 to {samples:,}.",
    )
