"""Turns weights into an epoch's draws. It is pure, and docs/format.md specifies it.

An epoch has as many draws as there are samples, and the order runs over the draws in place of the samples.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints, Purpose, order_hash

ONE = 2**24  # Expected counts are whole multiples of one over this, so that their sums are exact.
_BLOCK = 2**15  # The draws of this many samples are worked out at a time.
_MOST_PIECES = 64
_BLOCKS_KEPT = 16


class Expectations:
    """Holds how often each sample is expected in an epoch. The samples lie in blocks, each within one shard."""

    def __init__(self, weights: NDArray[Any], first_ids: Ints) -> None:
        self.units = _in_units(weights)
        shards = zip(first_ids[:-1].tolist(), first_ids[1:].tolist(), strict=True)
        starts = np.array([start for first, stop in shards for start in range(first, stop, _BLOCK)])
        self.block_bounds: Ints = np.append(starts, len(weights))
        self.units_before: Ints = np.concatenate([[0], np.add.reduceat(self.units, starts).cumsum()])
        self.most_copies: Ints = ceil_div(np.maximum.reduceat(self.units, starts), ONE)


class Draws:
    """Rounds the expected counts for one epoch, and says which sample each draw is.

    The expected counts are laid end to end, and a sample is drawn for each whole number that falls within its own.
    A seeded shift and a seeded order within each block make the rounding fair, and keep the total exact.

    A block's draws are cut into pieces, which the order shuffles as it would shards. A sample's copies go to different
    pieces, so they are spread over the epoch. The samples that come once stay side by side, for large reads.
    """

    def __init__(self, expectations: Expectations, seed: int, epoch: int) -> None:
        self._expectations, self._seed, self._epoch = expectations, seed, epoch
        shift = int(order_hash(np.array([-1]), Purpose.DRAWS, seed, epoch)[0]) % ONE
        self._units_before = expectations.units_before + shift
        self._first_draws = self._units_before // ONE
        totals = np.diff(self._first_draws)
        pieces = np.minimum(np.minimum(expectations.most_copies, totals), _MOST_PIECES)
        blocks = np.repeat(np.arange(len(totals)), pieces)
        self.firsts: Ints = self._first_draws[blocks] + _count_within(pieces) * totals[blocks] // pieces[blocks]
        self.counts: Ints = np.diff(self.firsts, append=self._first_draws[-1])
        self._block = lru_cache(_BLOCKS_KEPT)(self._draw_block)

    def samples(self, draws: Ints) -> Ints:
        """Returns the id of the sample of each draw."""
        ids, by_draw = np.empty(len(draws), np.int64), np.argsort(draws)
        blocks = self._first_draws.searchsorted(draws[by_draw], side="right") - 1
        touched, firsts = np.unique(blocks, return_index=True)
        for block, places in zip(touched.tolist(), np.split(by_draw, firsts[1:]), strict=False):
            rows = self._block(block)[draws[places] - self._first_draws[block]]
            ids[places] = rows.astype(np.int64) + self._expectations.block_bounds[block]
        return ids

    def _draw_block(self, block: int) -> Ints:
        """Returns the row within the block of each of its draws."""
        first, stop = self._expectations.block_bounds[block : block + 2].tolist()
        size = stop - first
        order = np.argsort(order_hash(np.arange(first, stop), Purpose.DRAWS, self._seed, self._epoch))
        ends = (self._units_before[block] + self._expectations.units[first:stop][order].cumsum()) // ONE
        copies = np.empty(size, np.int64)
        copies[order] = np.diff(ends, prepend=self._first_draws[block])
        rows = np.repeat(np.arange(size, dtype=np.int16), copies)
        places = (rows + _count_within(copies) * size // copies[rows]) % size
        return rows.take(np.argsort(places.astype(np.int16), kind="stable"))


def _count_within(sizes: Ints) -> Ints:
    """Counts from 0 within each of some groups, as in 0, 1, 2, 0, 1 for the sizes 3 and 2."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes))


def _in_units(weights: NDArray[Any]) -> Ints:
    """Scales the weights to a mean of exactly ONE. A weight of 0 stays 0, and a whole expected count stays whole."""
    total = len(weights) * ONE
    exact = weights / weights.max()
    # Numpy's `sum` adds in an order that depends on the CPU, and every rank needs the same result.
    exact *= total / math.fsum(exact.data)
    units: Ints = np.rint(exact, out=exact).astype(np.int64)
    del exact
    if missing := total - int(units.sum()):
        is_fraction = units % ONE > 0
        takers = np.flatnonzero(is_fraction if np.count_nonzero(is_fraction) >= abs(missing) else units > 0)
        each, more = divmod(missing, len(takers))
        units[takers] += each
        units[takers[:more]] += 1
    return units
