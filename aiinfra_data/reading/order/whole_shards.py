"""Shares whole shards out among ranks as evenly as it can. It is pure."""

import heapq

import numpy as np

from aiinfra_data.base.hashing import Ints

_MOST_EXCHANGES = 256


def share_out(counts: Ints, ranks: int) -> Ints:
    """Returns each shard's rank. Ties go by position, so shards in another order get other ranks."""
    owner = np.zeros(len(counts), np.int64)
    lightest = [(0, rank) for rank in range(ranks)]
    for shard in np.argsort(-counts, kind="stable").tolist():
        load, rank = lightest[0]
        owner[shard] = rank
        heapq.heapreplace(lightest, (load + counts.item(shard), rank))
    for _ in range(_MOST_EXCHANGES):
        if not _exchange(counts, owner, ranks):
            break
    # Ranks take the groups in the order of their first shards.
    _, first_shards = np.unique(owner, return_index=True)
    rank_of_group = np.argsort(np.argsort(first_shards))
    return rank_of_group[owner]


def _exchange(counts: Ints, owner: Ints, ranks: int) -> bool:
    """Moves or swaps one shard between the fullest rank and the emptiest, if that brings them closer."""
    loads = np.bincount(owner, counts, ranks).astype(np.int64)
    heavy, light = int(loads.argmax()), int(loads.argmin())
    gap = int(loads[heavy] - loads[light])
    givers, takers = np.flatnonzero(owner == heavy), np.flatnonzero(owner == light)
    takers = takers[np.argsort(counts[takers], kind="stable")]
    # The light rank returns nothing or one shard. The best return is nearest to the given shard less half the gap.
    returns = np.concatenate([[0], counts[takers]])
    above = np.searchsorted(2 * returns, 2 * counts[givers] - gap)
    choices = np.clip(np.stack([above - 1, above], axis=1), 0, len(returns) - 1)
    gaps = np.abs(gap - 2 * (counts[givers, None] - returns[choices]))
    giver, side = np.unravel_index(gaps.argmin(), gaps.shape)
    if gaps[giver, side] >= gap:
        return False
    owner[givers[giver]] = light
    if choices[giver, side]:
        owner[takers[choices[giver, side] - 1]] = heavy
    return True
