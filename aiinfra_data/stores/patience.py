"""Decides how long a failed request is tried again, and says so in the log."""

import logging
import math
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from aiinfra_data.errors import FileConflictError, MissingFileError, StoreError, UsageError, one_line, without_secrets
from aiinfra_data.host.threads import pause

Result = TypeVar("Result")
log = logging.getLogger("aiinfra_data")

RETRY_OPTION, RETRY_VARIABLE = "retry_seconds", "AIINFRA_RETRY_SECONDS"
USUAL_SECONDS = 600.0
FIRST_CONTACT_SECONDS = 4.0
INTERRUPTED_SECONDS = 1.0  # The clean-up after Ctrl-C waits for no outage, since the next run does it too.
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 15.0
_OUTAGE_ADVICE = "Check the address, the server and the network, then run the same command again."
_jitter = random.SystemRandom()  # The user's seeds do not reach it, and forked workers do not share it.
_answered: set[str] = set()
_quiet_until: dict[str, float] = {}


class TransientError(Exception):
    """A failure that is worth another try. Its text is like "Cannot read X: the connection was reset".

    `throttled` means that the right server asks to be tried later, and `retry_after` is how many seconds later.
    `advice` is the next step for when the tries run out.
    """

    def __init__(
        self, problem: str, *, throttled: bool = False, retry_after: float = 0, advice: str = _OUTAGE_ADVICE
    ) -> None:
        super().__init__(problem)
        self.throttled, self.retry_after, self.advice = throttled, retry_after, advice


class UnreachableError(StoreError):
    """The tries ran out. Unlike a refusal, this says nothing about the file that was asked for."""


class Patience:
    """Waits out the bad minutes of a server that has answered before. One that never has is most likely a wrong one."""

    def __init__(self, server: str, seconds: Any = None) -> None:
        self.server = server
        self._given_seconds = seconds
        self._seconds()  # A wrong setting should fail now, and not in the first outage.

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        """A worker that starts during an outage learns from its parent that the address is right."""
        return vars(self), self.has_answered

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        attributes, has_answered = state
        vars(self).update(attributes)
        if has_answered:
            _answered.add(self.server)

    @property
    def has_answered(self) -> bool:
        return self.server in _answered

    def call(self, request: Callable[[], Result]) -> Result:
        """Makes the request until it raises no TransientError, and raises StoreError when the time runs out."""
        started, longest, tries = time.monotonic(), FIRST_PAUSE, 0
        while True:
            tries += 1
            try:
                result = request()
            except (MissingFileError, FileConflictError):
                _answered.add(self.server)
                raise
            except TransientError as error:
                self._wait(error, _jitter.uniform(longest / 4, longest), time.monotonic() - started, tries)
                longest = min(2 * longest, LONGEST_PAUSE)
            else:
                _answered.add(self.server)
                return result

    def _wait(self, error: TransientError, seconds: float, spent: float, tries: int) -> None:
        problem, limit = str(error).rstrip("."), self._seconds()
        is_first_contact = not (self.has_answered or error.throttled)
        if is_first_contact:
            limit = min(limit, FIRST_CONTACT_SECONDS)
        if _follows_interrupt(sys.exception()):
            limit = min(limit, INTERRUPTED_SECONDS)
        # A request that timed out has used up a short limit by itself, and still gets one more try.
        is_owed_a_try = tries == 1 and limit > 0 and not is_first_contact and not error.retry_after
        if spent + error.retry_after >= limit and not is_owed_a_try:
            asked = f", and the server asks to wait {error.retry_after:,.0f} s" if error.retry_after else ""
            longer = f"\nTo wait longer, set the storage option {RETRY_OPTION}, or {RETRY_VARIABLE}."
            raise UnreachableError(
                f"{problem} (tried {'once' if tries == 1 else f'{tries} times'} in {spent:,.0f} s{asked}).",
                error.advice if is_first_contact else error.advice + longer,
            ) from None
        seconds = error.retry_after + max(0, min(seconds, limit - spent - error.retry_after))
        if not is_first_contact:
            self._log(f"{problem}. Trying again in {seconds:.1f} s, for up to {max(0, limit - spent):,.0f} s.", seconds)
        pause(seconds)

    def _log(self, line: str, seconds: float) -> None:
        """The threads of a process that wait for one server at the same time share one warning."""
        now = time.monotonic()
        is_shared = now < _quiet_until.get(self.server, 0)
        if not is_shared:
            _quiet_until[self.server] = now + seconds
        log.log(logging.DEBUG if is_shared else logging.WARNING, "%s", one_line(without_secrets(line)))

    def _seconds(self) -> float:
        name, given = RETRY_OPTION, self._given_seconds
        if given is None:
            name, given = RETRY_VARIABLE, os.environ.get(RETRY_VARIABLE) or USUAL_SECONDS
        try:
            seconds = float(given)
        except (TypeError, ValueError):
            seconds = math.nan
        if not seconds >= 0:
            raise UsageError(f"{name} is {given!r}.", "Give a number of seconds, such as 1800.")
        return seconds


def _follows_interrupt(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__))
