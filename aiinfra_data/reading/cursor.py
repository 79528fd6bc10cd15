"""Keeps count of passes. Each iterator owns a `Cursor`, and a reader's `Bookmark` says which one a state follows."""

import copy
import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank
from aiinfra_data.reading.feed import Feed
from aiinfra_data.reading.mailbox import Mailbox
from aiinfra_data.reading.order.position import Position
from aiinfra_data.reading.order.state import FINISHED, save_state
from aiinfra_data.reading.order.v1 import Allotment, Arrangement
from aiinfra_data.reading.supply import SeededSamples

log = logging.getLogger("aiinfra_data")


class Route:
    """Describes what one rank reads from a position on. Workers read from it, and it holds no progress."""

    def __init__(self, feed: Feed, rank: Rank, start: Position) -> None:
        self.feed, self.rank, self.start = feed, rank, start

    def read(self, worker: int, skip: int = 0) -> SeededSamples:
        """Yields a worker's samples, without the first `skip`. Worker 0 has the first step."""
        return self.feed.read(self.start, self.rank, worker, skip)


class Cursor:
    """Counts the steps of one pass. It has no effect on the reader's state until `begin` is called."""

    def __init__(self, bookmark: "Bookmark", rank: Rank, start: Position, owner: object = None) -> None:
        self._bookmark, self.rank, self.start = bookmark, rank, start
        self.owner = owner
        """This stands for the loader that made the pass. It is None for a pass over the bare reader."""
        self.number = self.steps = 0
        self.is_open = self.is_finished = False
        self.is_left_behind = False
        """This is set when `set_epoch` or a loaded state moves the reader elsewhere."""
        self._ended_epoch = False

    @property
    def arrangement(self) -> Arrangement:
        return self.start.legs[-1].arrangement

    @cached_property
    def division(self) -> Allotment:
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
    def has_used_up_epoch(self) -> bool:
        """Says whether the position is still in its epoch, but nothing of that is left to read."""
        legs = self.position.legs
        if not any(leg.steps for leg in legs) or self.steps < self.steps_in_pass:
            return False
        # All ranks give one answer after the same step, even if some have fewer steps than others.
        return self.is_finished or legs[-1].steps >= self.division.steps(int(self.division.counts.argmax()))

    def is_used_up_by(self, worker: int) -> bool:
        """Says whether this worker of a plain DataLoader, whose samples alone are counted here, has no more."""
        arrangement, steps = self.start.legs[-1]
        lane = self.rank.number, (worker + steps) % arrangement.workers
        return bool(self.division.delivered(steps)[lane] + self.steps >= self.division.lane_sizes[lane])

    @property
    def is_followed(self) -> bool:
        """Says whether its owner's state is this pass's."""
        return self._bookmark.followed(self.owner) is self

    def announce_pass(self, count: int) -> None:
        """Tells the reader that a trainer has made `count` passes since it started, and is about to make another."""
        self._bookmark.announce_pass(count)

    def announce_epoch(self, epoch: int) -> None:
        """Tells the reader of the epoch that a trainer is in, which counts its batches itself."""
        self._bookmark.announce_epoch(epoch)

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

    def renewed(self) -> "Cursor":
        """Returns the pass that replaces one that was left behind. It fails if this one has taken a step."""
        if self.steps:
            raise UsageError(
                "set_epoch() or load_state_dict() moved the position while this iterator was under way.",
                "Leave the loop, and start a new one.",
            )
        return self._bookmark.cursor(self.rank, self.arrangement, self.owner)

    def warn_if_skipped(self) -> None:
        """Warns of a resumed pass that was never read, because a trainer's old count had reached the new length."""
        counted = sum(leg.steps for leg in self.start.legs)
        if not (self.steps or self.is_finished) and self.steps_in_pass and counted >= self.steps_in_epoch:
            log.warning(
                f"The last {self.steps_in_pass} steps of epoch {self.start.epoch} are skipped. If the trainer counts "
                "batches itself, as Lightning does, resume with the checkpoint's batch size and number of ranks."
            )

    def advance(self) -> None:
        self.steps += 1
        if self.steps <= 2 or self._bookmark.last_moved is not self:  # Otherwise the state follows it already.
            self._bookmark.follow(self)

    def finish(self, *, next_epoch: bool) -> None:
        """Ends a pass that has taken all its steps. Later passes start the next epoch, or this one afresh."""
        self._ended_epoch, self.is_open, self.is_finished = next_epoch, False, True
        self._bookmark.finish(self, self.start.epoch + 1 if next_epoch else self.start.epoch)

    def close(self) -> None:
        """Ends a pass that was broken off."""
        if self.is_open:
            self.is_open = False
            self._bookmark.drop(self)


