"""Makes batches of a window's samples by their costs. It is pure."""

from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints


def like_batches(costs: Any, count: int) -> Ints:
    """Returns batches of like cost as rows of positions, cheapest first.

    The samples are dealt in rounds, and in each round the cheapest batch takes the costliest sample.
    """
    rounds = np.argsort(-costs, kind="stable").reshape(-1, count)
    batches, sums = np.zeros_like(rounds), np.zeros(count)
    for number, dealt in enumerate(rounds):
        batches[number, np.argsort(sums, kind="stable")] = dealt
        sums += costs[batches[number]]
    del rounds, dealt, costs  # A window may have millions of samples.
    return np.sort(batches.T[np.argsort(sums, kind="stable")], axis=1)


def buckets(lengths: Any, count: int) -> Ints:
    """Returns batches of samples of like length as rows of positions, shortest first."""
    return np.sort(np.argsort(lengths, kind="stable").reshape(count, -1), axis=1)
