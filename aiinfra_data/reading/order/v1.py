"""Decides who reads which sample when. It is pure, and never builds anything for each sample of the dataset.

An epoch is a line of ids. The line is cut into a run for each rank, and each run into a lane for each worker. A lane is
read in windows. What an interrupted arrangement left over is a line again, for the next arrangement to cut.
docs/format.md specifies all of it, and calls an arrangement a layout. A change here needs a new ORDER_VERSION.
Version 2 changed nothing of version 1. It added padding, buckets, `draws` and `mixing`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints, Purpose, order_hash, permutation
from aiinfra_data.reading.order.batches import buckets, like_batches
from aiinfra_data.reading.order.whole_shards import share_out

ORDER_VERSION = 2
STRANDS = 8  # A window is drawn from this many places of its lane: several shards, still in large reads.
_STEP = 2**15  # A window may have millions of ids, so they are worked out this many at a time.

Remainder = Literal["drop", "repeat", "keep", "pad"]
Costs = Callable[[str, Ints], Any]
"""Returns the cost of each of these ids, by the named measure."""


class Arrangement(NamedTuple):
    """Holds all that decides how an epoch is divided."""

    world: int
    workers: int
    batch: int
    window: int
    """A worker's window holds this many batches."""
    balance: str | None = None
    remainder: Remainder = "drop"
    whole_shards: bool = False
    drop_last: bool = False
    bucket_by: str | None = None
    source_windows: tuple[int, ...] = ()
    """In a mix, a worker has a window of this many samples for each source."""


class Leg(NamedTuple):
    """Says how many steps of an epoch were delivered under one arrangement."""

    arrangement: Arrangement
    steps: int


@dataclass(frozen=True, eq=False)
class Epoch:
    """Holds what the order of one epoch depends on, apart from the arrangement."""

    firsts: Ints
    counts: Ints
    """These give the first id and the sample count of each shard, or of the piece of it that this node reads."""
    seed: int
    number: int
    shuffle: bool
    costs: Costs
    unevenness: tuple[int, int] = (0, 0)
    """This says how many samples fewer the smallest node has than this one, and how many more the largest."""


class Line(Protocol):
    size: int

    def ids(self, positions: Ints) -> Ints: ...

    def landmarks(self, start: int, stop: int) -> Ints:
        """Returns positions that between them touch every shard of a stretch."""


def as_padding(ids: Ints) -> Ints:
    """Marks ids as copies that only fill the steps up. The mark is in the id, so it outlives a change of layout."""
    return np.asarray(np.minimum(ids, ~ids))


def without_marks(ids: Ints) -> Ints:
    return np.asarray(np.maximum(ids, ~ids))


class ShardLine:
    """Lays the shards end to end in a seeded order. Each starts at a seeded sample and wraps round."""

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
        self._turns = turns.astype(np.int64) if epoch.shuffle else np.zeros(count, np.int64)
        self.size = int(self._counts.sum())

    def ids(self, positions: Ints) -> Ints:
        at = np.searchsorted(self._starts, positions, side="right") - 1
        return np.asarray(self._firsts[at] + (positions - self._starts[at] + self._turns[at]) % self._counts[at])

    def landmarks(self, start: int, stop: int) -> Ints:
        return np.concatenate([[start], self._starts[(start < self._starts) & (self._starts < stop)]])


class PaddedLine:
    """Gives a line, and past its end the same ids again, marked as padding."""

    def __init__(self, line: Line) -> None:
        self._line, self.size, self.landmarks = line, line.size, line.landmarks

    def ids(self, positions: Ints) -> Ints:
        ids = self._line.ids(positions % self.size)
        return np.where(positions < self.size, ids, as_padding(ids))


