"""Turns windows of ids into samples, reading ahead in threads within a fixed amount of memory."""

import sys
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import Sample
from aiinfra_data.host.threads import ThreadPool
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.reading.rows import RowMap


class Pace(NamedTuple):
    threads: int
    piece: int
    """A thread reads this many samples at a time."""
    held: int
    """This many samples may be in memory or on their way: a window and the prefetch."""
    group: int
    """This many samples are handed out at a time."""


@dataclass
class _Window:
    ids: Ints
    order: Ints
    """This gives each id's place among the samples as they are read."""
    pieces: deque[tuple[int, Ints]]
    reads: list[Future[list[Sample]]] = field(default_factory=list)


def prefetch(
    windows: Iterator[Ints], fetcher: Fetcher, row_map: RowMap, pace: Pace
) -> Generator[tuple[Ints, list[Sample]], None, None]:
    """Yields groups of samples with their ids. As one window drains, the next fills the room that it leaves."""
    queue: deque[_Window] = deque()
    held = 0
    pool = ThreadPool(pace.threads)

    def read_ahead() -> None:
        nonlocal held
        while True:
            if not (queue and queue[-1].pieces):
                is_full = bool(queue) and held >= pace.held
                ids = None if is_full else next(windows, None)
                if ids is None:
                    return
                queue.append(_plan_reads(ids, row_map, pace.piece))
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
                group = samples[-pace.group :][::-1]
                del samples[-pace.group :]
                held -= len(group)
                read_ahead()
                yield window.ids[first : first + pace.group], group
            queue.popleft()
            read_ahead()
    finally:
        if not sys.is_finalizing():  # By then the pool has closed itself, and the modules that it needs may be gone.
            pool.close()


def _plan_reads(ids: Ints, row_map: RowMap, piece: int) -> _Window:
    by_id = np.argsort(ids, kind="stable")
    # Pieces end at wide gaps, so that threads read the strands of a window side by side.
    pieces = deque(row_map.pieces(ids[by_id], piece))
    order = np.empty_like(by_id)
    order[by_id] = np.arange(len(ids))
    return _Window(ids, order, pieces)


def _in_reverse(window: _Window) -> list[Sample]:
    """Returns the window's samples last first, so that each can be freed as soon as it has been handed out."""
    samples: list[Sample] = []
    for read in window.reads:
        samples += read.result()
    window.reads.clear()
    return list(map(samples.__getitem__, window.order[::-1].tolist()))
