"""Deals samples out to the sides of a holdout, so that each class and the whole keep their shares. It does no I/O."""

from collections import Counter
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Hashes, Ints, Purpose, order_hash

OPEN = -1
Floats = NDArray[np.float64]
_DIGITS = 6  # Counts are rounded to this many decimals, since 0.07 * 100 is a little more than 7.


def choose_sides(shares: Floats, sides: Ints, labels: Ints, groups: Ints, hashes: Hashes) -> Ints:
    """Returns each sample's index in `shares`, which add up to 1.

    A sample whose item of `sides` is not OPEN stays there, and counts towards that side. Open samples of one group get
    one side. Only `hashes` decides between samples, so their order does not matter.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    sides = sides.copy()
    # This says how many more samples of each class each side should get.
    due = np.outer(np.bincount(classes), shares)
    np.subtract.at(due, (classes[sides != OPEN], sides[sides != OPEN]), 1)
    rows = np.flatnonzero(sides == OPEN)
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    is_alone = np.bincount(groups[rows])[groups[rows]] == 1
    if len(together := rows[~is_alone]):
        sides[together] = _place_groups(shares, due, classes[together], groups[together], hashes[together])
    if len(alone := rows[is_alone]):
        sides[alone] = _place_singles(due, classes[alone])
    return sides


def _place_groups(shares: Floats, due: Floats, classes: Ints, groups: Ints, hashes: Hashes) -> Ints:
    """Places the largest groups first, and lowers `due`. Single samples then make up for what these leave uneven."""
    members: dict[int, list[int]] = {}
    for row, group in enumerate(groups.tolist()):
        members.setdefault(group, []).append(row)
    # A draw gives each side its share of the groups. Without it, the largest side would get them all.
    draws = order_hash(hashes.view(np.int64), Purpose.HOLDOUT) / 2.0**64
    drawn = np.searchsorted(np.cumsum(shares)[:-1], draws, side="right")
    sides, due_in_all = np.empty(len(groups), np.int64), due.sum(axis=0)
    for rows in sorted(members.values(), key=len, reverse=True):
        counts = Counter(classes[rows].tolist())
        side = int(drawn[rows[0]])
        if any(count > round(due[number, side], _DIGITS) for number, count in counts.items()):
            need = np.round(sum(count * due[number] for number, count in counts.items()), _DIGITS)
            side = int(np.lexsort((np.round(due_in_all, _DIGITS), need))[-1])
        for number, count in counts.items():
            due[number, side] -= count
        due_in_all[side] -= len(rows)
        sides[rows] = side
    return sides


def _place_singles(due: Floats, classes: Ints) -> Ints:
    """Takes the classes of the samples in the order of their hashes."""
    numbers, firsts, counts = np.unique(classes, return_index=True, return_counts=True)
    # Classes that are alike take turns by their samples' hashes, so that their ids do not matter.
    by_hash = np.argsort(firsts)
    quotas = np.empty((len(numbers), due.shape[1]), np.int64)
    quotas[by_hash] = _rounded(_attainable(due[numbers[by_hash]], counts[by_hash]), due.sum(axis=0))
    sides = np.empty(len(classes), np.int64)
    sides[np.argsort(classes, kind="stable")] = np.repeat(np.indices(quotas.shape)[1].ravel(), quotas.ravel())
    return sides


def _attainable(due: Floats, counts: Ints) -> Floats:
    """A side that has too many of a class gives none back, so the other sides share the shortfall evenly."""
    descending = -np.sort(-due, axis=1)
    shortfall = ((np.cumsum(descending, axis=1) - counts[:, None]) / np.arange(1, due.shape[1] + 1)).max(axis=1)
    return np.asarray(np.round(np.maximum(due - shortfall[:, None], 0), _DIGITS))


def _rounded(wanted: Floats, totals: Floats) -> Ints:
    """Rounds each number up or down, so that each row keeps its sum and each column comes near its total."""
    floors = np.floor(wanted)
    fractions = np.round(wanted - floors, _DIGITS)
    ranks = np.argsort(np.argsort(-fractions, axis=1, kind="stable"), axis=1)
    is_up = ranks < np.rint(fractions.sum(axis=1))[:, None]
    # Many small classes would all round the same way, so those that are nearest to a tie round the other way.
    excess = (floors + is_up).sum(axis=0) - totals
    has_moved = True
    while has_moved:
        has_moved = False
        for giver, taker in permutations(range(len(totals)), 2):
            gap = round(excess[giver] - excess[taker], _DIGITS)
            if gap > 1 and len(rows := _nearest_to_a_tie(fractions, is_up, giver, taker)[: round(gap / 2)]):
                is_up[rows, giver], is_up[rows, taker] = False, True
                excess[giver] -= len(rows)
                excess[taker] += len(rows)
                has_moved = True
    return np.asarray(floors + is_up, np.int64)


def _nearest_to_a_tie(fractions: Floats, is_up: Any, giver: int, taker: int) -> Ints:
    rows = np.flatnonzero(is_up[:, giver] & ~is_up[:, taker] & (fractions[:, taker] > 0))
    return rows.take(np.argsort(np.round(fractions[rows, giver] - fractions[rows, taker], _DIGITS), kind="stable"))
