"""Defines `ShardReader`, which yields one rank's samples of an epoch."""

import logging
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aiinfra_data.base.sizes import parse_size
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank, checked_rank, detect_rank
from aiinfra_data.reading.cursor import Bookmark, Cursor
from aiinfra_data.reading.feed import Feed, Settings, ViewFeed
from aiinfra_data.reading.fetch.cache import cache_settings
from aiinfra_data.reading.fetch.fetcher import choose_fields
from aiinfra_data.reading.frameworks import IterableForTorch, Worker, current_worker, refuse_second_sharding
from aiinfra_data.reading.mix import Mix
from aiinfra_data.reading.mix_feed import MixFeed
from aiinfra_data.reading.opening import open_split
from aiinfra_data.reading.order.position import Position
from aiinfra_data.reading.order.state import save_state
from aiinfra_data.reading.order.v1 import Remainder
from aiinfra_data.reading.random_access import PackedDataset
from aiinfra_data.reading.rows import RowMap
from aiinfra_data.reading.samples import SampleIterator
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.reading.view import View
from aiinfra_data.stores import Location, StorageOptions, Store

log = logging.getLogger("aiinfra_data")


class ShardReader(IterableForTorch):
    """Iterates over this rank's samples. Each new iteration starts the epoch again, or at a loaded state.

    Args:
        url: The folder or URL of a packed dataset, a `PackedDataset` or a view of one, or a `Mix`.
        split: The split to read. It may be left out if there is only one.
        shuffle: Whether each epoch has an order of its own. Otherwise the samples come as they are stored.
        seed: Decides the order and the transform's random numbers. It must be the same on all ranks.
        rank: This process's number among those that share the data. By default the launcher is asked.
        world_size: The number of processes that share the data. Give it together with `rank`.
        remainder: Says what happens when the samples do not divide evenly among the ranks. "drop" leaves a few out,
            "repeat" gives a few twice, "pad" does so and marks the copies with `__padding__`, and "keep" lets the
            ranks' counts differ.
        whole_shards: Whether each shard is read by one rank only. More samples are then dropped or repeated.
        balance: "bytes" or the name of a number field. The ranks' batches of one step then have like sums of it.
        bucket_by: "bytes" or the name of a number field. A `ShardLoader` then batches samples that are alike in it.
        skip_bad: The most samples that this rank replaces by others in a pass, because they are damaged, or because
            their transform raises or returns None.
        fields: The names of the fields to read. By default all are read, and `__key__` always is.
        transform: A function that is called with each sample. Its result is yielded in place of the sample.
        cache: A local folder that keeps what is read, for later epochs and for other jobs.
        cache_size: The most that the cache may hold, in bytes or as text such as "500GB". By default the disk decides.
        window: The memory within which samples are shuffled. It is for the rank, and divided among its workers.
        prefetch: The memory for what is read ahead of the window. It is divided in the same way.
        storage_options: The settings with which a URL is reached, such as `{"endpoint_url": "https://host:9000"}`.

    Attributes:
        classes: The names of the classes, in the order of their labels.
        fields: The names of the fields that are read.
    """

    def __init__(
        self,
        url: Location | PackedDataset | Mix,
        /,
        *,
        split: str | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Remainder = "drop",
        whole_shards: bool = False,
        balance: str | None = None,
        bucket_by: str | None = None,
        skip_bad: int = 0,
        fields: Sequence[str] | None = None,
        transform: Transform | None = None,
        cache: Location | None = None,
        cache_size: int | str | None = None,
        window: int | str = "256MB",
        prefetch: int | str = "128MB",
        storage_options: StorageOptions | None = None,
    ) -> None:
        settings = Settings(
            shuffle=bool(shuffle),
            seed=operator.index(seed),
            remainder=remainder,
            whole_shards=whole_shards,
            balance=balance,
            bucket_by=bucket_by,
            skip_bad=skip_bad,
            window=parse_size(window, "window"),
            prefetch=parse_size(prefetch, "prefetch"),
            cache=cache_settings(cache, cache_size),
        )
        self._feed = _open_feed(url, split, fields, settings, storage_options)
        self._bookmark = Bookmark(self._feed)
        self._given_rank: Rank | None = None
        if rank is not None or world_size is not None:
            self._given_rank = checked_rank(rank, world_size, "The arguments")
        self._rank_of_parent: Rank | None = None
        # These two are used only by a copy of the reader in a plain DataLoader's worker.
        self._worker_cursor: Cursor | None = None
        self._worker_resumes = False
        self.transform = transform
        self.classes, self.fields = list(self._feed.classes), list(self._feed.fields)
        for dataset in self._feed.datasets:
            if settings.cache:
                settings.cache.drop_replaced(dataset)
                settings.cache.try_out(dataset)
            if shuffle and dataset.manifest.shard_size and not dataset.manifest.shuffled:
                log.warning(
                    f"{dataset.url} is an unshuffled pack, so batches mix only a few stretches of it. "
                    "If it is sorted by class, pack it again with shuffling on."
                )
        if self._given_rank:
            len(self)  # This fails at once if the ranks cannot be served.

    @property
    def transform(self) -> Transform | None:
        """The function that is called with each sample. A new one takes effect with the next pass."""
        return self._transform

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        self._transform = transform
        if not current_worker():
            self._transform_id = id(transform)
            self._bookmark.mailbox.post_transform(self._transform_id)

    @property
    def epoch(self) -> int:
        """The epoch that a new pass reads."""
        return self._bookmark.start.epoch

    @property
    def rank(self) -> int:
        """This process's number, as it was given or found."""
        return self._global_rank().number

    @property
    def world_size(self) -> int:
        """The number of processes that share the data, as it was given or found."""
        return self._global_rank().world

    @property
    def shards(self) -> list[str]:
        """The names of the shards that this rank reads in this epoch."""
        rank = self._rank()
        return self._feed.shard_names(Position(self.epoch).under(self._feed.arrangement(rank)), rank)

    def __len__(self) -> int:
        """Counts this rank's samples in a whole epoch."""
        return self.cursor().steps_in_epoch

    @property
    def dataset_stores(self) -> list[Store]:
        """Tells `pack` what it would be reading, so that it never replaces that. It is not for other callers."""
        return [dataset.store for dataset in self._feed.datasets]

    def __repr__(self) -> str:
        return f"ShardReader({self._feed.name!r}, epoch={self.epoch})"

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of `epoch`, which counts from 0. With the current epoch, the position stays."""
        if operator.index(epoch) < 0:
            raise UsageError(f"The epoch is {epoch}.", "Count epochs from 0.")
        self._bookmark.set_epoch(operator.index(epoch))

    def cursor(
        self, *, workers: int = 1, batch: int = 1, drop_last: bool = False, owner: object = None, aside: bool = False
    ) -> Cursor:
        """Returns a pass that has not begun. This is for `ShardLoader`, and is no part of the public interface."""
        rank = self._rank()
        arrangement = self._feed.arrangement(rank, workers, batch, drop_last)
        if aside and any(each.is_open for each in self._bookmark.passes):
            return self._bookmark.cursor_aside(rank, arrangement)
        return self._bookmark.cursor(rank, arrangement, owner)

    def __iter__(self) -> Iterator[Any]:
        refuse_second_sharding(self.world_size)
        if worker := current_worker():
            if self._bookmark.mailbox.transform_id != self._transform_id:
                # An error raised here would kill a persistent worker, so each call of the iterator raises it.
                return iter(_refuse_old_transform, None)
            return SampleIterator(self._begin_in_worker(worker), self.transform, worker.number)
        cursor = self.cursor()
        cursor.begin()
        return SampleIterator(cursor, self.transform)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position as small JSON, which is the same on every rank."""
        if worker := current_worker():  # torchdata's StatefulDataLoader asks each worker.
            cursor = self._worker_cursor
            start, steps = (cursor.start, cursor.steps) if cursor else (self._bookmark.mailbox.peek(), 0)
            finished = cursor is not None and cursor.is_used_up_by(worker.number)
            return save_state(self._feed.identity, start, finished=finished) | {"worker": [*self._place(worker), steps]}
        return self.state_of(owner=None)

    def state_of(self, owner: object) -> dict[str, Any]:
        """Returns one loader's state. This is for `ShardLoader`, and is no part of the public interface."""
        if self._bookmark.mailbox.collected:
            raise UsageError(
                "A plain DataLoader's workers did the reading, so this reader cannot know how far training is.",
                "Use aiinfra_data.torch.ShardLoader and its state_dict(), or torchdata's StatefulDataLoader.",
            )
        return self._bookmark.save(owner)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass start at `state`, which `state_dict` returned.

        With the same ranks, workers, batch size and window, the sequence goes on as it would have. With any others,
        each remaining sample comes once. If the dataset was changed since, the state must be from an epoch's end.
        """
        worker = current_worker()
        if not worker and not (isinstance(state, Mapping) and "worker" in state):
            self._bookmark.load(state)
            return
        position = self._feed.load_state(state)
        *place, steps = state.get("worker", [0])
        if worker and place == self._place(worker):
            cursor = self._cursor_in_worker(worker, position)
            has_changed = state["fingerprint"] != self._feed.identity.fingerprint  # The epoch is over then.
            if has_changed or not position.legs or position.legs[-1].arrangement == cursor.arrangement:
                cursor.steps = 0 if has_changed else steps
                self._worker_cursor, self._worker_resumes = cursor, True
                return
        raise UsageError(
            "A StatefulDataLoader's state holds only for the same ranks, workers and reader settings.",
            "To resume under another layout, save the state with aiinfra_data.torch.ShardLoader.",
        )

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_bookmark": self._bookmark.copy()}
        with suppress(UsageError):  # Whoever needs the rank gets the error again.
            state["_rank_of_parent"] = self._global_rank()  # A spawned worker has no process group to ask.
        if state["_rank_of_parent"]:
            refuse_second_sharding(state["_rank_of_parent"].world)
        return state

    def _rank(self) -> Rank:
        """Returns the rank among those that share this dataset, or this part of it."""
        dataset, rank = self._feed.datasets[0], self._global_rank()
        return rank if dataset.part == WHOLE else dataset.part.rank_within(rank, dataset.url)

    def _global_rank(self) -> Rank:
        # The rank is looked up at each use, since a reader is often built before init_process_group.
        return self._given_rank or (self._rank_of_parent if current_worker() else None) or detect_rank()

    def _place(self, worker: Worker) -> list[int]:
        return [self._rank().world, *worker]

    def _begin_in_worker(self, worker: Worker) -> Cursor:
        if not (self._worker_cursor and self._worker_resumes):
            self._worker_cursor = self._cursor_in_worker(worker, self._bookmark.mailbox.collect())
        self._worker_resumes = False
        return self._worker_cursor

    def _cursor_in_worker(self, worker: Worker, start: Position) -> Cursor:
        """Returns a cursor that counts this worker's samples alone. It never begins, so it moves no bookmark."""
        rank = self._rank()
        return Cursor(self._bookmark, rank, start.under(self._feed.arrangement(rank, worker.total)))


