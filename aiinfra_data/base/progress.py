"""Progress on stderr: a bar on a terminal, and elsewhere, as in a job's log, a plain line now and then."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiinfra_data.base.sizes import format_size
from aiinfra_data.errors import UsageError

PROGRESS_VARIABLE = "AIINFRA_PROGRESS_SECONDS"
_USUAL_SECONDS = 30.0
# A fork waits until a line is out, so that no child inherits a lock on stderr.
_printing = threading.Lock()
os.register_at_fork(before=_printing.acquire, after_in_parent=_printing.release, after_in_child=_printing.release)


@contextmanager
def progress_bar(
    title: str, total: int | None, shown: bool = True, unit: str = "B"
) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances the bar by an amount."""
    if shown and sys.stderr and sys.stderr.isatty():
        with _terminal_bar(title, total, unit) as advance:
            yield advance
    elif shown and sys.stderr and (seconds := _seconds_between_lines()):
        printer = LinePrinter(title, total, unit, seconds)
        printer.start()
        try:
            yield printer.advance
        finally:
            printer.stop()
    else:
        yield lambda _: None


class LinePrinter(threading.Thread):
    """Prints from a thread, so that a log also shows work that is stuck. It is safe to fork while one runs."""

    def __init__(self, title: str, total: int | None, unit: str, seconds: float) -> None:
        super().__init__(name="aiinfra-progress", daemon=True)
        self._title, self._total, self._unit, self._seconds = title, total, unit, seconds
        self._done, self._counting, self._ended = 0, threading.Lock(), threading.Event()
        self._began = self._advanced = time.monotonic()

    def advance(self, amount: int) -> None:
        with self._counting:
            self._done += amount
            if amount:
                self._advanced = time.monotonic()

    def stop(self) -> None:
        self._ended.set()
        self.join()

    def run(self) -> None:
        while not self._ended.wait(self._seconds):
            now = time.monotonic()
            idle = now - self._advanced if now - self._advanced >= self._seconds else 0
            line = progress_line(self._title, self._done, self._total, self._unit, now - self._began, idle)
            with _printing, suppress(OSError, ValueError):  # A log that is full or closed must not disturb the work.
                sys.stderr.write(f"{line}\n")
                sys.stderr.flush()


def progress_line(title: str, done: int, total: int | None, unit: str, seconds: float, idle: float = 0) -> str:
    """Describes work that has run for `seconds`, and has not advanced in the last `idle` of them."""
    amount = format_size(done) if unit == "B" else f"{done:,}{'' if total else unit}"
    if total:
        whole = format_size(total) if unit == "B" else f"{total:,}{unit}"
        amount = f"{amount} of {whole} ({min(100, 100 * done // total)}%)"
    parts = [f"{title}: {amount} in {_clock(seconds)}"]
    if done:
        rate = done / seconds
        parts.append(f"{format_size(rate)}/s" if unit == "B" else f"{rate:,.{2 if rate < 10 else 0}f}{unit}/s")
        if total and done < total:
            parts.append(f"{_clock((total - done) / rate)} left")
        if idle:
            parts.append(f"nothing in the last {_clock(idle)}")
    return ", ".join(parts)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _seconds_between_lines() -> float:
    given = os.environ.get(PROGRESS_VARIABLE) or _USUAL_SECONDS
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < threading.TIMEOUT_MAX:
        raise UsageError(f"{PROGRESS_VARIABLE} is {given!r}.", "Give a number of seconds, or 0 for no lines.")
    return seconds


@contextmanager
def _terminal_bar(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Its monitor is a thread that outlives the bar, and later workers could not be forked.

    divisor = 1024 if unit == "B" else 1000
    with Bar(desc=title, total=total, unit=unit, unit_scale=True, unit_divisor=divisor, leave=False, miniters=1) as bar:
        yield bar.update