class Allotment:
    """Says how many of `size` samples each rank and worker gets, and at which steps. It does not say which ones."""

    def __init__(
        self, size: int, arrangement: Arrangement, shares: Ints | None = None, unevenness: tuple[int, int] = (0, 0)
    ) -> None:
        self.size, self.arrangement, batch = size, arrangement, arrangement.batch
        counts = _rank_counts(size, shares, arrangement, unevenness)
        if arrangement.drop_last:
            counts = counts - counts % batch
        self.counts: Ints = np.maximum(counts, 0)
        # A rank's batches go to its workers in turn, so only its very last one can be short.
        workers = np.arange(arrangement.workers)
        batches = ceil_div(self.counts, batch)[:, None]
        has_last_batch = workers == (batches - 1) % arrangement.workers
        shortfall = np.where(has_last_batch, (-self.counts % batch)[:, None], 0)
        self.lane_sizes: Ints = ceil_div(batches - workers, arrangement.workers) * batch - shortfall

    @property
    def dropped(self) -> int:
        return max(0, self.size - int(self.counts.sum()))

    @property
    def repeated(self) -> int:
        return int(self.counts.sum()) + self.dropped - self.size

    def steps(self, rank: int) -> int:
        return int(ceil_div(self.counts[rank], self.arrangement.batch))

    def delivered(self, steps: int) -> Ints:
        """Counts the samples that this many steps have taken, by rank and worker."""
        workers = self.arrangement.workers
        return np.asarray(
            np.minimum(self.lane_sizes, ceil_div(steps - np.arange(workers), workers) * self.arrangement.batch)
        )


class Divided(Protocol):
    """Is a line that has been cut into lanes."""

    epoch: Epoch
    line: Line
    arrangement: Arrangement
    lane_sizes: Ints
    unread: list[tuple[int, int]]
    """Holds the start and the size of each stretch that is in no lane."""

    def lane(self, rank: int, worker: int) -> "Lane": ...


class Division(Allotment):
    """Divides a line among the ranks and workers of one arrangement."""

    def __init__(self, epoch: Epoch, line: Line, arrangement: Arrangement, unevenness: tuple[int, int]) -> None:
        world, shares = arrangement.world, line.shares if isinstance(line, ShardLine) else None
        super().__init__(line.size, arrangement, shares, unevenness)
        self.epoch = epoch
        self.line: Line = PaddedLine(line) if arrangement.remainder == "pad" else line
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
        self._lane_leads = np.cumsum(self.lane_sizes, axis=1) - self.lane_sizes

    @property
    def dropped(self) -> int:
        return sum(count for _, count in self.unread)

    def landmark_ids(self, rank: int) -> Ints:
        """Returns ids that between them touch every shard that the rank reads."""
        base, span, count = int(self._bases[rank]), int(self._spans[rank]), int(self.counts[rank])
        if not count:
            return np.zeros(0, np.int64)
        start = int(self._leads[rank]) % span
        stretches = [(start, min(start + count, span)), (0, min(start + count - span, span))]
        marks = [self.line.landmarks(base + first, base + stop) for first, stop in stretches if first < stop]
        return self.line.ids(np.concatenate(marks))

    def lane(self, rank: int, worker: int) -> "Lane":
        lead = int(self._leads[rank] + self._lane_leads[rank, worker])
        base, span = int(self._bases[rank]), int(self._spans[rank])

        def positions(offsets: Ints) -> Ints:
            found = base + (lead + offsets) % span
            if self.arrangement.remainder == "pad":
                found[lead + offsets >= span] += self.size
            return found

        return Lane(self, worker, int(self.lane_sizes[rank, worker]), positions)


