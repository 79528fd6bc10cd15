"""Threads that can be cancelled. The standard pool would hold up an exit for as long as a server stalls."""

import atexit
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import closing, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_PATIENCE = 2.0  # Running tasks get this many seconds to clean up. A thread that is stuck longer ends by itself.
_this_thread = threading.local()


class Cancelled(BaseException):
    """Ends a task whose pool has closed."""


class ThreadPool:
    def __init__(self, threads: int) -> None:
        self._most = threads
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.closed = threading.Event()
        self.interrupts: set[Callable[[], object]] = set()
        atexit.register(self.close)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((future, partial(function, *arguments)))
        if len(self._threads) < self._most:
            thread = threading.Thread(target=self._work, name="aiinfra", daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def close(self) -> None:
        """Cancels all tasks, and waits briefly for the running ones to end."""
        if sys.is_finalizing():  # By then the pool has closed itself, and the modules that it needs may be gone.
            return
        atexit.unregister(self.close)
        self.closed.set()
        for interrupt in list(self.interrupts):
            with suppress(OSError, ValueError, RuntimeError):  # What it would interrupt has just ended.
                interrupt()
        threads, self._threads = self._threads, []
        for _ in threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _PATIENCE
        for thread in threads:
            if thread is not threading.current_thread():  # The garbage collector may call from anywhere.
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        _this_thread.pool = self
        while (task := self._tasks.get()) and not self.closed.is_set():
            future, call = task
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            del task, future, call  # An idle thread should not keep its last result alive.


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Yields the results in order. The first failure cancels the rest."""
    pending: deque[Future[Result]] = deque()
    with closing(ThreadPool(threads)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 16 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def do_in_threads(function: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """Calls the function for each item, at less cost for each than `map_in_threads`. A failure cancels the rest."""
    waiting = deque(items)

    def work() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            pause()
            function(item)

    if min(threads, len(waiting)) <= 1:
        work()
        return
    with closing(ThreadPool(threads)) as pool:
        for future in as_completed([pool.submit(work) for _ in range(min(threads, len(waiting)))]):
            future.result()


def pause(seconds: float = 0) -> None:
    """Sleeps, or raises Cancelled in a thread whose pool has closed."""
    if not hasattr(_this_thread, "pool"):
        time.sleep(seconds)
    elif _this_thread.pool.closed.wait(seconds):
        raise Cancelled


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Lets the body wait, even in a thread that has been cancelled."""
    pool = vars(_this_thread).pop("pool", None)
    try:
        yield
    finally:
        if pool:
            _this_thread.pool = pool


@contextmanager
def interruptible(interrupt: Callable[[], object]) -> Iterator[None]:
    """If this thread's pool closes during the body, `interrupt` is called to unblock it."""
    interrupts = _this_thread.pool.interrupts if hasattr(_this_thread, "pool") else set()
    interrupts.add(interrupt)
    try:
        pause()
        yield
    finally:
        interrupts.discard(interrupt)