class Bookmark:
    """Holds a reader's place: where a new pass starts, and the passes that a saved state may follow."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.start = Position()
        self.passes: list[Cursor] = []
        """The pass that began or advanced last comes last."""
        self.mailbox = Mailbox()
        """Tells the workers of a plain DataLoader where to start."""
        self.last_moved: Cursor | None = None
        self._used_up: Position | None = None
        """This is the last position that was loaded, if nothing of its epoch was left."""
        self._ended_before_change: int | None = None
        """This is the epoch that the loaded state had left behind, if the dataset was changed since."""
        self._passes_begun = 0
        self._count_is_epoch = True

    def cursor(self, rank: Rank, arrangement: Arrangement, owner: object = None) -> Cursor:
        return Cursor(self, rank, self.start.under(arrangement), owner)

    def cursor_aside(self, rank: Rank, arrangement: Arrangement) -> Cursor:
        """Returns a pass over the whole of the current epoch, which never moves this bookmark."""
        return Cursor(Bookmark(self.feed), rank, Position(self.start.epoch).under(arrangement))

    def followed(self, owner: object = None) -> Cursor | None:
        """Returns the pass that moved last. A loader prefers its own passes, and ignores those of the bare reader."""
        moved = [each for each in self.passes if each.steps or each.is_finished]
        if owner is not None:
            own = [each for each in moved if each.owner is owner]
            moved = own or [each for each in moved if each.owner is not None]
        return moved[-1] if moved else None

    def save(self, owner: object = None) -> dict[str, Any]:
        followed = self.followed(owner)
        if followed is None:
            return save_state(self.feed.identity, self.start, finished=self.start == self._used_up)
        for rival in self._rivals_of(followed):
            if rival.number < followed.number and rival.position != followed.position:
                log.warning(
                    f"The state may be wrong: it follows a pass at step {followed.steps}, but an earlier pass stands "
                    f"at step {rival.steps}. Close iterators that you are done with, and look at batches with "
                    "next(iter(loader)) or through another ShardReader."
                )
        return save_state(self.feed.identity, followed.position, finished=followed.has_used_up_epoch)

    def load(self, state: Mapping[str, Any]) -> None:
        position = self.feed.load_state(state)
        self._used_up = position if state.get(FINISHED) else None
        has_changed = state["fingerprint"] != self.feed.identity.fingerprint
        self._ended_before_change = position.epoch - 1 if has_changed and not position.legs else None
        self._count_is_epoch = False
        self._start_at(position)
        self._keep([each for each in self.passes if each.is_open and each.steps and each.position == position])

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.start.epoch:
            self._keep([cursor for cursor in self.passes if cursor.start.epoch == epoch])
        else:
            for cursor in self.passes:
                cursor.warn_if_skipped()
            self._start_at(Position(epoch))
            self._keep([])

    def announce_epoch(self, epoch: int) -> None:
        """Sets the epoch, but one that had ended stays so, though the changed dataset has more batches."""
        has_ended, self._ended_before_change = epoch == self._ended_before_change, None
        self.set_epoch(epoch)
        if has_ended:
            self._used_up = self.feed.end_of(epoch)
            self._start_at(self._used_up)

    def announce_pass(self, count: int) -> None:
        """Takes a trainer's count of passes for the epoch, unless the run was resumed and the count began anew.

        A resumed run keeps its position, and leaves an epoch when a pass was finished or broken off in it.
        """
        self._count_is_epoch &= self.start.epoch in (count - 1, count)
        last = self.followed()
        if self._count_is_epoch:
            self.set_epoch(count)
        elif last and last.steps > 1 and not last.is_open and last.position.epoch == last.start.epoch:
            self.set_epoch(last.start.epoch + 1)

    def add(self, cursor: Cursor) -> None:
        self._passes_begun += 1
        self.last_moved = None
        cursor.number = self._passes_begun
        self.passes = [*(each for each in self.passes if not each.is_finished), cursor]
        self._start_at(self.start)

    def follow(self, cursor: Cursor) -> None:
        """Lets the state follow this pass. Its second step shows that it is no look, so older breaks are forgotten."""
        self.last_moved = cursor
        if cursor not in self.passes:
            return
        others = [each for each in self.passes if each is not cursor]
        if cursor.steps > 1:
            others = [each for each in others if each.is_open or each.owner is not cursor.owner]
        self.passes = [*others, cursor]

    def drop(self, cursor: Cursor) -> None:
        """Forgets a pass that was broken off, if it was only a look or a later step has overtaken it.

        A look is one step beside another pass, or any number of steps beside an open pass that has taken several.
        """
        is_look = any(cursor.steps == 1 or (rival.is_open and rival.steps > 1) for rival in self._rivals_of(cursor))
        followed = self.followed(cursor.owner)
        is_overtaken = followed is not cursor and followed is not None and (followed.steps > 1 or followed.is_finished)
        if not cursor.steps or is_look or is_overtaken:
            self.passes = [each for each in self.passes if each is not cursor]

    def finish(self, cursor: Cursor, epoch: int) -> None:
        if cursor not in self.passes:
            return
        self.last_moved = None
        self.passes = [*(each for each in self.passes if each.is_open), cursor]
        if cursor.start.epoch == self.start.epoch:
            self._start_at(Position(epoch))

    def copy(self) -> "Bookmark":
        """Returns the same place for a copy of the reader, which has no iterators."""
        other = copy.copy(self)
        other.mailbox, other.passes, other.last_moved = copy.copy(self.mailbox), [], None
        if followed := self.followed():
            stopped = Cursor(other, followed.rank, followed.position)
            stopped.is_finished = True
            other.passes = [stopped]
        return other

    def _rivals_of(self, cursor: Cursor) -> list[Cursor]:
        """Returns the other passes that stand in the middle of the same epoch, and that its owner could mean."""
        return [
            each
            for each in self.passes
            if each is not cursor
            and each.steps
            and not each.is_finished
            and each.start.epoch == cursor.start.epoch
            and cursor.owner in (None, each.owner)
        ]

    def _keep(self, passes: list[Cursor]) -> None:
        for each in self.passes:
            each.is_left_behind = each not in passes
        self.passes = passes

    def _start_at(self, position: Position) -> None:
        self.mailbox.post(position)
        self.start = position
