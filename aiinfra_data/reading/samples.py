"""Hands out the samples of one pass, one at a time."""

from collections.abc import Generator, Iterator
from typing import Any

from aiinfra_data.dataset.fields import Sample
from aiinfra_data.reading.cursor import Cursor
from aiinfra_data.reading.feed import Group
from aiinfra_data.reading.seeding import Transform, transform_seeded


class SampleIterator(Iterator[Any]):
    """Outlives an error, which a generator would not: its next call would look like the end of the epoch.

    A sample whose transform fails counts as a step. A read that fails does not, and is tried again.
    """

    def __init__(self, cursor: Cursor, transform: Transform | None, worker: int = 0) -> None:
        self._cursor, self._transform, self._worker = cursor, transform, worker
        self._route = cursor.route(steps=0)
        self._groups: Generator[Group, None, None] | None = None
        self._closed = False
        # Both lists hold the next sample last.
        self._samples: list[Sample] = []
        self._seeds: list[int] = []

    def __next__(self) -> Any:
        if self._cursor.is_left_behind:
            self._catch_up()
        if not self._samples:
            self._read_group()
        self._cursor.advance()
        if self._transform is None:
            return self._samples.pop()
        return transform_seeded(self._transform, [self._samples.pop()], [self._seeds.pop()])[0]

    def close(self) -> None:
        """Ends the pass and its threads."""
        self._closed, self._samples = True, []
        self._cursor.close()
        if self._groups:
            self._groups.close()

    def __del__(self) -> None:
        self.close()

    def _catch_up(self) -> None:
        """Starts afresh at the reader's new position. A pass that has handed out its last sample just ends."""
        cursor = self._cursor
        if self._closed or 0 < cursor.steps == cursor.steps_in_pass:
            return
        renewed = cursor.renewed()
        renewed.begin()
        self._cursor, self._route = renewed, renewed.route(steps=0)

    def _read_group(self) -> None:
        if self._closed:
            raise StopIteration
        self._groups = self._groups or self._route.read(self._worker, skip=self._cursor.steps)
        try:
            group = next(self._groups)
        except StopIteration:
            self._closed = True
            self._cursor.finish(next_epoch=False)
            raise
        except BaseException:
            self._groups = None
            raise
        if self._transform is not None:
            self._seeds = group.seeds()[::-1]
        self._samples = group.samples[::-1]
