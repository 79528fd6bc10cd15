"""Carries out the order: a dataset and a reader's settings in, one worker's samples out."""

import logging
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_args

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
from aiinfra_data.reading.order.state import Position
from aiinfra_data.reading.order.v1 import STRANDS, Division, Epoch, RankLayout, Remainder, divide
from aiinfra_data.reading.seeding import Transform, transform_seeded

log = logging.getLogger("aiinfra_data")
_MOST_THREADS, _MOST_LOCAL_THREADS = 16, 4
_COSTLY_IMBALANCE = 0.05
_SINGLES_AT_A_TIME = 256


@dataclass(frozen=True, eq=False)
class Epochs:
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
    def _shard_bytes(self) -> Ints:
        return np.array([shard.bytes for shard in self.dataset.manifest.shards], np.int64)

    @property
    def sample_bytes(self) -> float:
        return float(self._shard_bytes.sum() / self.dataset.first_ids[-1])

    def layout(self, rank: Rank, workers: int = 1, batch: int = 1, drop_last: bool = False) -> RankLayout:
        window = max(1, self._samples_within(self.window) // workers // batch)
        return RankLayout(
            rank.world, workers, batch, window, self.balance, self.remainder, self.whole_shards, drop_last
        )

    def divide(self, position: Position, fetcher: Fetcher | None = None) -> Division:
        """The division under the position's last layout. Raises the same error on every rank if there can be none."""
        *earlier, (layout, _) = position.stages
        shards, samples, world = len(self.dataset.first_ids) - 1, int(self.dataset.first_ids[-1]), layout.world
        if layout.whole_shards and shards < world and not earlier:
            raise UsageError(
                f"whole_shards=True needs a shard for each of the {world} ranks, and {self.dataset.url} has {shards}.",
                "Leave whole_shards off, or pack with a smaller --shard.",
            )
        costs = partial(self._costs, fetcher or self._fetcher(position))
        firsts, counts = self.dataset.part.pieces(self.dataset.first_ids)
        unevenness = self.dataset.part.unevenness(self.dataset.first_ids)
        epoch = Epoch(
            firsts[counts > 0], counts[counts > 0], self.seed, position.epoch, self.shuffle, costs, unevenness
        )
        division = divide(epoch, earlier, layout)
        if not earlier and not division.counts.any():
            raise UsageError(
                f"{self.dataset.url} has {samples:,} samples: too few to give {world * self.dataset.part.total} ranks "
                f"{'a full batch' if layout.drop_last else 'one'} each.",
                "Use fewer ranks or a smaller batch, or remainder='repeat'.",
            )
        return division

    def warn_about(self, position: Position, division: Division) -> None:
        if self.whole_shards and len(position.stages) > 1:
            log.warning("The layout changed in mid-epoch, so ranks may share shards until the epoch ends.")
        elif self.whole_shards and division.dropped + division.repeated > _COSTLY_IMBALANCE * division.line.size:
            log.warning(
                f"With whole_shards=True, equal steps on {division.layout.world} ranks drop {division.dropped:,} "
                f"and repeat {division.repeated:,} of {division.line.size:,} samples an epoch. "
                "Leave it off, or pack with a smaller --shard."
            )

    def shard_names(self, position: Position, rank: Rank) -> list[str]:
        numbers = (
            np.searchsorted(self.dataset.first_ids, self.divide(position).landmark_ids(rank.number), side="right") - 1
        )
        return [self.dataset.manifest.shards[number].name for number in dict.fromkeys(numbers.tolist())]

    def read(
        self, position: Position, rank: Rank, worker: int, skip: int = 0
    ) -> Generator[tuple[Ints, list[Sample]], None, None]:
        """A worker's batches, or groups of samples if the batch is 1. Worker 0 gives the next step."""
        with self.cache.open(self.dataset) if self.cache else nullcontext() as cache:
            yield from self._read(self._fetcher(position, cache), position, rank, worker, skip)

    def _read(
        self, fetcher: Fetcher, position: Position, rank: Rank, worker: int, skip: int
    ) -> Generator[tuple[Ints, list[Sample]], None, None]:
        layout, steps = position.stages[-1]
        division = self.divide(position, fetcher)
        number = (worker + steps) % layout.workers
        lane = division.lane(rank.number, number)
        windows = lane.windows(int(division.delivered(steps)[rank.number, number]) + skip)

        budget = self.prefetch // layout.workers
        # Threads hide a network's latency. On a local disk, more of them than CPUs only contend for the GIL.
        local = self.dataset.store.is_local
        most_threads = max(2, min(_MOST_LOCAL_THREADS, usable_cpus())) if local else _MOST_THREADS
        fetcher.largest_range = min(LARGEST_RANGE, max(256 * KB, budget // 4))
        pace = Pace(
            threads=max(1, min(most_threads, budget // fetcher.largest_range)),
            piece=max(1, int(0.95 * fetcher.largest_range / self.sample_bytes)),
            held=lane.window_size + max(1, self._samples_within(self.prefetch) // layout.workers),
            group=layout.batch if layout.batch > 1 else min(_SINGLES_AT_A_TIME, 1 + lane.window_size // 16),
        )
        return prefetch(windows, fetcher, self.dataset.first_ids, pace)

    def read_transformed(
        self, position: Position, rank: Rank, worker: int, transform: Transform | None, skip: int = 0
    ) -> Generator[list[Any], None, None]:
        with closing(self.read(position, rank, worker, skip)) as groups:
            for ids, samples in groups:
                if transform is None:
                    yield samples
                    continue
                seeds = order_hash(ids, Purpose.TRANSFORM, self.seed, position.epoch).tolist()
                # Decoded samples are large, so no more are made than were asked for.
                batch = position.stages[-1].layout.batch
                for first in range(0, len(samples), batch):
                    yield transform_seeded(transform, samples[first : first + batch], seeds[first : first + batch])

    def _fetcher(self, position: Position, cache: Cache | None = None) -> Fetcher:
        # Reading past the page cache saves a copy, so the cache is filled only once there is a second epoch.
        again = position.epoch > 0 and int(self._shard_bytes.sum()) // self.dataset.part.total < available_memory() // 2
        return Fetcher(self.dataset, self.fields, indexes=4 * STRANDS, again=again, cache=cache)

    def _samples_within(self, size: int) -> int:
        """How many samples fit in this many bytes, even where they are largest."""
        counts = np.diff(self.dataset.first_ids)
        heaviest = np.argsort(-self._shard_bytes / counts, kind="stable")
        filled = np.cumsum(self._shard_bytes[heaviest])
        whole = int(np.searchsorted(filled, size, side="right"))
        samples = int(counts[heaviest[:whole]].sum())
        if whole < len(heaviest):
            room, shard = size - int(filled[whole - 1] if whole else 0), heaviest[whole]
            return samples + room * int(counts[shard]) // int(self._shard_bytes[shard])
        return size * samples // int(filled[-1])

    def _costs(self, fetcher: Fetcher, measure: str, ids: Ints) -> Any:
        shards, costs = np.searchsorted(self.dataset.first_ids, ids, side="right") - 1, np.zeros(len(ids))
        for shard in np.unique(shards).tolist():
            index = fetcher.index(shard)
            column = index.payload() if measure == "bytes" else index.numbers[measure].filled(0)
            costs[shards == shard] = column[ids[shards == shard] - self.dataset.first_ids[shard]]
        return np.nan_to_num(costs)
