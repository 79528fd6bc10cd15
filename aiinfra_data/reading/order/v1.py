"""Who reads which sample when. Pure, and never builds anything for each sample of the dataset.

A sample's id is its position in the split. An epoch is a line of ids, cut into a run for each rank, and each run into a
lane for each worker. A lane is read in windows. What an interrupted layout left over is a line again, for the next
layout to cut. docs/format.md specifies all of it: a change here needs a new ORDER_VERSION.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints, Purpose, order_hash, permutation
from aiinfra_data.reading.order.whole_shards import share_out

ORDER_VERSION = 1
STRANDS = 8  # A window is drawn from this many places of its lane: several shards, still in large reads.

Remainder = Literal["drop", "repeat", "keep"]
Costs = Callable[[str, Ints], Any]
"""The cost of each of these ids, by the named measure."""


class RankLayout(NamedTuple):
    """All that decides how an epoch is divided."""

    world: int
    workers: int
    batch: int
    window: int
    """Batches in a worker's window."""
    balance: str | None = None
    remainder: Remainder = "drop"
    whole_shards: bool = False
    drop_last: bool = False


class Stage(NamedTuple):
    layout: RankLayout
    steps: int


@dataclass(frozen=True, eq=False)
class Epoch:
    firsts: Ints
    counts: Ints
    """The first id and the sample count of each shard, or of the piece of it that this node reads."""
    seed: int
    number: int
    shuffle: bool
    costs: Costs
    unevenness: tuple[int, int] = (0, 0)
    """How many samples fewer the smallest node has than this one, and how many more the largest."""


class Line(Protocol):
    size: int

    def ids(self, positions: Ints) -> Ints: ...

    def landmarks(self, start: int, stop: int) -> Ints:
        """Positions that between them touch every shard of a stretch."""


class ShardLine:
    """The shards in a seeded order, end to end, each starting at a seeded sample and wrapping round."""

    def __init__(self, epoch: Epoch, whole_shards_for: int | None) -> None:
        count = len(epoch.counts)
        order = permutation(count, Purpose.SHARDS, epoch.seed, epoch.number) if epoch.shuffle else np.arange(count)
        self.shares: Ints | None = None
        if whole_shards_for:
            owner = share_out(epoch.counts[order], whole_shards_for)
            self.shares = np.bincount(owner, epoch.counts[order]).astype(np.int64)
            order = order[np.argsort(owner, kind="stable")]
        self._firsts, self._counts = epoch.firsts[order], epoch.counts[order]
        self._starts = np.cumsum(self._counts) - self._counts
        turns = order_hash(self._firsts, Purpose.ROTATION, epoch.seed, epoch.number) % self._counts.astype(np.uint64)
        self._turns = turns.astype(np.int64) * epoch.shuffle
        self.size = int(self._counts.sum())

    def ids(self, positions: Ints) -> Ints:
        at = np.searchsorted(self._starts, positions, side="right") - 1
        return np.asarray(self._firsts[at] + (positions - self._starts[at] + self._turns[at]) % self._counts[at])

    def landmarks(self, start: int, stop: int) -> Ints:
        return np.concatenate([[start], self._starts[(start < self._starts) & (self._starts < stop)]])


