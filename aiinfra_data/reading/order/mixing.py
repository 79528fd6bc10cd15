"""Decides who reads which sample of which source of a mix when. It is pure, and docs/format.md specifies it.

An epoch of a mix is a line of places, which is cut into lanes as any epoch is. A `Blend` says which source fills each
place. Each source is an endless stream of its own epochs, and is used up in the order of the steps, over all ranks.
A segment is a stretch of a stream that lies within one of its epochs. It is cut into lanes too, for large reads.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.reading.order.blend import Blend, blend_of
from aiinfra_data.reading.order.v1 import (
    Allotment,
    Arrangement,
    Epoch,
    Lane,
    LeftoverLine,
    Leg,
    Line,
    ShardLine,
    as_padding,
)

_PLACES_AT_ONCE = 4096


class Stream(NamedTuple):
    """Says what a source still has to give in this epoch of the mix."""

    epoch_size: int
    epochs: Callable[[int], Epoch]
    start: int
    stop: int
    """These two count the source's samples from the start of its first epoch."""
    leftover: Line | None = None
    """Holds what an earlier arrangement left of the first segment."""


class _Slice:
    """Is a stretch of a line, as a line of its own."""

    def __init__(self, line: Line, start: int, size: int, is_padding: bool) -> None:
        self._line, self._start, self.size, self._is_padding = line, start, size, is_padding

    def ids(self, positions: Ints) -> Ints:
        ids = self._line.ids(positions + self._start)
        return as_padding(ids) if self._is_padding else ids

    def landmarks(self, start: int, stop: int) -> Ints:
        return self._line.landmarks(start + self._start, stop + self._start) - self._start


class Segment:
    """Cuts a segment into lanes. `before` and `after` count each lane's samples of the source at its two ends."""

    def __init__(self, epoch: Epoch, line: Line, window: int, before: Ints, after: Ints) -> None:
        self.epoch, self.line, self.before = epoch, line, before
        world, workers = before.shape
        self.arrangement = Arrangement(world=world, workers=workers, batch=1, window=window)
        self.lane_sizes: Ints = after - before
        self._leads = _leads(self.lane_sizes)
        taken = int(self.lane_sizes.sum())
        self.unread = [(taken, line.size - taken)]

    def lane(self, rank: int, worker: int) -> Lane:
        lead = int(self._leads[rank, worker])
        return Lane(self, worker, int(self.lane_sizes[rank, worker]), lambda offsets: lead + offsets)


class MixDivision(Allotment):
    """Divides the places from `origin` on, and the streams that fill them, under one arrangement."""

    def __init__(self, streams: Sequence[Stream], blend: Blend, origin: int, arrangement: Arrangement) -> None:
        super().__init__(sum(stream.stop - stream.start for stream in streams), arrangement)
        self._streams, self._blend = streams, blend
        self._lane_starts = origin + _leads(self.lane_sizes)

    def sources(self, rank: int, worker: int, delivered: int) -> Iterator[int]:
        """Yields the source of each sample that a lane has still to give."""
        start = int(self._lane_starts[rank, worker])
        stop = start + int(self.lane_sizes[rank, worker])
        for first in range(start + delivered, stop, _PLACES_AT_ONCE):
            yield from self._blend.sources_of(first, min(first + _PLACES_AT_ONCE, stop)).tolist()

    def windows(self, source: int, rank: int, worker: int, delivered: int) -> Iterator[tuple[int, Ints]]:
        """Yields the ids that a lane has still to take of a source, each window after the source's epoch."""
        size = int(self.lane_sizes[rank, worker])
        done, total = (int(self._taken(source, count)[rank, worker]) for count in (delivered, size))
        whole_rounds = delivered // self.arrangement.batch
        position = self._position(source, steps=whole_rounds * self.arrangement.workers)
        while done < total:
            segment, position = self._segment_at(source, position)
            done_in_segment = done - int(segment.before[rank, worker])
            if done_in_segment < segment.lane_sizes[rank, worker]:
                for ids in segment.lane(rank, worker).windows(done_in_segment):
                    done += len(ids)
                    yield segment.epoch.number, ids

    def rest(self, steps: int) -> list[Stream]:
        """Returns what is left of the streams after this many steps."""
        streams = []
        for source, stream in enumerate(self._streams):
            position = self._position(source, steps)
            if position >= stream.stop:
                streams.append(stream._replace(start=stream.stop, leftover=None))
            elif position == stream.start:
                streams.append(stream)
            else:
                segment, _ = self._segment_at(source, position)
                delivered = self._taken(source, self.delivered(steps)) - segment.before
                streams.append(stream._replace(start=position, leftover=LeftoverLine(segment, delivered)))
        return streams

    def _segment_at(self, source: int, position: int) -> tuple[Segment, int]:
        """Returns the segment that has this position of a stream, and the position at which it ends."""
        stream = self._streams[source]
        number = position // stream.epoch_size
        epoch, epoch_start = stream.epochs(number), number * stream.epoch_size
        start, stop = max(epoch_start, stream.start), epoch_start + stream.epoch_size
        is_extra = position >= stream.stop  # It fills the ranks up to equal steps.
        start, stop = (max(start, stream.stop), stop) if is_extra else (start, min(stop, stream.stop))
        line = stream.leftover if start == stream.start else None
        if line is None:
            is_padding = is_extra and self.arrangement.remainder == "pad"
            line = _Slice(ShardLine(epoch, None), start - epoch_start, stop - start, is_padding)
        before, after = (self._taken_at(source, end) for end in (start, stop))
        return Segment(epoch, line, self.arrangement.source_windows[source], before, after), stop

    def _taken(self, source: int, delivered: Ints | int) -> Ints:
        """Counts each lane's samples of a source among those that it has delivered."""
        ends = self._blend.count(source, np.stack([self._lane_starts, self._lane_starts + delivered]))
        return np.asarray(ends[1] - ends[0])

    def _position(self, source: int, steps: int) -> int:
        return self._streams[source].start + int(self._taken(source, self.delivered(steps)).sum())

    def _taken_at(self, source: int, position: int) -> Ints:
        """Counts each lane's samples of a source when its stream is at a position. In a step, ranks take in turn."""
        steps = bisect_right(range(self.steps(0) + 1), position, key=lambda steps: self._position(source, steps)) - 1
        before = self._taken(source, self.delivered(steps))
        in_step = self._taken(source, self.delivered(steps + 1)) - before
        still_to_take = position - self._streams[source].start - int(before.sum())
        return np.asarray(before + np.clip(still_to_take - _leads(in_step), 0, in_step))


class Source(NamedTuple):
    weight: int
    epoch_size: int
    epochs: Callable[[int], Epoch]


def divide_mix(
    sources: Sequence[Source], samples: int, number: int, earlier: Sequence[Leg], arrangement: Arrangement
) -> MixDivision:
    """Divides what the earlier legs left of the mix's epoch with this number."""
    blend, origin = blend_of(tuple(source.weight for source in sources)), number * samples
    streams = [
        Stream(source.epoch_size, source.epochs, *blend.count(each, np.array([origin, origin + samples])).tolist())
        for each, source in enumerate(sources)
    ]
    for leg in earlier:
        streams = MixDivision(streams, blend, origin, leg.arrangement).rest(leg.steps)
        blend, origin = blend_of(tuple(stream.stop - stream.start for stream in streams)), 0
    return MixDivision(streams, blend, origin, arrangement)


def _leads(sizes: Ints) -> Ints:
    """Returns where each lane starts when they are laid end to end, rank after rank."""
    return np.asarray(sizes.cumsum().reshape(sizes.shape) - sizes)
