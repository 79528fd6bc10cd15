"""Checks every byte of a dataset against its checksums."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace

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
        source_files: The source holds this many files, not counting litter. This and the four counts below are None
            if there was no comparison.
        problems: Each of these sentences names a damaged file, or a difference between the source and the dataset.
        notes: These remarks are no failures. One says, for example, that only a part was staged here.
        restorable: `unpack` gives back this many of the source's files byte for byte.
        values_only: The dataset holds the values of this many files, but not the files themselves. Tables, HDF5 files
            and resized pictures are such files.
        not_there: This many files are missing from the dataset, differ from it, or cannot be read.
        litter: This many files, such as `.DS_Store`, were left by an operating system and are not needed.
        can_delete_source: Every file of the source can be restored byte for byte, and no problem was found.
    """

    ok: bool
    samples: int
    shards: int
    bytes: int
    source_files: int | None
    problems: list[str]
    notes: list[str]
    restorable: int | None = None
    values_only: int | None = None
    not_there: int | None = None
    litter: int | None = None
    can_delete_source: bool = False

    def __bool__(self) -> bool:
        return self.ok


@dataclass
class _Verdict:
    """Collects what the check of the shards finds."""

    samples: int = 0
    shards: int = 0
    bytes: int = 0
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
            file that is not in the dataset is then a problem, and so is each that has left the source. Test
            `can_delete_source` before you delete it. A damaged dataset is not compared.
        progress: Show a progress bar if stderr is a terminal.
    """
    sources = _listed(source)
    stored = StoredDataset.open(dataset)
    verdict = _check_shards(stored, progress)
    report = VerifyReport(ok=not verdict.problems, source_files=None, **asdict(verdict))
    if not sources or not report.ok:
        return report
    # Only a comparison needs the code that reads sources, which is slow to import.
    from aiinfra_data.tools.compare.job import compare_with_sources

    found = compare_with_sources(stored, sources, progress)
    return replace(
        report,
        ok=not found.problems,
        source_files=found.restorable + found.values_only + found.not_there,
        problems=found.problems,
        notes=report.notes + found.notes,
        restorable=found.restorable,
        values_only=found.values_only,
        not_there=found.not_there,
        litter=found.litter,
        can_delete_source=not found.problems and not found.values_only,
    )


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


def _check_shards(dataset: StoredDataset, progress: bool) -> _Verdict:
    """Goes on past damage, so as to list all of it."""
    verdict, splits = _Verdict(), []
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