class Division:
    """A line divided under one layout."""

    def __init__(self, epoch: Epoch, line: Line, layout: RankLayout, unevenness: tuple[int, int]) -> None:
        self.epoch, self.line, self.layout = epoch, line, layout
        world, batch, ranks = layout.world, layout.batch, np.arange(layout.world)
        shares = line.shares if isinstance(line, ShardLine) else None
        if layout.remainder == "keep":
            counts = ceil_div(line.size - ranks, world) if shares is None else shares
        elif layout.remainder == "drop":
            counts = np.full(world, (line.size - unevenness[0]) // world if shares is None else shares.min())
        else:
            counts = np.full(world, ceil_div(line.size + unevenness[1], world) if shares is None else shares.max())
        self.counts: Ints = np.maximum(counts - counts % batch if layout.drop_last else counts, 0)
        # A rank's run starts at `_leads` within a stretch of the line, and wraps round at the end of that stretch.
        if shares is None:
            self._bases, self._spans = np.zeros(world, np.int64), np.full(world, line.size)
            self._leads = np.cumsum(self.counts) - self.counts
            self.unread = [(int(self.counts.sum()), max(0, line.size - int(self.counts.sum())))]
        else:
            self._bases, self._spans, self._leads = np.cumsum(shares) - shares, shares, np.zeros(world, np.int64)
            self.unread = list(
                zip((self._bases + self.counts).tolist(), np.maximum(shares - self.counts, 0).tolist(), strict=True)
            )
        # A rank's batches go to its workers in turn, so only its very last one can be short.
        workers = np.arange(layout.workers)
        batches = ceil_div(self.counts, batch)[:, None]
        shortfall = (-self.counts % batch)[:, None] * (workers == (batches - 1) % layout.workers)
        self.lane_sizes: Ints = ceil_div(batches - workers, layout.workers) * batch - shortfall
        self._lane_leads = np.cumsum(self.lane_sizes, axis=1) - self.lane_sizes

    @property
    def dropped(self) -> int:
        return sum(count for _, count in self.unread)

    @property
    def repeated(self) -> int:
        return int(self.counts.sum()) + self.dropped - self.line.size

    def steps(self, rank: int) -> int:
        return int(ceil_div(self.counts[rank], self.layout.batch))

    def delivered(self, steps: int) -> Ints:
        """By rank and worker, the samples that this many steps have taken."""
        workers = self.layout.workers
        return np.asarray(
            np.minimum(self.lane_sizes, ceil_div(steps - np.arange(workers), workers) * self.layout.batch)
        )

    def landmark_ids(self, rank: int) -> Ints:
        """Ids that between them touch every shard that the rank reads."""
        base, span, count = int(self._bases[rank]), int(self._spans[rank]), int(self.counts[rank])
        if not count:
            return np.zeros(0, np.int64)
        start = int(self._leads[rank]) % span
        stretches = [(start, min(start + count, span)), (0, min(start + count - span, span))]
        marks = [self.line.landmarks(base + first, base + stop) for first, stop in stretches if first < stop]
        return self.line.ids(np.concatenate(marks))

    def lane(self, rank: int, worker: int) -> "Lane":
        lead = int(self._leads[rank] + self._lane_leads[rank, worker])

        def ids(offsets: Ints) -> Ints:
            return self.line.ids(self._bases[rank] + (lead + offsets) % self._spans[rank])

        return Lane(self.epoch, self.layout, worker, int(self.lane_sizes[rank, worker]), ids)


class Lane:
    """One worker's samples. It is cut into strands, and each window takes the next few samples of every strand."""

    def __init__(self, epoch: Epoch, layout: RankLayout, worker: int, size: int, ids: Callable[[Ints], Ints]) -> None:
        self._epoch, self._layout, self._worker, self.size, self.ids = epoch, layout, worker, size, ids
        self._strands = np.arange(STRANDS if epoch.shuffle else 1)
        self._strand_sizes = ceil_div(size - self._strands, len(self._strands))
        self._strand_starts = np.cumsum(self._strand_sizes) - self._strand_sizes
        batches = max(1, ceil_div(size, layout.batch))
        self.window_size: int = (
            ceil_div(batches, ceil_div(batches, layout.window)) * layout.batch
        )  # Windows of like size.

    def windows(self, delivered: int = 0) -> Iterator[Ints]:
        """The ids still to come, in the order of delivery."""
        while delivered < self.size:
            number, done = divmod(delivered, self.window_size)
            ids = self.ids(self._window(number)[done:])
            yield ids
            delivered += len(ids)

    def remaining(self, delivered: int) -> Callable[[Ints], Ints]:
        """Numbers what is still to come in the order in which it lies: the open window's rest, then each strand's."""
        number, done = divmod(delivered, self.window_size)
        rest = np.sort(self._window(number)[done:]) if done else np.zeros(0, np.int64)
        taken = ceil_div(delivered + len(rest) - self._strands, len(self._strands))
        left = self._strand_sizes - taken
        ends = len(rest) + np.cumsum(left)

        def ids(numbers: Ints) -> Ints:
            strand = np.searchsorted(ends, numbers, side="right")
            offsets = (self._strand_starts + self._strand_sizes - ends)[strand] + numbers
            offsets[numbers < len(rest)] = rest[numbers[numbers < len(rest)]]
            return self.ids(offsets)

        return ids

    def _window(self, number: int) -> Ints:
        epoch, layout = self._epoch, self._layout
        turns = np.arange(number * self.window_size, min(self.size, (number + 1) * self.window_size))
        offsets = self._strand_starts[turns % len(self._strands)] + turns // len(self._strands)
        if epoch.shuffle:
            offsets = offsets[
                np.argsort(order_hash(self.ids(offsets), Purpose.WINDOW, epoch.seed, epoch.number), kind="stable")
            ]
        if layout.balance and (full := len(offsets) // layout.batch):
            batches = _like_batches(epoch.costs(layout.balance, self.ids(offsets[: full * layout.batch])), full)
            # The same order on all ranks, so that their dearest batches fall in one step.
            order = permutation(full, Purpose.BATCHES, epoch.seed, epoch.number, self._worker, number)
            offsets[: full * layout.batch] = offsets[batches[order].ravel()]
        return np.asarray(offsets)


class LeftoverLine:
    """What each lane had not delivered after some steps, lane after lane, and then what no lane had."""

    def __init__(self, division: Division, steps: int) -> None:
        self._division, self._delivered = division, division.delivered(steps)
        sizes = np.concatenate(
            [(division.lane_sizes - self._delivered).ravel(), [count for _, count in division.unread]]
        )
        self._ends = np.cumsum(sizes)
        self._starts = self._ends - sizes
        self.size = int(self._ends[-1])
        self._stretch = lru_cache(4 * STRANDS)(self._make_stretch)

    def ids(self, positions: Ints) -> Ints:
        stretches = np.searchsorted(self._ends, positions, side="right")
        ids = np.zeros(len(positions), np.int64)
        for stretch in np.unique(stretches).tolist():
            mine = stretches == stretch
            ids[mine] = self._stretch(stretch)(positions[mine] - self._starts[stretch])
        return ids

    def landmarks(self, start: int, stop: int) -> Ints:
        return np.arange(start, stop)

    def _make_stretch(self, number: int) -> Callable[[Ints], Ints]:
        division = self._division
        if number >= self._delivered.size:
            return lambda offsets: division.line.ids(division.unread[number - self._delivered.size][0] + offsets)
        rank, worker = divmod(number, division.layout.workers)
        return division.lane(rank, worker).remaining(int(self._delivered[rank, worker]))


def divide(epoch: Epoch, earlier: Sequence[Stage], layout: RankLayout) -> Division:
    """What the earlier stages of this epoch left, divided under a layout."""
    first = earlier[0].layout if earlier else layout
    line: Line = ShardLine(epoch, first.world if first.whole_shards else None)
    unevenness = epoch.unevenness
    for stage in earlier:
        line = LeftoverLine(Division(epoch, line, stage.layout, unevenness), stage.steps)
        unevenness = (0, 0) if stage.layout.remainder == "repeat" else unevenness
    return Division(epoch, line, layout, unevenness)


def _like_batches(costs: Any, count: int) -> Ints:
    """Rows of positions with like sums, cheapest first: round by round, the cheapest batch takes the dearest sample."""
    rounds = np.argsort(-costs, kind="stable").reshape(-1, count)
    batches, sums = np.zeros_like(rounds), np.zeros(count)
    for number, dealt in enumerate(rounds):
        batches[number, np.argsort(sums, kind="stable")] = dealt
        sums += costs[batches[number]]
    return np.sort(batches.T[np.argsort(sums, kind="stable")], axis=1)
