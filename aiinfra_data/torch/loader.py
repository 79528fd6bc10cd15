"""`ShardLoader`: a DataLoader with exact steps and a state."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank
from aiinfra_data.host.numa import Binding, bind, choose_binding
from aiinfra_data.reading.epochs import Epochs
from aiinfra_data.reading.frameworks import current_worker
from aiinfra_data.reading.mailbox import Mailbox
from aiinfra_data.reading.order.state import Pass, Position
from aiinfra_data.reading.reader import ShardReader
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.torch.collation import collate
from aiinfra_data.torch.stats import EpochStats, Meter, own_memory

log = logging.getLogger("aiinfra_data")
_MEMORY_EVERY = 16  # Batches between two looks at a worker's memory.


class ShardLoader(DataLoader[Any]):
    """Gives each worker whole batches, so `len()` is exact. A finished pass moves on to the next epoch.

    `num_workers` must be the same on all ranks. Other options, such as `prefetch_factor`, go to torch's DataLoader.
    """

    _is_accelerate_prepared = True  # Makes Accelerate's prepare() hand it back instead of sharding it again.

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
        if options.get("in_order") is False or {"shuffle", "sampler", "batch_sampler"} & options.keys():
            raise UsageError(
                "The reader decides the order.", "Give shuffle and seed to ShardReader, and leave the rest out."
            )
        options = {"pin_memory": torch.cuda.is_available(), "persistent_workers": num_workers > 0, **options}
        self.reader, self._numa = reader, numa
        self._batches = _Batches(reader._epochs, collate_fn)
        self._meter: Meter | None = None
        self._last_stats: EpochStats | None = None
        self._loader = DataLoader(self._batches, None, num_workers=num_workers, collate_fn=_unchanged, **options)
        with warnings.catch_warnings(action="ignore"):  # The loader above has given them.
            shown: Any = reader
            super().__init__(
                shown, batch_size, num_workers=num_workers, drop_last=drop_last, collate_fn=collate_fn, **options
            )
        # Lightning announces an epoch to the sampler alone.
        self.sampler.set_epoch = reader.set_epoch  # type: ignore[attr-defined]

    @property
    def epoch(self) -> int:
        return self.reader.epoch

    @property
    def stats(self) -> EpochStats | None:
        """Of the pass under way, else of the last one."""
        return self._meter.stats() if self._meter else self._last_stats

    def set_epoch(self, epoch: int) -> None:
        self.reader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Counts the batches handed out, not those that workers have ready."""
        return self.reader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reader.load_state_dict(state)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        rank, epochs = self.reader._rank(), self.reader._epochs
        return epochs.divide(Position(self.epoch).under(epochs.layout(rank, *self._shape))).steps(rank.number)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        rank, epochs = self.reader._rank(), self.reader._epochs
        current = self.reader._begin(rank, *self._shape)
        division = epochs.divide(current.start)
        self._batches.transform = self.reader.transform
        self._batches.binding = _binding() if self._numa and self.num_workers else None
        self._batches.mailbox.post([rank, current.start.to_json()])
        steps = max(0, division.steps(rank.number) - current.start.stages[-1].steps)
        self._meter = Meter(self.epoch, epochs.sample_bytes, division.dropped, division.repeated, self._last_stats)
        return self._deliver(iter(self._loader), current, steps, self._meter)

    @property
    def _shape(self) -> tuple[int, int, bool]:
        return max(1, self.num_workers), self.batch_size or 1, self.drop_last

    def _deliver(self, deliveries: Iterator["_Delivery"], current: Pass, steps: int, meter: Meter) -> Iterator[Any]:
        if not steps:
            self._finish(current, meter)
        for _ in range(steps):
            if self._meter is not meter and self.persistent_workers:
                raise UsageError("A newer iteration over this loader has taken over its workers.", "Use one at a time.")
            asked = time.perf_counter()
            delivery = next(deliveries)
            meter.record(delivery.samples, time.perf_counter() - asked, delivery.worker, delivery.memory)
            current.steps += 1
            # Before the last batch is handed out, since trainers that know the length never ask again.
            if current.steps == steps:
                self._finish(current, meter)
            yield delivery.batch

    def _finish(self, current: Pass, meter: Meter) -> None:
        self._last_stats, self._meter = meter.stats(), None
        log.info("%s", self._last_stats)
        if current is self.reader._pass:
            self.set_epoch(self.epoch + 1)


class _Delivery(NamedTuple):
    batch: Any
    samples: int
    worker: int
    memory: int


class _Batches(IterableDataset[_Delivery]):
    """What the workers run."""

    def __init__(self, epochs: Epochs, collate_fn: Callable[[list[Any]], Any]) -> None:
        self._epochs, self._collate = epochs, collate_fn
        self.mailbox = Mailbox()
        self.transform: Transform | None = None
        self.binding: Binding | None = None

    def __iter__(self) -> Iterator[_Delivery]:
        rank, position = self.mailbox.peek()
        worker = current_worker()
        if worker and self.binding:
            bind(self.binding)
        return self._read(Position.from_json(position), Rank(*rank), worker.number if worker else 0)

    def _read(self, position: Position, rank: Rank, worker: int) -> Iterator[_Delivery]:
        size = position.stages[-1].layout.batch
        with closing(self._epochs.read_transformed(position, rank, worker, self.transform)) as groups:
            batches = (group[first : first + size] for group in groups for first in range(0, len(group), size))
            for number, samples in enumerate(batches):
                if number % _MEMORY_EVERY == 0:
                    memory = own_memory()
                yield _Delivery(self._collate(samples), len(samples), worker, memory)


def _unchanged(delivery: Any) -> Any:
    return delivery


def _binding() -> Binding | None:
    if not (torch.cuda.is_available() and hasattr(os, "sched_getaffinity")):
        return None
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    if not hasattr(gpu, "pci_bus_id"):  # Older versions of torch do not say.
        return None
    address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    return choose_binding(address, os.sched_getaffinity(0))
