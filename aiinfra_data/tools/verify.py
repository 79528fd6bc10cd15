"""Checks every byte of a dataset against its checksums."""

from dataclasses import dataclass, field

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.manifest import Shard
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, first_line
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores.stream import stored_checksum

_THREADS = 8


@dataclass
class Verdict:
    samples: int = 0
    shards: int = 0
    bytes: int = 0
    source_files: int | None = None
    """How many source files were compared, if any were."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(dataset: StoredDataset) -> Verdict:
    """Goes on past damage, so as to list all of it."""
    verdict, splits = Verdict(), []
    for name in dataset.manifest.splits or [None]:
        try:
            splits.append(dataset.split(name))
        except DatasetError as error:
            verdict.problems.append(first_line(error))
    for split in splits:
        verdict.samples += sum(shard.samples for shard in split.shards)
        verdict.shards += len(split.shards)
        verdict.bytes += sum(shard.bytes for shard in split.shards)
    verdict.notes += {f"Only part {split.part} was staged here." for split in splits if split.part != WHOLE}
    shards = [(part, shard) for part in (*splits, dataset.extras()) for shard in part.shards]
    with progress_bar("Verifying", sum(shard.bytes for _, shard in shards)) as advance:
        problems = map_in_threads(lambda pair: _damage(*pair), shards, _THREADS)
        for (_, shard), problem in zip(shards, problems, strict=True):
            verdict.problems += filter(None, [problem])
            advance(shard.bytes)
    return verdict


def _damage(dataset: StoredDataset, shard: Shard) -> str | None:
    try:
        dataset.check_size(shard)
        if stored_checksum(dataset.store, shard.name, shard.bytes) != shard.checksum:
            raise dataset.damaged(shard.name, "its checksum does not match")
        dataset.read_index(shard)
    except DatasetError as error:
        return first_line(error)
    return None
