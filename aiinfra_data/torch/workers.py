"""Makes a pass's batches, in worker processes or in this one. It knows nothing of epochs or states."""

import multiprocessing
import os
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from aiinfra_data.dataset.fields import Sample
from aiinfra_data.host.launchers import Rank
from aiinfra_data.host.numa import Binding, bind
from aiinfra_data.host.processes import exit_with_parent
from aiinfra_data.reading.cursor import Route
from aiinfra_data.reading.feed import Feed
from aiinfra_data.reading.fetch.prefetch import DAMAGE
from aiinfra_data.reading.frameworks import current_worker
from aiinfra_data.reading.order.position import Position
from aiinfra_data.reading.seeding import Transform, in_turn, transform_seeded
from aiinfra_data.reading.skipping import Replacer, Skipped
from aiinfra_data.reading.supply import SeededSamples
from aiinfra_data.torch.collation import allocate, collate, lender
from aiinfra_data.torch.lending import Borrower, Lender
from aiinfra_data.torch.stats import Work, own_memory
from aiinfra_data.vision.crops import Crop

_LARGE_COLUMNS, _BATCHES_IN_USE = 3, 3
_MEMORY_EVERY = 16  # A worker looks at its memory once in this many batches.


class WorkerSettings(NamedTuple):
    """Holds what a worker is given when it starts. Other settings need other workers."""

    workers: int
    transform: Transform | None
    collate_fn: Callable[[list[Any]], Any]
    binding: Binding | None
    options: dict[str, Any]


@dataclass
class Failure:
    """Carries an error of a transform or a `collate_fn` to the training loop."""

    error: Exception

    def take_error(self) -> Exception:
        """Returns the error and forgets it. Otherwise its traceback would form a cycle that keeps the pass alive."""
        error = self.error
        del self.error
        if isinstance(error, StopIteration):  # The training loop would take it for the end of the epoch.
            replacement = RuntimeError("The collate_fn raised StopIteration.")
            replacement.__cause__ = error
            return replacement
        return error

    def __reduce__(self) -> Any:
        # Not every error can be pickled, and none takes its traceback along. So its type and text travel instead.
        text = "".join(traceback.format_exception(self.error))
        return _rebuild_failure, (type(self.error), f"A DataLoader worker failed.\n{text}")


class Delivery(NamedTuple):
    batch: Any
    """This is a `Failure` if the samples were read but could not be made into a batch."""
    samples: int
    worker: int
    memory: int
    work: Work
    skipped: list[Skipped]


class Workers:
    """Serves one pass at a time. A torch DataLoader runs the processes, and hands them tasks in turn."""

    def __init__(self, feed: Feed, settings: WorkerSettings) -> None:
        self.settings = settings
        self._tasks = _Tasks(max(1, settings.workers))
        self._borrower = Borrower()
        start_worker = partial(_start_worker, settings.options.get("worker_init_fn"))
        options: dict[str, Any] = settings.options | {"worker_init_fn": start_worker}
        with warnings.catch_warnings(action="ignore"):  # ShardLoader has given the same warnings already.
            self._processes = DataLoader(
                _BatchMaker(feed, settings, self._borrower.number),
                batch_size=None,
                sampler=self._tasks,
                num_workers=settings.workers,
                collate_fn=_unchanged,
                **options,
            )

    def deliver(self, route: Route, steps: int) -> Iterator[Delivery]:
        """Starts on the next steps of a route. After an error of the iterator, these workers are of no more use."""
        self._tasks.route, self._tasks.steps = route, steps
        return iter(self._processes)


class _Task(NamedTuple):
    """Asks a worker for one batch. Only its first task of a pass says where to start."""

    worker: int
    start: tuple[Rank, Position] | None
    is_last: bool


class _Tasks:
    route: Route
    steps: int

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def __iter__(self) -> Iterator[_Task]:
        for step in range(self.steps):
            start = (self.route.rank, self.route.start) if step < self._workers else None
            yield _Task(step % self._workers, start, is_last=step + self._workers >= self.steps)


