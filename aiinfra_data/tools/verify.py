"""Checks every byte of a dataset against its checksums."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.manifest import Shard
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, UsageError, first_line
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import Location
from aiinfra_data.stores.stream import stored_checksum

_THREADS = 8


@dataclass(frozen=True)
class VerifyReport:
    """Says what `verify` found. The report is true only if the dataset passed, so `assert verify(...)` works.

    Attributes:
        ok: No problem was found.
        samples: The shards that were checked hold this many samples.
        shards: This many shards were checked.
        bytes: Those shards take this many bytes.
        source_files: This many files of the source were compared. It is None if there was no comparison.
        problems: Each of these sentences names a damaged file, or a source file that could not be restored.
        notes: These remarks are no failures. One says, for example, that only a part was staged here.
    """

    ok: bool
    samples: int
    shards: int
    bytes: int
    source_files: int | None
    problems: list[str]
    notes: list[str]

    def __bool__(self) -> bool:
        return self.ok


@dataclass
class Verdict:
    """Collects the findings of a VerifyReport while the checks run."""

    samples: int = 0
    shards: int = 0
    bytes: int = 0
    source_files: int | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(
    dataset: Location, *, source: Location | Iterable[Location] | None = None, progress: bool = True
) -> VerifyReport:
    """Checks every byte of a dataset against its checksum.

    Damaged shards raise no error, because the report lists all of them. Test the report, or its `ok`, before you
    rely on the dataset. A dataset that cannot be opened at all raises DatasetError.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        source: Give the path or URL that was packed, or a list of them, to compare the dataset with it. Each
            original file that could not be restored is then a problem. A damaged dataset is not compared.
        progress: Show a progress bar if stderr is a terminal.
    """
    sources = _listed(source)
    stored = StoredDataset.open(dataset)
    verdict = _check_shards(stored, progress)
    if sources and not verdict.problems:
        # Only a comparison needs the code that reads sources, which is slow to import.
        from aiinfra_data.tools.compare import compare_with_sources

        compare_with_sources(stored, sources, verdict, progress)
    return VerifyReport(ok=not verdict.problems, **asdict(verdict))


def _listed(source: Location | Iterable[Location] | None) -> list[str]:
    if source is None:
        return []
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    sources = [os.fspath(path) for path in source]
    if not sources:
        # A glob that matched nothing must not pass for a source that was compared.
        raise UsageError("The list of sources is empty.", "Name what was packed, or leave --source out.")
    return sources


def _check_shards(dataset: StoredDataset, progress: bool) -> Verdict:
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
    for part in {split.part for split in splits} - {WHOLE}:
        verdict.notes.append(f"Only part {part} was staged here.")
    shards = [(holder, shard) for holder in (*splits, dataset.extras()) for shard in holder.shards]
    with progress_bar("Verifying", sum(shard.bytes for _, shard in shards), progress) as advance:
        problems = map_in_threads(lambda pair: _damage(*pair), shards, _THREADS)
        for (_, shard), problem in zip(shards, problems, strict=True):
            if problem:
                verdict.problems.append(problem)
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
