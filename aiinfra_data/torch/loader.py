"""Defines `ShardLoader`, a DataLoader with exact steps and a state."""

import logging
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import local_rank
from aiinfra_data.host.numa import Binding, choose_binding
from aiinfra_data.reading.cursor import Cursor
from aiinfra_data.reading.frameworks import (
    LeftAloneByAccelerate,
    fabric_is_counting,
    lightning_is_fitting,
    lightning_is_predicting,
    lightning_is_validating,
    refuse_early_end_by_lightning,
    refuse_skipping_by_accelerate,
    timm_is_prefetching,
)
from aiinfra_data.reading.holding import hold
from aiinfra_data.reading.reader import ShardReader
from aiinfra_data.torch.collation import collate
from aiinfra_data.torch.stats import EpochStats, Meter
from aiinfra_data.torch.workers import Delivery, Failure, Workers, WorkerSettings

log = logging.getLogger("aiinfra_data")
_OPTIONS = ("pin_memory", "pin_memory_device", "generator")
_OPTIONS_OF_PROCESSES = (
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class _Pass(NamedTuple):
    cursor: Cursor
    meter: Meter


class ShardLoader(DataLoader[Any], LeftAloneByAccelerate):
    """Gives each worker whole batches, so `len()` is exact. A finished pass moves on to the next epoch.

    Args:
        reader: The `ShardReader` whose samples are batched. The loader shares its epoch and its state.
        batch_size: The number of samples in a batch.
        num_workers: The number of processes that make batches. With 0, this one does. All ranks need the same number.
        drop_last: Whether a last batch that is not full is left out.
        collate_fn: The function that makes a batch of a list of samples.
        numa: Whether each worker keeps to the CPUs and the memory that are nearest to this rank's GPU.
        **options: Other arguments of torch's DataLoader, such as `prefetch_factor`. By default workers are
            persistent, and memory is pinned if there is a GPU.

    An attribute that is set later, such as `num_workers`, takes effect with the next pass.
    """

    def __init__(
        self,
        reader: ShardReader,
        batch_size: int = 1,
        *,
        num_workers: int = 4,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] = collate,
        numa: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(reader, ShardReader) or not (isinstance(batch_size, int) and batch_size > 0):
            raise UsageError(
                "ShardLoader takes a ShardReader and a batch size of 1 or more.",
                "For a PackedDataset, use a DataLoader.",
            )
        samplers = [options.pop(name, None) for name in ("sampler", "batch_sampler")]
        if options.get("in_order") is False or "shuffle" in options or samplers != [None, None]:
            raise _order_error()
        if options.get("dataset") is reader:
            # Lightning's predict is rebuilding a loader from its attributes, without those that have torch's defaults.
            del options["dataset"]
            num_workers = num_workers if "prefetch_factor" in options else 0
            options = {"pin_memory": False, "persistent_workers": False, **options}
        options = {"pin_memory": torch.cuda.is_available(), "persistent_workers": num_workers > 0, **options}
        dataset: Any = reader
        super().__init__(
            dataset, batch_size, num_workers=num_workers, drop_last=drop_last, collate_fn=collate_fn, **options
        )
        # Lightning announces an epoch to the sampler alone.
        self.sampler.set_epoch = partial(_announce_epoch, reader)  # type: ignore[attr-defined]
        vars(self)["reader"] = reader  # Lightning looks for the arguments here.
        self.numa = numa
        self._owner = object()  # Marks this loader's passes without keeping the loader alive.
        self._current: _Pass | None = None
        self._last_stats: EpochStats | None = None
        self._idle_workers: Workers | None = None

    @property
    def reader(self) -> ShardReader:
        """The reader that the loader was made with."""
        reader: ShardReader = vars(self)["reader"]
        return reader

    @property
    def dataset(self) -> Any:
        """The reader, under torch's name for it."""
        refuse_skipping_by_accelerate()
        return vars(self)["dataset"]

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        vars(self)["dataset"] = dataset

    @property
    def epoch(self) -> int:
        """The epoch that a new pass reads."""
        return self.reader.epoch

    @property
    def stats(self) -> EpochStats | None:
        """The figures of the pass under way, or else of the last one. It is None before the first pass."""
        return self._current.meter.stats() if self._current else self._last_stats

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of `epoch`, which counts from 0. With the current epoch, the position stays."""
        self.reader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position as small JSON. It counts the batches handed out, not those that workers have ready."""
        return self.reader.state_of(self._owner)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass start at `state`, which `state_dict` returned on any number of ranks."""
        self.reader.load_state_dict(state)

    def __len__(self) -> int:
        """Counts this rank's batches in a whole epoch."""
        return self.cursor().steps_in_epoch

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if not getattr(self, "in_order", True):
            raise _order_error()
        cursor = self.cursor(aside=lightning_is_validating())
        if lightning_is_predicting():
            _refuse_partial_prediction(cursor)
        kind = _PrefetchedIterator if timm_is_prefetching() else _BatchIterator
        batches = kind(self, cursor, self._worker_settings())
        batches.begin()
        return batches

    def cursor(self, *, aside: bool = False) -> Cursor:
        """Returns a pass that has not begun. This is for `ShardTrainer`, and is no part of the public interface."""
        if not isinstance(self.num_workers, int) or self.num_workers < 0:
            raise UsageError(f"num_workers is {self.num_workers!r}.", "Use a whole number of 0 or more.")
        return self.reader.cursor(
            workers=max(1, self.num_workers),
            batch=self.batch_size or 1,
            drop_last=self.drop_last,
            owner=self._owner,
            aside=aside,
        )

    def _worker_settings(self) -> WorkerSettings:
        names = _OPTIONS + _OPTIONS_OF_PROCESSES if self.num_workers else _OPTIONS
        return WorkerSettings(
            workers=self.num_workers,
            transform=self.reader.transform,
            collate_fn=self.collate_fn,
            binding=_binding(self.num_workers) if self.numa and self.num_workers else None,
            options={name: getattr(self, name) for name in names},
        )


class _BatchIterator(Iterator[Any]):
    """Hands out the batches of one pass. It owns its cursor and its workers, so no other pass can disturb it.

    A batch whose transform or `collate_fn` fails counts as a step. After any other error, the step is tried again.
    """

    def __init__(self, loader: ShardLoader, cursor: Cursor, settings: WorkerSettings) -> None:
        self._loader, self._cursor, self._settings = loader, cursor, settings
        self._workers: Workers | None = None
        self._deliveries: Iterator[Delivery] | None = None

    def begin(self) -> None:
        loader, cursor = self._loader, self._cursor
        # This process holds the lock, since persistent workers never learn that a pass was dropped.
        self._unlock = hold(*cursor.route(steps=0).feed.datasets, holder=self)
        cursor.begin()
        meter = Meter(
            epoch=cursor.start.epoch,
            sample_bytes=cursor.sample_bytes,
            dropped=cursor.division.dropped,
            repeated=cursor.division.repeated,
            before=loader._last_stats,
            skips=cursor.route(steps=0).feed.new_skip_count(),
        )
        self._pass, self._interrupted = _Pass(cursor, meter), loader._current
        loader._current = self._pass
        try:
            self._deliveries = self._start_workers()
        except BaseException:
            self.close()
            raise

    def __next__(self) -> Any:
        delivery = self._next_delivery()
        self._count_step()
        return self._batch_of(delivery)

    def _next_delivery(self) -> Delivery:
        if self._cursor.is_open and self._cursor.is_left_behind:
            renewed = self._cursor.renewed()
            self.close()
            self._cursor = renewed
            self.begin()
        cursor = self._cursor
        if cursor.is_open and not cursor.steps_in_pass:
            self._finish()
        if not cursor.is_open:
            raise StopIteration
        if not cursor.steps:
            refuse_early_end_by_lightning(steps_left=cursor.steps_in_pass, steps_in_epoch=cursor.steps_in_epoch)
        asked = time.perf_counter()
        delivery = self._receive()
        self._pass.meter.record(
            delivery.samples,
            time.perf_counter() - asked,
            delivery.worker,
            delivery.memory,
            delivery.work,
            len(delivery.skipped),
        )
        return delivery

    def _count_step(self) -> None:
        cursor = self._cursor
        cursor.advance()
        if self._loader._current is not self._pass:
            self._interrupted, self._loader._current = self._loader._current, self._pass
        # The pass ends before its last batch is handed out, since trainers that know the length never ask again.
        if cursor.steps == cursor.steps_in_pass:
            self._finish()

    def _batch_of(self, delivery: Delivery) -> Any:
        self._pass.meter.skips.add(delivery.skipped)
        if isinstance(delivery.batch, Failure):
            raise delivery.batch.take_error()
        return delivery.batch

    def close(self) -> None:
        """Breaks the pass off."""
        if not self._cursor.is_open:
            return
        self._cursor.close()
        self._unlock()
        loader, interrupted = self._loader, self._interrupted
        if loader._current is self._pass and interrupted and interrupted.cursor.is_followed:
            loader._current = interrupted
        self._release_workers(keep=loader._current is self._pass)

    def __del__(self) -> None:
        self.close()

    def _start_workers(self) -> Iterator[Delivery]:
        cursor = self._cursor
        route = cursor.route(cursor.steps)
        self._workers, self._loader._idle_workers = self._loader._idle_workers, None
        if self._workers is None or self._workers.settings != self._settings:
            self._workers = Workers(route.feed, self._settings)
        try:
            return self._workers.deliver(route, cursor.steps_in_pass - cursor.steps)
        except BaseException:
            self._workers = None
            raise

    def _receive(self) -> Delivery:
        try:
            if self._deliveries is None:
                self._deliveries = self._start_workers()
            return next(self._deliveries)
        except BaseException as error:
            # The frames of torch's iterator would keep its processes alive until the next garbage collection.
            traceback.clear_frames(error.__traceback__)
            # Nobody knows how far these workers got, so the next call starts new ones at the cursor.
            self._release_workers(keep=False)
            raise

    def _finish(self) -> None:
        self._cursor.finish(next_epoch=True)
        self._unlock()
        self._loader._last_stats, self._loader._current = self._pass.meter.stats(), None
        log.info("%s", self._loader._last_stats)
        self._release_workers(keep=True)

    def _release_workers(self, keep: bool) -> None:
        """Leaves persistent workers to the next pass if `keep` is set. Others end when nothing refers to them."""
        if keep and self._workers and self._settings.options.get("persistent_workers"):
            self._loader._idle_workers = self._workers
        self._workers = self._deliveries = None


class _PrefetchedIterator(_BatchIterator):
    """Serves a prefetcher that holds one batch back. A step counts at the next call, when training gets its batch."""

    _is_batch_held = False

    def __next__(self) -> Any:
        if self._is_batch_held and self._cursor.steps + 1 == self._cursor.steps_in_pass:
            self._count_step()
            raise StopIteration
        batch = self._batch_of(self._next_delivery())
        if self._is_batch_held:
            self._count_step()
        self._is_batch_held = True
        return batch


def _announce_epoch(reader: ShardReader, epoch: int) -> None:
    if fabric_is_counting():
        reader.cursor().announce_pass(count=epoch)
    elif lightning_is_fitting():
        reader.cursor().announce_epoch(epoch)
    else:
        reader.set_epoch(epoch)


def _refuse_partial_prediction(cursor: Cursor) -> None:
    if cursor.division.dropped or any(leg.steps for leg in cursor.start.legs):
        raise UsageError(
            "Some samples would get no prediction.",
            'Predict from a new ShardReader with remainder="keep", and leave out drop_last.',
        )


def _order_error() -> UsageError:
    return UsageError("The reader decides the order.", "Give shuffle and seed to ShardReader, and leave the rest out.")


def _binding(workers: int) -> Binding | None:
    if not (torch.cuda.is_available() and hasattr(os, "sched_getaffinity")):
        return None
    if local_rank() > 0 and torch.cuda.current_device() == 0 and torch.cuda.device_count() > 1:
        return None  # The program has not called set_device, so this rank's GPU is not known.
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    if not hasattr(gpu, "pci_bus_id"):  # Older versions of torch do not say.
        return None
    address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    return choose_binding(address, os.sched_getaffinity(0), workers=workers)