class _BatchMaker(Dataset[Delivery]):
    """Runs in each worker."""

    def __init__(self, feed: Feed, settings: WorkerSettings, borrower: int) -> None:
        self._feed, self._binding, self._borrower = feed, settings.binding, borrower
        self._readers_transform, self._collate = settings.transform, settings.collate_fn
        self._most_blocks = _LARGE_COLUMNS * ((settings.options.get("prefetch_factor") or 0) + _BATCHES_IN_USE)
        self._has_processes = settings.workers > 0
        self._samples: SeededSamples | None = None
        self._batch_size = 0
        self._made = self._memory = 0

    def __getitem__(self, task: _Task) -> Delivery:
        worker = current_worker()
        if worker and worker.number != task.worker:
            raise RuntimeError("This version of torch does not hand tasks to its workers in turn.")
        if task.start:
            self._stop()
            if self._binding:
                bind(self._binding)
            route = Route(self._feed, *task.start)
            self._samples, self._made = route.read(task.worker), 0
            self._batch_size = route.start.legs[-1].arrangement.batch
        if self._has_processes and not lender.get():
            lender.set(Lender(self._borrower, task.worker, self._most_blocks))
        started = time.perf_counter()
        seeded = list(islice(self._samples or (), self._batch_size))
        if not seeded:
            raise RuntimeError("This worker's reading has ended early.")
        read = time.perf_counter()
        if self._made % _MEMORY_EVERY == 0:
            self._memory = own_memory()
        self._made += 1
        if task.is_last:
            self._stop()
        began = transformed = time.perf_counter()
        skipped: list[Skipped] = []
        try:
            seeds = [seed for seed, _ in seeded]
            samples, pictures, skipped = self._transformed([sample for _, sample in seeded], seeds)
            transformed = time.perf_counter()
            batch = self._collate(samples) | pictures if pictures else self._collate(samples)
            if self._has_processes and (current := lender.get()):
                batch = current.for_sending(batch)
        except Exception as error:
            batch = Failure(error)
        work = Work(read - started, transformed - began, time.perf_counter() - transformed)
        return Delivery(batch, len(seeded), task.worker, self._memory, work, skipped)

    def _transformed(self, samples: list[Sample], seeds: list[int]) -> tuple[list[Any], dict[str, Any], list[Skipped]]:
        """Returns the samples to collate, the columns that are batches already, and the samples that were replaced."""
        transform, skips = in_turn(self._feed.transform, self._readers_transform), self._feed.settings.skip_bad > 0
        # A subclass may do more in `__call__`, and another `collate_fn` expects the pictures in the samples.
        if isinstance(transform, Crop) and type(transform).__call__ is Crop.__call__ and self._collate is collate:
            if not skips:
                return *transform.fill_batch(samples, seeds, allocate), []
            if not any(DAMAGE in sample for sample in samples):
                with suppress(Exception):  # The samples are unchanged, and the slower way finds the bad one.
                    return *transform.fill_batch(samples, seeds, allocate), []
        if skips:
            results, skipped = Replacer(transform, self._feed.stand_in).transformed(samples, seeds)
            return results, {}, skipped
        return samples if transform is None else transform_seeded(transform, samples, seeds), {}, []

    def _stop(self) -> None:
        if self._samples:
            self._samples.close()


def _start_worker(users_function: Callable[[int], None] | None, number: int) -> None:
    """torch ends a worker whose parent has died. Under a fork server the parent is that server, which lives on."""
    trainer = multiprocessing.parent_process()
    if trainer and trainer.pid != os.getppid():
        exit_with_parent(trainer.sentinel)
    if users_function:
        users_function(number)


def _rebuild_failure(kind: type[Exception], text: str) -> Failure:
    try:
        return Failure(kind(text))
    except Exception:  # This type of error takes other arguments.
        return Failure(RuntimeError(text))


def _unchanged(delivery: Any) -> Any:
    return delivery
