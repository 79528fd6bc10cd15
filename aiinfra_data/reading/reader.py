"""`ShardReader`: this rank's samples of an epoch."""

import logging
import operator
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from aiinfra_data.base.sizes import parse_size
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank, checked_rank, detect_rank
from aiinfra_data.reading.epochs import Epochs
from aiinfra_data.reading.fetch.cache import cache_settings
from aiinfra_data.reading.fetch.fetcher import choose_fields
from aiinfra_data.reading.frameworks import IterableForTorch, Worker, current_worker, refuse_second_sharding
from aiinfra_data.reading.mailbox import Mailbox
from aiinfra_data.reading.order.state import Identity, Pass, Position, load_state, save_state
from aiinfra_data.reading.order.v1 import Remainder
from aiinfra_data.reading.random_access import open_split
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.stores import Location

log = logging.getLogger("aiinfra_data")


class ShardReader(IterableForTorch):
    """Iterates over this rank's samples. Each new iteration starts the epoch again, or at a loaded state.

    `window` is the memory within which samples are shuffled, and `prefetch` what is read ahead of it. Both are bytes
    for the rank, divided among its workers. `cache` is a local folder that keeps up to `cache_size` of what is read.
    """

    def __init__(
        self,
        url: Location,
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
        fields: Sequence[str] | None = None,
        transform: Transform | None = None,
        cache: Location | None = None,
        cache_size: int | str | None = None,
        window: int | str = "256MB",
        prefetch: int | str = "128MB",
    ) -> None:
        dataset = open_split(url, split)
        chosen = choose_fields(dataset.manifest, fields)
        seed, shuffle = operator.index(seed), bool(shuffle)
        memory, kept = (parse_size(window), parse_size(prefetch)), cache_settings(cache, cache_size)
        self._epochs = Epochs(dataset, chosen, shuffle, seed, remainder, whole_shards, balance, *memory, kept)
        self._identity = Identity(dataset.fingerprint, seed, shuffle, dataset.part.total)
        self._given_rank = (
            None if rank is None and world_size is None else checked_rank(rank, world_size, "The arguments")
        )
        self._rank_of_parent: Rank | None = None
        self._start = Position()
        self._pass = Pass(self._start)
        self._restored: Pass | None = None
        self._mailbox = Mailbox(self._start.to_json())
        self.transform = transform
        self.classes = list(dataset.manifest.classes)
        self.fields = [field.name for field in chosen]
        if shuffle and dataset.manifest.shard_size and not dataset.manifest.shuffled:
            log.warning(
                f"{dataset.url} is an unshuffled pack, so batches mix only a few stretches of it. "
                "If it is sorted by class, pack it again with shuffling on."
            )
        if self._given_rank:
            len(self)  # Fails now if the ranks cannot be served.

    @property
    def epoch(self) -> int:
        return self._start.epoch

    @property
    def rank(self) -> int:
        return self._global_rank().number

    @property
    def world_size(self) -> int:
        return self._global_rank().world

    @property
    def shards(self) -> list[str]:
        """The names of the shards that this rank reads in this epoch."""
        rank = self._rank()
        return self._epochs.shard_names(Position(self.epoch).under(self._epochs.layout(rank)), rank)

    def __len__(self) -> int:
        """This rank's samples in a whole epoch."""
        rank = self._rank()
        return int(self._epochs.divide(Position(self.epoch).under(self._epochs.layout(rank))).counts[rank.number])

    def __repr__(self) -> str:
        return f"ShardReader({self._epochs.dataset.url!r}, epoch={self.epoch})"

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of another epoch. With the current one, the position stays."""
        if operator.index(epoch) < 0:
            raise UsageError(f"The epoch is {epoch}.", "Count epochs from 0.")
        if epoch != self.epoch:
            self._move_to(Position(operator.index(epoch)))

    def __iter__(self) -> Iterator[Any]:
        rank, worker = self._rank(), current_worker()
        refuse_second_sharding(self.world_size)
        if worker:
            layout = self._epochs.layout(rank, worker.total)
            self._pass = self._restored or Pass(Position.from_json(self._mailbox.collect()).under(layout))
            self._restored = None
            return self._samples(self._pass, rank, worker.number)
        return self._samples(self._begin(rank), rank, 0)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank."""
        if worker := current_worker():  # torchdata's StatefulDataLoader asks each worker.
            current = self._restored or self._pass
            start = current.start if current.start.stages else Position.from_json(self._mailbox.peek())
            return save_state(self._identity, start) | {"worker": [*self._place(worker), current.steps]}
        if self._mailbox.collected:
            raise UsageError(
                "A plain DataLoader's workers did the reading, so this reader cannot know how far training is.",
                "Use aiinfra_data.torch.ShardLoader and its state_dict(), or torchdata's StatefulDataLoader.",
            )
        return save_state(self._identity, self._pass.start.after(self._pass.steps))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Under the same layout the sequence goes on; under any other, each remaining sample comes once."""
        position = load_state(state, self._identity, self._epochs.dataset.url)
        worker = current_worker()
        if "worker" not in state and not worker:
            self._move_to(position)
            return
        layout = self._epochs.layout(self._rank(), worker.total) if worker else None
        *place, delivered = state.get("worker", [0])
        if (
            not (worker and layout)
            or place != self._place(worker)
            or (position.stages[-1:] and position.stages[-1].layout != layout)
        ):
            raise UsageError(
                "A StatefulDataLoader's state holds only for the same ranks, workers and reader settings.",
                "To resume under another layout, save the state with aiinfra_data.torch.ShardLoader.",
            )
        self._restored = Pass(position.under(layout), delivered)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        with suppress(UsageError):  # Raised again by whoever needs the rank.
            state["_rank_of_parent"] = self._global_rank()  # A spawned worker has no process group to ask.
        refuse_second_sharding(state["_rank_of_parent"].world if state["_rank_of_parent"] else 1)
        return state

    def _rank(self) -> Rank:
        """Among the ranks that share this dataset, or this part of it."""
        dataset, rank = self._epochs.dataset, self._global_rank()
        return rank if dataset.part == WHOLE else dataset.part.rank_within(rank, dataset.url)

    def _global_rank(self) -> Rank:
        # Looked up at each use, since a reader is often built before init_process_group.
        return self._given_rank or (self._rank_of_parent if current_worker() else None) or detect_rank()

    def _place(self, worker: Worker) -> list[int]:
        return [self._rank().world, *worker]

    def _move_to(self, position: Position) -> None:
        self._start, self._pass = position, Pass(position)
        self._mailbox.post(position.to_json())

    def _begin(self, rank: Rank, workers: int = 1, batch: int = 1, drop_last: bool = False) -> Pass:
        start = self._start.under(self._epochs.layout(rank, workers, batch, drop_last))
        division = self._epochs.divide(start)
        if rank.number == 0:
            self._epochs.warn_about(start, division)
        self._move_to(self._start)
        self._pass = Pass(start)
        return self._pass

    def _samples(self, current: Pass, rank: Rank, worker: int) -> Generator[Any, None, None]:
        with closing(
            self._epochs.read_transformed(current.start, rank, worker, self.transform, current.steps)
        ) as groups:
            for group in groups:
                for sample in group:
                    current.steps += 1
                    yield sample
        if current is self._pass and not current_worker():
            self._start = Position(self.epoch)  # A loaded state is used up.
            self._mailbox.post(self._start.to_json())
