"""Runs independent tasks in worker processes that never outlive their parent."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Protocol, TypeVar

from aiinfra_data.errors import AiinfraError

Task = TypeVar("Task")
Result = TypeVar("Result")


class Engine(Protocol):
    def run(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[int, Result]]:
        """Each task's number and result, as they finish. Tasks are drawn only as workers come free."""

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


class LocalEngine:
    """Unlike the standard pools, it can stop tasks midway and cannot hang on a worker killed in mid-reply."""

    def __init__(self, workers: int) -> None:
        self._processes: dict[Connection, BaseProcess] = {}
        if workers == 1 or multiprocessing.current_process().daemon:
            return
        # Forked, so that a caller's script needs no main guard; and forked now, while this process is small.
        context = multiprocessing.get_context("fork")
        for _ in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self._processes[ours] = process

    def run(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[int, Result]]:
        if not self._processes:
            yield from enumerate(map(function, tasks))
            return
        idle = list(self._processes)
        busy: dict[Connection, int] = {}
        for number, task in enumerate(tasks):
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
            process.join()
            connection.close()
        self._processes.clear()

    def _collect(self, busy: dict[Connection, int], idle: list[Connection]) -> list[tuple[int, Any]]:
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
        process = self._processes[worker]
        process.join()
        code = process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        return AiinfraError(
            f"A worker process {how}.",
            "Run the same command again to go on. If memory ran out, lower --workers or --shard.",
        )


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            function, task = connection.recv()
        except (EOFError, OSError):
            return
        connection.send(outcome_of(function, task))


def outcome_of(function: Callable[[Task], Result], task: Task) -> tuple[Result | None, Exception | None]:
    """A failure as a value, so that it reaches the caller as the same kind of error."""
    try:
        return function(task), None
    except Exception as error:
        if not isinstance(error, AiinfraError):
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return None, error


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
