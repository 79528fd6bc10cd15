"""Carries out the order: it turns a dataset, a reader's settings and a position into one worker's samples."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

import numpy as np

from aiinfra_data.base.hashing import Ints, Purpose, order_hash
from aiinfra_data.base.sizes import KB
from aiinfra_data.dataset.fields import Field, Sample
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank
from aiinfra_data.host.machine import available_memory, usable_cpus
from aiinfra_data.reading.fetch.cache import Cache, CacheSettings
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, Fetcher
from aiinfra_data.reading.fetch.prefetch import Pace, prefetch
from aiinfra_data.reading.order.position import Identity, Position
from aiinfra_data.reading.order.v1 import STRANDS, Arrangement, Division, Epoch, Remainder, divide
from aiinfra_data.reading.rows import RowMap

log = logging.getLogger("aiinfra_data")
_MOST_THREADS, _MOST_LOCAL_THREADS = 16, 4
_COSTLY_IMBALANCE = 0.05
_SINGLES_AT_A_TIME = 256


class Group(NamedTuple):
    """Holds samples that are handed out together, and what their random numbers are drawn from."""

    ids: Ints
    samples: list[Sample]
    seed: int
    epoch: int

    def seeds(self) -> list[int]:
        """Returns the seed of each sample's transform."""
        seeds: list[int] = order_hash(self.ids, Purpose.TRANSFORM, self.seed, self.epoch).tolist()
        return seeds

    def split(self, size: int) -> Iterator["Group"]:
        for first in range(0, len(self.samples), size):
            yield Group(self.ids[first : first + size], self.samples[first : first + size], self.seed, self.epoch)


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

    def divide(self, position: Position, fetcher: Fetcher | None = None) -> Division:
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
            costs=partial(self._costs, fetcher or self._fetcher(position)),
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

    def read(self, position: Position, rank: Rank, worker: int, skip: int = 0) -> Generator[Group, None, None]:
        """Yields a worker's batches, or larger groups if the batch is 1. Worker 0 gives the next step."""
        with (
            self.cache.open(self.dataset) if self.cache else nullcontext() as cache,
            closing(self._read(self._fetcher(position, cache), position, rank, worker, skip)) as groups,
        ):
            for ids, samples in groups:
                yield Group(ids, samples, self.seed, position.epoch)

    def _read(
        self, fetcher: Fetcher, position: Position, rank: Rank, worker: int, skip: int
    ) -> Generator[tuple[Ints, list[Sample]], None, None]:
        arrangement, steps = position.legs[-1]
        division = self.divide(position, fetcher)
        number = (worker + steps) % arrangement.workers
        lane = division.lane(rank.number, number)
        windows = lane.windows(int(division.delivered(steps)[rank.number, number]) + skip)

        budget = self.prefetch // arrangement.workers
        # Threads hide a network's latency. On a local disk, more of them than CPUs only contend for the GIL.
        local = self.dataset.store.is_local
        most_threads = max(2, min(_MOST_LOCAL_THREADS, usable_cpus())) if local else _MOST_THREADS
        fetcher.largest_range = min(LARGEST_RANGE, max(256 * KB, budget // 4))
        pace = Pace(
            threads=max(1, min(most_threads, budget // fetcher.largest_range)),
            piece=max(1, int(0.95 * fetcher.largest_range / self.sample_bytes)),
            held=lane.window_size + max(1, self._samples_within(self.prefetch) // arrangement.workers),
            group=arrangement.batch if arrangement.batch > 1 else min(_SINGLES_AT_A_TIME, 1 + lane.window_size // 16),
        )
        return prefetch(windows, fetcher, self.rows, pace)

    def _fetcher(self, position: Position, cache: Cache | None = None) -> Fetcher:
        # Reading past the page cache saves a copy, so the cache is filled only once there is a second epoch.
        own_bytes = int(self._shard_bytes.sum()) // self.dataset.part.total
        again = position.epoch > 0 and own_bytes < available_memory() // 2
        return Fetcher(self.dataset, self.fields, indexes=4 * STRANDS, again=again, cache=cache)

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

    def _costs(self, fetcher: Fetcher, measure: str, ids: Ints) -> Any:
        shards, costs = self.rows.shards_of(ids), np.zeros(len(ids))
        for shard in np.unique(shards).tolist():
            index = fetcher.index(shard)
            column = index.payload() if measure == "bytes" else index.numbers[measure].filled(0)
            in_shard = shards == shard
            costs[in_shard] = column[self.rows.rows_of(shard, ids[in_shard])]
        return np.nan_to_num(costs)
