"""Hands out the samples of one pass, one at a time."""

from collections.abc import Iterator
from typing import Any

from aiinfra_data.reading.cursor import Cursor
from aiinfra_data.reading.holding import hold
from aiinfra_data.reading.seeding import Transform, in_turn, transform_seeded
from aiinfra_data.reading.skipping import Replacer
from aiinfra_data.reading.supply import SeededSamples


class SampleIterator(Iterator[Any]):
    """Outlives an error, which a generator would not: its next call would look like the end of the epoch.

    A sample whose transform fails counts as a step. A read that fails does not, and is tried again.
    """

    def __init__(self, cursor: Cursor, transform: Transform | None, worker: int = 0) -> None:
        self._cursor, self._worker, self._route = cursor, worker, cursor.route(steps=0)
        feed = self._route.feed
        self._transform = in_turn(feed.transform, transform)
        self._replacer = Replacer(self._transform, feed.stand_in) if feed.settings.skip_bad else None
        self._skips = feed.new_skip_count()
        self._samples: SeededSamples | None = None
        self._closed = False
        self._unlock = hold(*feed.datasets, holder=self)

    def __next__(self) -> Any:
        if self._cursor.is_left_behind:
            self._catch_up()
        try:
            seed, sample = next(self._samples or self._start_reading())
        except StopIteration:
            if not self._closed:
                self._cursor.finish(next_epoch=False)
                self.close()
            raise
        except BaseException:
            self._samples = None
            raise
        self._cursor.advance()
        if self._replacer:
            (result,), skipped = self._replacer.transformed([sample], [seed])
            self._skips.add(skipped)
            return result
        if self._transform is None:
            return sample
        return transform_seeded(self._transform, [sample], [seed])[0]

    def close(self) -> None:
        """Ends the pass and its threads."""
        self._closed = True
        self._cursor.close()
        if self._samples:
            self._samples.close()
        self._unlock()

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

    def _start_reading(self) -> SeededSamples:
        if self._closed:
            raise StopIteration
        self._samples = self._route.read(self._worker, skip=self._cursor.steps)
        return self._samples
