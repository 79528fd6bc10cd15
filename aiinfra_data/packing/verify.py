"""Checks every byte of a dataset against its checksums."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from aiinfra_data.errors import DatasetError
from aiinfra_data.manifest import Shard
from aiinfra_data.progress import progress_bar
from aiinfra_data.stored import StoredDataset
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


def verify(dataset: StoredDataset, progress: bool = True) -> Verdict:
    """Goes on past damage, so as to list all of it."""
    verdict, splits = Verdict(), []
    for name in dataset.manifest.splits or [None]:
        try:
            splits.append(dataset.split(name))
        except DatasetError as error:
            verdict.problems.append(_first_line(error))
    for split in splits:
        verdict.samples += split.manifest.samples
        verdict.shards += len(split.manifest.shards)
        verdict.bytes += split.manifest.bytes
    shards = [(part, shard) for part in (*splits, dataset.extras()) for shard in part.manifest.shards]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        with progress_bar("Verifying", sum(shard.bytes for _, shard in shards), progress) as advance:
            for (_, shard), problem in zip(shards, pool.map(lambda pair: _damage(*pair), shards), strict=True):
                verdict.problems += filter(None, [problem])
                advance(shard.bytes)
    finally:
        pool.shutdown(cancel_futures=True)
    return verdict


def _damage(dataset: StoredDataset, shard: Shard) -> str | None:
    try:
        dataset.check_size(shard)
        if stored_checksum(dataset.store, shard.name, shard.bytes) != shard.checksum:
            raise dataset.damaged(shard.name, "its checksum does not match")
        dataset.read_index(shard)
    except DatasetError as error:
        return _first_line(error)
    return None


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]
