"""Carries out the order: it turns what is read, a reader's settings and a position into one worker's samples."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, get_args

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import LABEL, Sample
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank
from aiinfra_data.reading.fetch.cache import CacheSettings
from aiinfra_data.reading.order.position import Identity, Position
from aiinfra_data.reading.order.state import FINISHED, load_state
from aiinfra_data.reading.order.v1 import Allotment, Arrangement, Costs, Division, Leg, Remainder, divide
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.reading.skipping import SkipCount
from aiinfra_data.reading.supply import SeededSamples, Supply
from aiinfra_data.reading.view import View

log = logging.getLogger("aiinfra_data")
_COSTLY_IMBALANCE = 0.05
_FEWEST_BUCKETS = 64  # With fewer batches in a window, the lengths within each would differ much.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Holds the reader's arguments that are the same whatever it reads."""

    shuffle: bool
    seed: int
    remainder: Remainder
    whole_shards: bool
    balance: str | None
    bucket_by: str | None
    skip_bad: int
    window: int
    prefetch: int
    cache: CacheSettings | None

    def __post_init__(self) -> None:
        if self.remainder not in get_args(Remainder):
            raise UsageError(f"remainder is {self.remainder!r}.", "Use 'drop', 'repeat', 'pad' or 'keep'.")
        if self.balance is not None and self.bucket_by is not None:
            raise UsageError(
                "balance and bucket_by cannot both make the batches.",
                "Use bucket_by alone, which also gives the ranks like batches in each step.",
            )
        if isinstance(self.skip_bad, bool) or not isinstance(self.skip_bad, Integral) or self.skip_bad < 0:
            raise UsageError(f"skip_bad is {self.skip_bad!r}.", "Give the most samples to replace, such as 100.")

    def supply(self, view: View, seed: int) -> Supply:
        return Supply(
            view=view,
            seed=seed,
            shuffle=self.shuffle,
            cache=self.cache,
            marks_padding=self.remainder == "pad",
            marks_damage=self.skip_bad > 0,
        )

    def arrangement(self, rank: Rank, workers: int, batch: int, drop_last: bool, window: int) -> Arrangement:
        return Arrangement(
            world=rank.world,
            workers=workers,
            batch=batch,
            window=max(window, _FEWEST_BUCKETS if self.bucket_by else 1),
            balance=self.balance,
            remainder=self.remainder,
            whole_shards=self.whole_shards,
            drop_last=drop_last,
            bucket_by=self.bucket_by,
        )


class Feed(ABC):
    """Holds what is read, and the settings that it is read with. It never changes, and knows no progress."""

    settings: Settings
    supplies: list[Supply]
    name: str
    identity: Identity
    classes: list[str]
    fields: list[str]
    sample_bytes: float
    transform: Transform | None
    """This comes from the views themselves, and is called before the reader's."""

    @property
    def datasets(self) -> list[StoredDataset]:
        return [supply.view.dataset for supply in self.supplies]

    def new_skip_count(self) -> SkipCount:
        return SkipCount(self.settings.skip_bad)

    @abstractmethod
    def arrangement(self, rank: Rank, workers: int = 1, batch: int = 1, drop_last: bool = False) -> Arrangement: ...

    @abstractmethod
    def divide(self, position: Position) -> Allotment:
        """Divides the epoch under the position's last arrangement, or raises the same error on every rank."""

    @abstractmethod
    def read(self, position: Position, rank: Rank, worker: int, skip: int = 0) -> SeededSamples:
        """Yields a worker's samples, without the first `skip`. Worker 0 gives the next step."""

    @abstractmethod
    def stand_in(self, bad: Sample, seed: int) -> Sample:
        """Reads a sample that could take the place of a bad one."""

    @abstractmethod
    def shard_names(self, position: Position, rank: Rank) -> list[str]: ...

    def load_state(self, state: Mapping[str, Any]) -> Position:
        """Returns the position that a saved state stands for here."""
        position = load_state(state, self.identity, self.name)
        has_changed = state["fingerprint"] != self.identity.fingerprint
        return self.end_of(position.epoch) if has_changed and state.get(FINISHED) else position

    def end_of(self, epoch: int) -> Position:
        """Returns a position in this epoch after which no arrangement has anything left to read."""
        plain = self.arrangement(Rank(0, 1))._replace(
            balance=None, bucket_by=None, whole_shards=False, remainder="repeat"
        )
        return Position(epoch, (Leg(plain, self.divide(Position(epoch).under(plain)).steps(0)),))

    def warn_about(self, position: Position, division: Allotment) -> None:
        whole_shards = self.settings.whole_shards
        if whole_shards and len(position.legs) > 1 and division.size:
            log.warning("The layout changed in mid-epoch, so ranks may share shards until the epoch ends.")
        elif whole_shards and division.dropped + division.repeated > _COSTLY_IMBALANCE * division.size:
            log.warning(
                f"With whole_shards=True, equal steps on {division.arrangement.world} ranks drop {division.dropped:,} "
                f"and repeat {division.repeated:,} of {division.size:,} samples an epoch. "
                "Leave it off, or pack with a smaller --shard."
            )
        if self.settings.bucket_by and division.arrangement.batch == 1:
            log.warning("bucket_by has no effect on single samples. Make the batches with ShardLoader.")

    def _refuse_too_few(self, position: Position, division: Allotment, samples: int) -> None:
        if len(position.legs) == 1 and not division.counts.any():
            ranks = division.arrangement.world * self.identity.parts
            raise UsageError(
                f"{self.name} has {samples:,} samples: too few to give {ranks} ranks "
                f"{'a full batch' if division.arrangement.drop_last else 'one'} each.",
                "Use fewer ranks or a smaller batch, or remainder='repeat'.",
            )