def _open_feed(
    data: Location | PackedDataset | Mix,
    split: str | None,
    fields: Sequence[str] | None,
    settings: Settings,
    options: StorageOptions | None,
) -> Feed:
    if not isinstance(data, PackedDataset | Mix):
        dataset = open_split(data, split, options)
        return ViewFeed(View(dataset, choose_fields(dataset.manifest, fields), RowMap(dataset)), None, settings)
    if options:
        kind = "Mix" if isinstance(data, Mix) else "PackedDataset"
        raise UsageError(
            f"A {kind} is open already, with the options that it was given.", f"Give storage_options to {kind}."
        )
    if split is not None and (isinstance(data, Mix) or split != data.view.dataset.manifest.split):
        raise UsageError(f"A {type(data).__name__} has its split already.", "Give the split to PackedDataset.")
    if isinstance(data, Mix):
        return MixFeed(data, fields, settings)
    view = data.view if fields is None else replace(data.view, fields=choose_fields(data.view.dataset.manifest, fields))
    return ViewFeed(view, data.transform, settings)


def _refuse_old_transform() -> Any:
    raise UsageError(
        "The reader's transform was replaced, but this DataLoader's workers still have the old one.",
        "Use aiinfra_data.torch.ShardLoader, make a new DataLoader, or pass persistent_workers=False.",
    )
