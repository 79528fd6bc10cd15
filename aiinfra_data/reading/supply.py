"""Reads the samples of one view in a given order, within a given memory."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints, Purpose, order_hash
from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.fields import PADDING, Sample
from aiinfra_data.host.machine import available_memory, usable_cpus
from aiinfra_data.host.threads import ThreadPool
from aiinfra_data.reading.fetch.budget import INDEXES_KEPT, Buffers, plan_buffers, plan_room
from aiinfra_data.reading.fetch.cache import CacheSettings
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.reading.fetch.prefetch import Prefetcher
from aiinfra_data.reading.fetch.table import Lookup
from aiinfra_data.reading.order.draws import Draws, Expectations
from aiinfra_data.reading.order.v1 import Costs, Epoch, without_marks
from aiinfra_data.reading.view import View

_MOST_THREADS, _MOST_LOCAL_THREADS = 16, 4
_MEMORY_FOR_ONE = 8 * MB
_AT_ONCE = 4096  # This many seeds are Python numbers at a time.

SeededSamples = Generator[tuple[int, Sample], None, None]
"""Yields each sample after the seed of its transform."""
Windows = Iterator[tuple[int, Ints]]
"""Yields an epoch, and the next ids of its order."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Supply:
    """Knows what the ids of a view's order stand for. With weights they are draws, and otherwise the samples' own."""

    view: View
    seed: int
    shuffle: bool
    cache: CacheSettings | None
    marks_padding: bool
    marks_damage: bool
    """Says whether a damaged sample is handed out with a mark. Otherwise it is an error."""

    @cached_property
    def shard_bytes(self) -> Ints:
        return np.array([shard.bytes for shard in self.view.dataset.manifest.shards], np.int64)

    @cached_property
    def sample_bytes(self) -> float:
        rows = self.view.rows
        return float((self.shard_bytes * (rows.counts / self._shard_samples)).sum() / rows.size)

    def epoch(self, number: int, costs: Costs) -> Epoch:
        part, first_ids, draws = self.view.dataset.part, self.view.rows.first_ids, self._draws(number)
        firsts, counts = (draws.firsts, draws.counts) if draws else part.pieces(first_ids)
        return Epoch(
            firsts=firsts[counts > 0],
            counts=counts[counts > 0],
            seed=self.seed,
            number=number,
            shuffle=self.shuffle,
            costs=costs,
            unevenness=part.unevenness(first_ids),
        )

    def sample_ids(self, epoch: int, ids: Ints) -> Ints:
        ids, draws = without_marks(ids) if ids.size and ids.min() < 0 else ids, self._draws(epoch)
        return draws.samples(ids) if draws else ids

    def samples_within(self, size: int) -> int:
        """Counts the samples that fit in this many bytes, even where they are largest."""
        counts = self._shard_samples
        heaviest = np.argsort(-self.shard_bytes / counts, kind="stable")
        filled = np.cumsum(self.shard_bytes[heaviest])
        whole = int(np.searchsorted(filled, size, side="right"))
        samples = int(counts[heaviest[:whole]].sum())
        if whole < len(heaviest):
            room, shard = size - int(filled[whole - 1] if whole else 0), heaviest[whole]
            return samples + room * int(counts[shard]) // int(self.shard_bytes[shard])
        return size * samples // int(filled[-1])

    @contextmanager
    def open(self, memory: int, epoch: int) -> Iterator["OpenSupply"]:
        """Starts the threads of one worker, which has this much memory."""
        dataset = self.view.dataset
        # Threads hide a network's latency. On a local disk, more of them than CPUs only contend for the GIL.
        # But a view's ranges are short, and a disk needs several of those at once.
        fewest = 2 if self.view.digest is None else _MOST_LOCAL_THREADS
        most_threads = max(fewest, min(_MOST_LOCAL_THREADS, usable_cpus())) if dataset.store.is_local else _MOST_THREADS
        buffers = plan_buffers(memory, most_threads)
        # Reading past the page cache saves a copy, so the cache is filled only once there is a second epoch.
        own_bytes = int(self.shard_bytes.sum()) // dataset.part.total
        again = epoch > 0 and own_bytes < available_memory() // 2
        with self.cache.open(dataset, step=buffers.read) if self.cache else nullcontext() as cache:
            fetcher = Fetcher(
                dataset, self.view.fields, INDEXES_KEPT, again=again, cache=cache, index_step=buffers.index_slice
            )
            with closing(fetcher), closing(ThreadPool(buffers.threads)) as pool:
                yield OpenSupply(self, fetcher, pool, buffers, memory)

    def any_sample(self, seed: int) -> Sample:
        """Reads the sample that a seed picks among those of this node, as likely as its weight says."""
        firsts, counts = self.view.dataset.part.pieces(self.view.rows.first_ids)
        ids = np.array([int(firsts[0]) + seed % int(counts.sum())])
        with self.open(_MEMORY_FOR_ONE, epoch=0) as supply:
            ((_, sample),) = supply.read(iter([(0, ids)]), at_once=1, batch=1)
        return sample

    @cached_property
    def _shard_samples(self) -> Ints:
        return np.diff(self.view.dataset.first_ids)

    @cached_property
    def _expectations(self) -> Expectations | None:
        return None if self.view.weights is None else Expectations(self.view.weights, self.view.rows.first_ids)

    @cached_property
    def _latest_draws(self) -> dict[int, Draws]:
        return {}

    def _draws(self, epoch: int) -> Draws | None:
        if self._expectations is None:
            return None
        draws = self._latest_draws.get(epoch) or Draws(self._expectations, self.seed, epoch)
        self._latest_draws.clear()
        self._latest_draws[epoch] = draws
        return draws

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, eq=False)
class OpenSupply:
    supply: Supply
    fetcher: Fetcher
    pool: ThreadPool
    buffers: Buffers
    memory: int

    def costs(self, epoch: int, measure: str, ids: Ints) -> Any:
        view = self.supply.view
        lookup = Lookup(self.fetcher, view.rows, self.pool, self.buffers)
        return lookup.costs(view.dataset.manifest.fields, measure, self.supply.sample_ids(epoch, ids))

    def read(self, windows: Windows, *, at_once: int, batch: int) -> SeededSamples:
        """Yields the samples of the windows. Small windows are fetched together, up to `at_once` samples."""
        supply, view = self.supply, self.supply.view
        room = plan_room(
            view.dataset.manifest.shards,
            view.fields,
            self.buffers,
            memory=self.memory,
            window_samples=at_once,
            batch=batch,
            has_cache=supply.cache is not None,
        )
        prefetcher = Prefetcher(
            self.fetcher, view.fields, view.rows, self.pool, self.buffers, room, marks_damage=supply.marks_damage
        )
        fetched: deque[tuple[int, Ints]] = deque()
        samples = prefetcher.samples(self._loads(windows, at_once, fetched))
        with closing(samples):
            # Asking for a sample makes the prefetcher fetch its window, whose ids then say how many more belong to it.
            for first in samples:
                epoch, ids = fetched.popleft()
                own = chain(iter([first]), samples)
                del first
                for done in range(0, len(ids), _AT_ONCE):
                    yield from self._seeded(epoch, ids[done : done + _AT_ONCE], own)

    def _loads(self, windows: Windows, at_once: int, fetched: deque[tuple[int, Ints]]) -> Iterator[Ints]:
        """Yields the sample ids of one or more windows at a time, and notes each window in `fetched`."""
        load: list[Ints] = []
        size, is_first = 0, True
        for epoch, ids in windows:
            fetched.append((epoch, ids))
            load.append(self.supply.sample_ids(epoch, ids))
            size += len(ids)
            # The first window stays alone, so that it comes soon.
            if is_first or size + len(ids) > at_once:
                yield np.concatenate(load) if len(load) > 1 else load[0]
                load, size, is_first = [], 0, False
        if load:
            yield np.concatenate(load)

    def _seeded(self, epoch: int, ids: Ints, samples: Iterator[Sample]) -> Iterator[tuple[int, Sample]]:
        seeds = order_hash(ids, Purpose.TRANSFORM, self.supply.seed, epoch).tolist()
        # Unlike `zip`, `map` lets go of one sample before it asks for the next, which matters for large ones.
        if self.supply.marks_padding:
            samples = map(lambda mark, sample: sample | {PADDING: mark}, (ids < 0).tolist(), samples)
        return map(lambda seed, sample: (seed, sample), seeds, samples)
