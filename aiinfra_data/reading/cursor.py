"""Keeps count of passes. Each iterator owns a `Cursor`, and a reader's `Bookmark` says which one a state follows."""

import copy
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

from aiinfra_data.host.launchers import Rank
from aiinfra_data.reading.feed import Feed, Group
from aiinfra_data.reading.mailbox import Mailbox
from aiinfra_data.reading.order.position import Position
from aiinfra_data.reading.order.state import load_state, save_state
from aiinfra_data.reading.order.v1 import Arrangement, Division


class Route:
    """Describes what one rank reads from a position on. Workers read from it, and it holds no progress."""

    def __init__(self, feed: Feed, rank: Rank, start: Position) -> None:
        self.feed, self.rank, self.start = feed, rank, start

    def read(self, worker: int, skip: int = 0) -> Generator[Group, None, None]:
        """Yields a worker's samples in groups, without the first `skip`. Worker 0 has the first step."""
        return self.feed.read(self.start, self.rank, worker, skip)

    def read_batches(self, worker: int) -> Generator[Group, None, None]:
        """Yields a worker's samples, one step at a time."""
        with closing(self.read(worker)) as groups:
            for group in groups:
                yield from group.split(self.start.legs[-1].arrangement.batch)


class Cursor:
    """Counts the steps of one pass. It has no effect on the reader's state until `begin` is called."""

    def __init__(self, bookmark: "Bookmark", rank: Rank, start: Position) -> None:
        self._bookmark, self.rank, self.start = bookmark, rank, start
        self.steps = 0
        self.is_open = False
        self._ended_epoch = False

    @property
    def arrangement(self) -> Arrangement:
        return self.start.legs[-1].arrangement

    @cached_property
    def division(self) -> Division:
        return self._bookmark.feed.divide(self.start)

    @property
    def sample_bytes(self) -> float:
        return self._bookmark.feed.sample_bytes

    @property
    def steps_in_epoch(self) -> int:
        """Counts the steps of a whole epoch, wherever this pass starts."""
        return self._bookmark.feed.divide(Position(self.start.epoch).under(self.arrangement)).steps(self.rank.number)

    @cached_property
    def steps_in_pass(self) -> int:
        return max(0, self.division.steps(self.rank.number) - self.start.legs[-1].steps)

    @property
    def position(self) -> Position:
        return Position(self.start.epoch + 1) if self._ended_epoch else self.start.after(self.steps)

    @property
    def is_followed(self) -> bool:
        """Says whether the reader's state is this pass's."""
        return self._bookmark.followed is self

    def route(self, steps: int) -> Route:
        """Returns what is to be read after this many steps of the pass."""
        return Route(self._bookmark.feed, self.rank, self.start.after(steps))

    def begin(self) -> None:
        """Opens the pass, or fails on every rank alike if the epoch cannot be divided."""
        division = self.division
        if self.rank.number == 0:
            self._bookmark.feed.warn_about(self.start, division)
        self.is_open = True
        self._bookmark.add(self)

    def advance(self) -> None:
        self.steps += 1
        if self._bookmark.followed is not self:
            self._bookmark.follow(self)

    def finish(self, *, next_epoch: bool) -> None:
        """Ends a pass that has taken all its steps. Later passes start the next epoch, or this one afresh."""
        self._ended_epoch, self.is_open = next_epoch, False
        self._bookmark.finish(self, self.start.epoch + 1 if next_epoch else self.start.epoch)

    def close(self) -> None:
        """Ends a pass that was broken off."""
        if self.is_open:
            self.is_open = False
            self._bookmark.drop(self)

    def save(self) -> dict[str, Any]:
        """Returns this pass's state while it counts, and the reader's after that."""
        counts = self.is_open and self in self._bookmark.passes
        return save_state(self._bookmark.feed.identity, self.position) if counts else self._bookmark.save()


class Bookmark:
    """Holds a reader's place: where a new pass starts, and the passes that a saved state may follow."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.start = Position()
        self.passes: list[Cursor] = []
        """The pass that began or advanced last comes last. Only that one may be closed."""
        self.followed: Cursor | None = None
        self.mailbox = Mailbox()
        """Tells the workers of a plain DataLoader where to start."""

    def cursor(self, rank: Rank, arrangement: Arrangement) -> Cursor:
        return Cursor(self, rank, self.start.under(arrangement))

    def save(self) -> dict[str, Any]:
        return save_state(self.feed.identity, self.followed.position if self.followed else self.start)

    def load(self, state: Mapping[str, Any]) -> None:
        self._move_to(load_state(state, self.feed.identity, self.feed.dataset.url))

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.start.epoch:
            self._keep([cursor for cursor in self.passes if cursor.start.epoch == epoch])
        else:
            self._move_to(Position(epoch))

    def add(self, cursor: Cursor) -> None:
        self.passes = [*self.passes, cursor]
        self.follow(cursor)
        self._start_at(self.start)

    def follow(self, cursor: Cursor) -> None:
        """Lets the state follow this pass, unless `set_epoch` or a loaded state has left it behind."""
        if cursor in self.passes:
            self._keep([*self._open_passes_but(cursor), cursor])

    def drop(self, cursor: Cursor) -> None:
        """Hands the state back to the pass under way, if the pass that was broken off was only a look."""
        others = self._open_passes_but(cursor)
        if cursor is not self.followed:
            self._keep([each for each in self.passes if each is not cursor])
        elif others and cursor.steps <= max(1, others[-1].steps):
            # A pass that got further was the real one, and the open one is a look that its owner never let go of.
            self._keep(others)

    def finish(self, cursor: Cursor, epoch: int) -> None:
        if cursor not in self.passes:
            return
        self.follow(cursor)
        if cursor.start.epoch == self.start.epoch:
            self._start_at(Position(epoch))

    def copy(self) -> "Bookmark":
        """Returns the same place for a copy of the reader, which has no iterators."""
        other = copy.copy(self)
        other.mailbox = copy.copy(self.mailbox)
        other._keep([])
        if self.followed:
            other._keep([Cursor(other, self.followed.rank, self.followed.position)])
        return other

    def _open_passes_but(self, cursor: Cursor) -> list[Cursor]:
        return [each for each in self.passes if each.is_open and each is not cursor]

    def _keep(self, passes: list[Cursor]) -> None:
        self.passes = passes
        self.followed = passes[-1] if passes else None

    def _move_to(self, position: Position) -> None:
        self._start_at(position)
        self._keep([])

    def _start_at(self, position: Position) -> None:
        self.mailbox.post(position)
        self.start = position