class Lane:
    """Holds one worker's samples. It is cut into strands, and each window takes the next few samples of every strand.

    An offset counts from the start of the lane, and `positions` turns offsets into positions on the line.
    """

    def __init__(self, division: Divided, worker: int, size: int, positions: Callable[[Ints], Ints]) -> None:
        self._epoch, self._arrangement, self._line = division.epoch, division.arrangement, division.line
        self._worker, self.size, self.positions = worker, size, positions
        self._strands = STRANDS if self._epoch.shuffle else 1
        strand_sizes = self.taken_from_strands(size)
        self.strand_starts = strand_sizes.cumsum() - strand_sizes
        # The batches are spread evenly over the windows, so that the last window is not a small one.
        batches = max(1, ceil_div(size, self._arrangement.batch))
        windows = ceil_div(batches, self._arrangement.window)
        self.window_size: int = ceil_div(batches, windows) * self._arrangement.batch

    def windows(self, delivered: int = 0) -> Iterator[Ints]:
        """Yields the ids still to come, in the order of delivery."""
        while delivered < self.size:
            number, done = divmod(delivered, self.window_size)
            yield self._shuffled_ids(number)[done:]
            delivered = (number + 1) * self.window_size

    def _shuffled_ids(self, number: int) -> Ints:
        first = number * self.window_size
        ids = np.empty(min(self.window_size, self.size - first), np.int64)
        for done in range(0, len(ids), _STEP):
            turns = first + np.arange(done, min(done + _STEP, len(ids)))
            ids[done : done + _STEP] = self._line.ids(self.positions(self._offsets(turns)))
        return ids[self.delivery_order(number, ids)]

    def taken_from_strands(self, samples: int) -> Ints:
        """Counts how many each strand gives when this many samples are taken from the strands in turn."""
        return np.asarray(ceil_div(samples - np.arange(self._strands), self._strands))

    def window_offsets(self, number: int) -> Ints:
        return self._offsets(np.arange(number * self.window_size, min(self.size, (number + 1) * self.window_size)))

    def _offsets(self, turns: Ints) -> Ints:
        return np.asarray(self.strand_starts[turns % self._strands] + turns // self._strands)

    def delivery_order(self, number: int, ids: Ints) -> Ints:
        """Returns the permutation that shuffles a window's ids, and then balances them or puts them in buckets."""
        epoch, batch, bucket_by = self._epoch, self._arrangement.batch, self._arrangement.bucket_by
        measure, make_batches = (bucket_by, buckets) if bucket_by else (self._arrangement.balance, like_batches)
        order = self._shuffle(ids) if epoch.shuffle else np.arange(len(ids))
        full_batches = len(ids) // batch
        if measure and full_batches:
            balanced = order[: full_batches * batch]
            batches = make_batches(epoch.costs(measure, ids[balanced]), full_batches)
            # All ranks use the same order of batches, so that their costliest ones fall in one step.
            steps = permutation(full_batches, Purpose.BATCHES, epoch.seed, epoch.number, self._worker, number)
            order[: full_batches * batch] = balanced[batches[steps].ravel()]
        return order

    def _shuffle(self, ids: Ints) -> Ints:
        hashes = np.empty(len(ids), np.uint64)
        for done in range(0, len(ids), _STEP):
            step = slice(done, done + _STEP)
            hashes[step] = order_hash(ids[step], Purpose.WINDOW, self._epoch.seed, self._epoch.number)
        return np.argsort(hashes, kind="stable")


class LaneRest:
    """Numbers what a lane has not delivered as it lies: first the rest of the open window, then that of each strand.

    Finding ids takes two calls, `question` and `answer`, so that one look at the line can serve many lanes.
    """

    def __init__(self, lane: Lane, delivered: int) -> None:
        self._lane = lane
        self._window, self._done = divmod(delivered, lane.window_size)
        opened = min(lane.size, ceil_div(delivered, lane.window_size) * lane.window_size)
        self._open_count = opened - delivered
        self._open_ids: Ints | None = None
        strand_sizes = lane.taken_from_strands(lane.size)
        self._ends = self._open_count + (strand_sizes - lane.taken_from_strands(opened)).cumsum()
        self._shifts = lane.strand_starts + strand_sizes - self._ends

    def question(self, numbers: Ints) -> Ints:
        """Returns the positions on the line whose ids `answer` needs."""
        later = numbers[numbers >= self._open_count]
        offsets = later + self._shifts[self._ends.searchsorted(later, side="right")]
        if len(later) < len(numbers) and self._open_ids is None:
            # What is left of the open window depends on its shuffle, and that depends on all its ids.
            offsets = np.concatenate([offsets, self._lane.window_offsets(self._window)])
        return self._lane.positions(offsets)

    def answer(self, numbers: Ints, found: Ints) -> Ints:
        """Returns the ids of these numbers, given the ids that were found for their question."""
        is_later = numbers >= self._open_count
        later_count = np.count_nonzero(is_later)
        if later_count == len(numbers):
            return found
        if self._open_ids is None:
            window_ids = found[later_count:]
            left = self._lane.delivery_order(self._window, window_ids)[self._done :]
            self._open_ids = window_ids[left[self._lane.window_offsets(self._window)[left].argsort()]]
        ids = np.empty(len(numbers), np.int64)
        ids[is_later] = found[:later_count]
        ids[~is_later] = self._open_ids[numbers[~is_later]]
        return ids


class UnreadStretch:
    """Numbers a stretch of the line that no lane had, with the same two calls as `LaneRest`."""

    def __init__(self, start: int) -> None:
        self._start = start

    def question(self, numbers: Ints) -> Ints:
        return self._start + numbers

    def answer(self, numbers: Ints, found: Ints) -> Ints:
        return found


class LeftoverLine:
    """Lines up what each lane had not delivered, lane after lane, and then what no lane had."""

    def __init__(self, division: Divided, delivered: Ints) -> None:
        self._division, self._delivered = division, delivered
        unread_sizes = [count for _, count in division.unread]
        sizes = np.concatenate([(division.lane_sizes - self._delivered).ravel(), unread_sizes])
        self._ends = np.cumsum(sizes)
        self._starts = self._ends - sizes
        self.size = int(self._ends[-1])
        self._stretches: dict[int, LaneRest] = {}

    def ids(self, positions: Ints) -> Ints:
        """Asks the earlier line only once. Asking once for each stretch would multiply the work at every leg."""
        if not len(positions):
            return positions
        owners = np.searchsorted(self._ends, positions, side="right")
        by_owner = np.argsort(owners, kind="stable")
        touched, firsts = np.unique(owners[by_owner], return_index=True)
        stretches = [self._stretch(owner) for owner in touched.tolist()]
        numbers = np.split((positions - self._starts[owners])[by_owner], firsts[1:])

        questions = [stretch.question(own) for stretch, own in zip(stretches, numbers, strict=True)]
        question_ends = np.cumsum([len(question) for question in questions])
        found = np.split(self._division.line.ids(np.concatenate(questions)), question_ends[:-1])
        answers = [stretch.answer(own, ids) for stretch, own, ids in zip(stretches, numbers, found, strict=True)]

        ids = np.empty(len(positions), np.int64)
        ids[by_owner] = np.concatenate(answers)
        return ids

    def landmarks(self, start: int, stop: int) -> Ints:
        return np.arange(start, stop)

    def _stretch(self, number: int) -> LaneRest | UnreadStretch:
        division, lanes = self._division, self._delivered.size
        if number >= lanes:
            return UnreadStretch(division.unread[number - lanes][0])
        if number not in self._stretches:
            rank, worker = divmod(number, division.arrangement.workers)
            self._stretches[number] = LaneRest(division.lane(rank, worker), int(self._delivered[rank, worker]))
        return self._stretches[number]


def divide(epoch: Epoch, earlier: Sequence[Leg], arrangement: Arrangement) -> Division:
    """Divides what the earlier legs of this epoch left, under an arrangement."""
    first = earlier[0].arrangement if earlier else arrangement
    line: Line = ShardLine(epoch, first.world if first.whole_shards else None)
    unevenness = epoch.unevenness
    for leg in earlier:
        division = Division(epoch, line, leg.arrangement, unevenness)
        line = LeftoverLine(division, division.delivered(leg.steps))
        unevenness = (0, 0) if leg.arrangement.remainder in ("repeat", "pad") else unevenness
    return Division(epoch, line, arrangement, unevenness)


def _rank_counts(size: int, shares: Ints | None, arrangement: Arrangement, unevenness: tuple[int, int]) -> Ints:
    """Counts each rank's samples. `shares` are the samples in each rank's own shards, if shards are kept whole."""
    world = arrangement.world
    fewer, more = unevenness
    if arrangement.remainder == "keep":
        return ceil_div(size - np.arange(world), world) if shares is None else shares
    if arrangement.remainder == "drop":
        return np.full(world, (size - fewer) // world if shares is None else shares.min())
    return np.full(world, ceil_div(size + more, world) if shares is None else shares.max())
