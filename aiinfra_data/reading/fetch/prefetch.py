"""Turns windows of ids into samples, reading ahead in threads within a fixed amount of memory."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import Sample
from aiinfra_data.host.threads import ThreadPool
from aiinfra_data.reading.fetch.fetcher import Fetcher


class Pace(NamedTuple):
    threads: int
    piece: int
    """Samples that a thread reads at a time."""
    held: int
    """Samples that may be in memory or on their way: a window and the prefetch."""
    group: int
    """Samples that are handed out at a time."""


@dataclass
class _Window:
    ids: Ints
    order: Ints
    """For each id, its place among the samples as they are read."""
    pieces: deque[tuple[int, Ints]]
    reads: list[Future[list[Sample]]] = field(default_factory=list)


def prefetch(
    windows: Iterator[Ints], fetcher: Fetcher, first_ids: Ints, pace: Pace
) -> Generator[tuple[Ints, list[Sample]], None, None]:
    """Groups of samples with their ids. As one window drains, the next fills the room that it leaves."""
    queue: deque[_Window] = deque()
    held = 0
    pool = ThreadPool(pace.threads)

    def read_ahead() -> None:
        nonlocal held
        while True:
            if not (queue and queue[-1].pieces):
                if (queue and held >= pace.held) or (ids := next(windows, None)) is None:
                    return
                queue.append(_plan_reads(ids, first_ids, pace.piece))
            window = queue[-1]
            if window is not queue[0] and held + len(window.pieces[0][1]) > pace.held:
                return
            shard, rows = window.pieces.popleft()
            window.reads.append(pool.submit(fetcher.read_rows, shard, rows))
            held += len(rows)

    try:
        read_ahead()
        while queue:
            window = queue[0]
            samples = _in_reverse(window)
            for first in range(0, len(window.ids), pace.group):
                group = samples[: -pace.group - 1 : -1]
                del samples[-pace.group :]
                held -= len(group)
                read_ahead()
                yield window.ids[first : first + pace.group], group
            queue.popleft()
            read_ahead()
    finally:
        pool.close()


def _plan_reads(ids: Ints, first_ids: Ints, piece: int) -> _Window:
    by_id = np.argsort(ids, kind="stable")
    ordered = ids[by_id]
    shards = np.searchsorted(first_ids, ordered, side="right") - 1
    # Pieces end at a shard's end and at wide gaps, so that threads read the strands of a window side by side.
    breaks = np.flatnonzero((np.diff(shards) > 0) | (np.diff(ordered) > piece)) + 1
    pieces: deque[tuple[int, Ints]] = deque()
    for first, run in zip([0, *breaks.tolist()], np.split(ordered, breaks), strict=True):
        shard = int(shards[first])
        pieces += ((shard, rows) for rows in np.array_split(run - first_ids[shard], ceil_div(len(run), piece)))
    order = np.empty_like(by_id)
    order[by_id] = np.arange(len(ids))
    return _Window(ids, order, pieces)


def _in_reverse(window: _Window) -> list[Sample]:
    """Last first, so that each sample's memory is free as soon as it has been handed out."""
    samples: list[Sample] = []
    for read in window.reads:
        samples += read.result()
    window.reads.clear()
    return list(map(samples.__getitem__, window.order[::-1].tolist()))
