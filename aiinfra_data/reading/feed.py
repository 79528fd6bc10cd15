"""Carries out the order: it turns a dataset, a reader's settings and a position into one worker's samples."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np

from aiinfra_data.base.hashing import Ints, Purpose, order_hash
from aiinfra_data.dataset.fields import Field, Sample
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank
from aiinfra_data.host.machine import available_memory, usable_cpus
from aiinfra_data.host.threads import ThreadPool
from aiinfra_data.reading.fetch.budget import INDEXES_KEPT, Buffers, plan_buffers, plan_room
from aiinfra_data.reading.fetch.cache import CacheSettings
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.reading.fetch.prefetch import Prefetcher, joined
from aiinfra_data.reading.fetch.table import Lookup
from aiinfra_data.reading.order.position import Identity, Position
from aiinfra_data.reading.order.v1 import Arrangement, Division, Epoch, Remainder, divide
from aiinfra_data.reading.rows import RowMap

log = logging.getLogger("aiinfra_data")
_MOST_THREADS, _MOST_LOCAL_THREADS = 16, 4
_COSTLY_IMBALANCE = 0.05

SeededSamples = Generator[tuple[int, Sample], None, None]
"""Yields each sample after the seed of its transform."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Feed:
    """Holds a dataset and the settings that it is read with. It never changes, and knows no progress."""

    dataset: StoredDataset
    fields: tuple[Field, ...]
    shuffle: bool
    seed: int
    remainder: Remainder
    whole_shards: bool
    balance: str | None
    window: int
    prefetch: int
    cache: CacheSettings | None

    def __post_init__(self) -> None:
        if self.remainder not in get_args(Remainder):
            raise UsageError(f"remainder is {self.remainder!r}.", "Use 'drop', 'repeat' or 'keep'.")
        if self.whole_shards and self.dataset.part != WHOLE:
            raise UsageError(f"{self.dataset.url} is a part, which ends inside a shard.", "Leave whole_shards off.")
        measures = ["bytes", *(field.name for field in self.dataset.manifest.fields if field.is_number)]
        if self.balance not in (None, *measures):
            raise UsageError(
                f"There is nothing called {self.balance!r} to balance by.", f"Use one of: {', '.join(measures)}."
            )

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.dataset.fingerprint, self.seed, self.shuffle, self.dataset.part.total)

    @cached_property
    def rows(self) -> RowMap:
        return RowMap(self.dataset)

    @cached_property
    def _shard_bytes(self) -> Ints:
        return np.array([shard.bytes for shard in self.dataset.manifest.shards], np.int64)

    @property
    def sample_bytes(self) -> float:
        return float(self._shard_bytes.sum() / self.rows.size)

    def arrangement(self, rank: Rank, workers: int = 1, batch: int = 1, drop_last: bool = False) -> Arrangement:
        window = max(1, self._samples_within(self.window) // workers // batch)
        return Arrangement(
            world=rank.world,
            workers=workers,
            batch=batch,
            window=window,
            balance=self.balance,
            remainder=self.remainder,
            whole_shards=self.whole_shards,
            drop_last=drop_last,
        )

    def divide(self, position: Position, lookup: Lookup | None = None) -> Division:
        """Divides the epoch under the position's last arrangement, or raises the same error on every rank."""
        *earlier, (arrangement, _) = position.legs
        shards, samples, world = len(self.rows.counts), self.rows.size, arrangement.world
        if arrangement.whole_shards and shards < world and not earlier:
            raise UsageError(
                f"whole_shards=True needs a shard for each of the {world} ranks, and {self.dataset.url} has {shards}.",
                "Leave whole_shards off, or pack with a smaller --shard.",
            )
        firsts, counts = self.dataset.part.pieces(self.rows.first_ids)
        epoch = Epoch(
            firsts=firsts[counts > 0],
            counts=counts[counts > 0],
            seed=self.seed,
            number=position.epoch,
            shuffle=self.shuffle,
            costs=partial(lookup.costs, self.dataset.manifest.fields) if lookup else partial(self._costs, position),
            unevenness=self.dataset.part.unevenness(self.rows.first_ids),
        )
        division = divide(epoch, earlier, arrangement)
        if not earlier and not division.counts.any():
            raise UsageError(
                f"{self.dataset.url} has {samples:,} samples: too few to give {world * self.dataset.part.total} ranks "
                f"{'a full batch' if arrangement.drop_last else 'one'} each.",
                "Use fewer ranks or a smaller batch, or remainder='repeat'.",
            )
        return division

    def warn_about(self, position: Position, division: Division) -> None:
        if self.whole_shards and len(position.legs) > 1:
            log.warning("The layout changed in mid-epoch, so ranks may share shards until the epoch ends.")
        elif self.whole_shards and division.dropped + division.repeated > _COSTLY_IMBALANCE * division.line.size:
            log.warning(
                f"With whole_shards=True, equal steps on {division.arrangement.world} ranks drop {division.dropped:,} "
                f"and repeat {division.repeated:,} of {division.line.size:,} samples an epoch. "
                "Leave it off, or pack with a smaller --shard."
            )

    def shard_names(self, position: Position, rank: Rank) -> list[str]:
        numbers = self.rows.shards_of(self.divide(position).landmark_ids(rank.number))
        return [self.dataset.manifest.shards[number].name for number in dict.fromkeys(numbers.tolist())]

    def read(self, position: Position, rank: Rank, worker: int, skip: int = 0) -> SeededSamples:
        """Yields a worker's samples, without the first `skip`. Worker 0 gives the next step."""
        arrangement, steps = position.legs[-1]
        buffers = self._buffers(position)
        with self._open(position) as (fetcher, pool):
            division = self.divide(position, Lookup(fetcher, self.rows, pool, buffers))
            number = (worker + steps) % arrangement.workers
            lane = division.lane(rank.number, number)
            # One load is read while another is handed out, so each may take half of what is to be read ahead.
            half_of_prefetch = self._samples_within(self.prefetch) // arrangement.workers // 2
            at_once = max(lane.window_size, min(lane.size, half_of_prefetch))
            room = plan_room(
                self.dataset.manifest.shards,
                self.fields,
                buffers,
                memory=self._memory(position),
                window_samples=at_once,
                batch=arrangement.batch,
                has_cache=self.cache is not None,
            )
            windows = lane.windows(int(division.delivered(steps)[rank.number, number]) + skip)
            prefetcher = Prefetcher(fetcher, self.fields, self.rows, pool, buffers, room)
            yield from prefetcher.samples(
                joined(windows, at_once // lane.window_size), partial(self._seeds, position.epoch)
            )

    def _seeds(self, epoch: int, ids: Ints) -> list[int]:
        seeds: list[int] = order_hash(ids, Purpose.TRANSFORM, self.seed, epoch).tolist()
        return seeds

    def _memory(self, position: Position) -> int:
        """Returns one worker's share of the memory."""
        return (self.window + self.prefetch) // position.legs[-1].arrangement.workers

    def _buffers(self, position: Position) -> Buffers:
        # Threads hide a network's latency. On a local disk, more of them than CPUs only contend for the GIL.
        local = self.dataset.store.is_local
        most_threads = max(2, min(_MOST_LOCAL_THREADS, usable_cpus())) if local else _MOST_THREADS
        return plan_buffers(self._memory(position), most_threads)

    @contextmanager
    def _open(self, position: Position) -> Iterator[tuple[Fetcher, ThreadPool]]:
        buffers = self._buffers(position)
        # Reading past the page cache saves a copy, so the cache is filled only once there is a second epoch.
        own_bytes = int(self._shard_bytes.sum()) // self.dataset.part.total
        again = position.epoch > 0 and own_bytes < available_memory() // 2
        with self.cache.open(self.dataset, step=buffers.read) if self.cache else nullcontext() as cache:
            fetcher = Fetcher(
                self.dataset, self.fields, INDEXES_KEPT, again=again, cache=cache, index_step=buffers.index_slice
            )
            with closing(fetcher), closing(ThreadPool(buffers.threads)) as pool:
                yield fetcher, pool

    def _samples_within(self, size: int) -> int:
        """Counts the samples that fit in this many bytes, even where they are largest."""
        counts = self.rows.counts
        heaviest = np.argsort(-self._shard_bytes / counts, kind="stable")
        filled = np.cumsum(self._shard_bytes[heaviest])
        whole = int(np.searchsorted(filled, size, side="right"))
        samples = int(counts[heaviest[:whole]].sum())
        if whole < len(heaviest):
            room, shard = size - int(filled[whole - 1] if whole else 0), heaviest[whole]
            return samples + room * int(counts[shard]) // int(self._shard_bytes[shard])
        return size * samples // int(filled[-1])

    def _costs(self, position: Position, measure: str, ids: Ints) -> Any:
        """Looks up costs outside a pass, for a question about a resumed epoch."""
        with self._open(position) as (fetcher, pool):
            lookup = Lookup(fetcher, self.rows, pool, self._buffers(position))
            return lookup.costs(self.dataset.manifest.fields, measure, ids)