class ViewFeed(Feed):
    """Reads a dataset, or a view of one."""

    def __init__(self, view: View, transform: Transform | None, settings: Settings) -> None:
        dataset = view.dataset
        self.name = f"The view of {dataset.url}" if view.digest else dataset.url
        _check(view, settings, self.name)
        self._supply = settings.supply(view, settings.seed)
        self.settings, self.supplies, self.transform = settings, [self._supply], transform
        selection = f"the view {view.digest}" if view.digest else None
        self.identity = Identity(
            dataset.fingerprint, settings.seed, settings.shuffle, dataset.part.total, selection, (dataset.lineage,)
        )
        self.classes, self.fields = list(dataset.manifest.classes), [field.name for field in view.fields]
        self.sample_bytes = self._supply.sample_bytes

    def arrangement(self, rank: Rank, workers: int = 1, batch: int = 1, drop_last: bool = False) -> Arrangement:
        window = self._supply.samples_within(self.settings.window) // workers // batch
        return self.settings.arrangement(rank, workers, batch, drop_last, window)

    def divide(self, position: Position, costs: Costs | None = None) -> Division:
        *earlier, (arrangement, _) = position.legs
        epoch = self._supply.epoch(position.epoch, costs or partial(self._costs, position))
        shards, world = len(epoch.counts), arrangement.world
        if arrangement.whole_shards and shards < world and not earlier:
            raise UsageError(
                f"whole_shards=True needs a shard for each of the {world} ranks, and {self.name} has {shards}.",
                "Leave whole_shards off, or pack with a smaller --shard.",
            )
        division = divide(epoch, earlier, arrangement)
        self._refuse_too_few(position, division, self._supply.view.rows.size)
        return division

    def read(self, position: Position, rank: Rank, worker: int, skip: int = 0) -> SeededSamples:
        arrangement, steps = position.legs[-1]
        with self._supply.open(self._memory(position), position.epoch) as supply:
            division = self.divide(position, partial(supply.costs, position.epoch))
            number = (worker + steps) % arrangement.workers
            lane = division.lane(rank.number, number)
            # One load is read while another is handed out, so each may take half of what is to be read ahead.
            half_of_prefetch = self._supply.samples_within(self.settings.prefetch) // arrangement.workers // 2
            at_once = max(lane.window_size, min(lane.size, half_of_prefetch))
            windows = lane.windows(int(division.delivered(steps)[rank.number, number]) + skip)
            yield from supply.read(((position.epoch, ids) for ids in windows), at_once=at_once, batch=arrangement.batch)

    def stand_in(self, bad: Sample, seed: int) -> Sample:
        return self._supply.any_sample(seed)

    def shard_names(self, position: Position, rank: Rank) -> list[str]:
        view = self._supply.view
        ids = self._supply.sample_ids(position.epoch, self.divide(position).landmark_ids(rank.number))
        return [
            view.dataset.manifest.shards[number].name for number in dict.fromkeys(view.rows.shards_of(ids).tolist())
        ]

    def _memory(self, position: Position) -> int:
        """Returns one worker's share of the memory."""
        return (self.settings.window + self.settings.prefetch) // position.legs[-1].arrangement.workers

    def _costs(self, position: Position, measure: str, ids: Ints) -> Any:
        """Looks up costs outside a pass, for a question about a resumed epoch."""
        with self._supply.open(self._memory(position), position.epoch) as supply:
            return supply.costs(position.epoch, measure, ids)


def _check(view: View, settings: Settings, name: str) -> None:
    if not view.rows.size:
        raise UsageError(f"{name} has no samples.", "Check what it was chosen by.")
    if settings.whole_shards and view.dataset.part != WHOLE:
        raise UsageError(f"{name} is a part, which ends inside a shard.", "Leave whole_shards off.")
    if settings.whole_shards and view.weights is not None:
        raise UsageError("Weights spread each shard's samples over all ranks.", "Leave whole_shards off.")
    measures = ["bytes", *(field.name for field in view.dataset.manifest.fields if field.is_number)]
    for verb, measure in (("balance", settings.balance), ("bucket", settings.bucket_by)):
        if measure not in (None, *measures):
            raise UsageError(
                f"There is no number field called {measure!r} to {verb} by.", f"Use one of: {', '.join(measures)}."
            )
    if settings.bucket_by and view.weights is not None:
        log.warning(
            "bucket_by puts the copies of a sample that are in one window side by side. "
            "With strong weights, a batch may then hold few different samples."
        )
    if settings.balance == LABEL:
        log.warning(
            "balance='label' gives batches like sums of the class numbers, and does not even out the classes. "
            "For that, read PackedDataset(url).weighted('balanced')."
        )
