"""Runs independent tasks in worker processes that never outlive their parent."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.context import ForkProcess
from typing import Any, Protocol, TypeVar

from aiinfra_data.base.progress import LinePrinter
from aiinfra_data.errors import AiinfraError
from aiinfra_data.host.trouble import machine_trouble_explained

Task = TypeVar("Task")
Result = TypeVar("Result")
# A terminal or a scheduler sends these to every process of a job. Only the parent acts on them, and ends its workers.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FRESH_WORKER = f"""
import sys
sys.path[:] = sys.argv[3:]
from {__name__} import Connection, _serve
_serve(Connection(int(sys.argv[1])), Connection(int(sys.argv[2])))
"""


class Engine(Protocol):
    def run(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[int, Result]]:
        """Yields each task's number and result as it finishes. Tasks are drawn only as workers come free."""

    def close(self) -> None:
        """Stops all work at once."""


def run_in_order(engine: Engine, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    early: dict[int, Result] = {}
    due = 0
    for number, result in engine.run(function, tasks):
        early[number] = result
        while due in early:
            yield early.pop(due)
            due += 1


def is_safe_to_fork() -> bool:
    """A forked child hangs on any lock that another thread held, and macOS's own libraries do not survive a fork."""
    return sys.platform == "linux" and sum(not isinstance(each, LinePrinter) for each in threading.enumerate()) == 1


class _Process(Protocol):
    def kill(self) -> None: ...

    def wait(self) -> int:
        """Returns the exit status, or the negative number of the signal that ended the process."""


class _ForkedProcess(ForkProcess):
    def wait(self) -> int:
        self.join()
        return self.exitcode or 0


class LocalEngine:
    """Unlike the standard pools, it can stop tasks midway and cannot hang on a worker killed in mid-reply.

    Workers are forked where that is safe, since it is quickest. Otherwise they are new interpreters that do not import
    the caller's script, so that a script needs no main guard either way.
    """

    def __init__(self, workers: int, *, may_fork: bool = True) -> None:
        self._most = 0 if workers == 1 or multiprocessing.current_process().daemon else workers
        self._processes: dict[Connection, _Process] = {}
        # Nothing is ever sent here. A worker ends when it sees that the parent's end has closed.
        self._lifeline, self._parent_end = Pipe(duplex=False)
        if may_fork and is_safe_to_fork():
            try:
                for _ in range(self._most):  # They are forked now, while this process is small and has no threads.
                    self._start_worker(self._fork)
            except BaseException:
                self.close()
                raise

    @property
    def has_workers(self) -> bool:
        return bool(self._most)

    def run(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[int, Result]]:
        if not self._most:
            yield from enumerate(map(function, tasks))
            return
        idle = list(self._processes)
        busy: dict[Connection, int] = {}
        for number, task in enumerate(tasks):
            if not idle and len(self._processes) < self._most:
                idle.append(self._start_worker(self._launch))
            finished = [] if idle else self._collect(busy, idle)
            worker = idle.pop()
            busy[worker] = number
            try:
                worker.send((function, task))
            except OSError:
                raise self._death(worker) from None
            yield from finished
        while busy:
            yield from self._collect(busy, idle)

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
        for connection, process in self._processes.items():
            process.wait()
            connection.close()
        self._processes.clear()
        self._most = 0
        self._lifeline.close()
        self._parent_end.close()

    def _start_worker(self, start: Callable[[Connection], _Process]) -> Connection:
        # The worker inherits the blocked signals, so that none reaches it before it can ignore them.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            with machine_trouble_explained():
                ours, theirs = Pipe()
                with theirs:
                    self._processes[ours] = start(theirs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return ours

    def _fork(self, connection: Connection) -> _Process:
        def serve() -> None:
            self._parent_end.close()
            _serve(connection, self._lifeline)

        process = _ForkedProcess(target=serve, daemon=True)
        process.start()
        return process

    def _launch(self, connection: Connection) -> _Process:
        descriptors = (connection.fileno(), self._lifeline.fileno())
        command = [sys.executable, "-P", "-c", _FRESH_WORKER, *map(str, descriptors), *sys.path]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)

    def _collect(self, busy: dict[Connection, int], idle: list[Connection]) -> list[tuple[int, Any]]:
        """Waits for at least one result, and moves the workers that gave one from `busy` to `idle`."""
        ready = wait(list(busy))
        finished = []
        for worker in [worker for worker in busy if worker in ready]:
            try:
                result, error = worker.recv()
            except (EOFError, OSError):
                raise self._death(worker) from None
            if error:
                raise error
            finished.append((busy.pop(worker), result))
            idle.append(worker)
        return finished

    def _death(self, worker: Connection) -> AiinfraError:
        status = self._processes[worker].wait()
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return AiinfraError(
            f"A worker process {how}.",
            "Run the same command again to go on. If memory ran out, lower --workers or --shard.",
        )


def outcome_of(function: Callable[[Task], Result], task: Task) -> tuple[Result | None, Exception | None]:
    """Returns a failure as a value, so that it reaches the caller as the same kind of error."""
    try:
        with machine_trouble_explained():
            return function(task), None
    except Exception as error:
        if not isinstance(error, AiinfraError):
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return None, error


def _serve(connection: Connection, lifeline: Connection) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    exit_with_parent(lifeline)
    while True:
        try:
            function, task = connection.recv()
        except (EOFError, OSError):
            return
        connection.send(outcome_of(function, task))


def exit_with_parent(lifeline: Connection | int) -> None:
    """Starts a thread that ends this process as soon as the parent's end of the lifeline has closed."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
