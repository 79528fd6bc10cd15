"""Checks every byte of a dataset against its checksums."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.decision import decision_names
from aiinfra_data.dataset.manifest import MANIFEST, Shard
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import ChangedError, DatasetError, MissingFileError, StoreError, UsageError, first_line
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import Location, StorageOptions, merged_options, open_store
from aiinfra_data.stores.stream import stored_checksum

_THREADS = 8
_MOST_TRIES = 4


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
        unfinished_change: An append, remove or update was killed near its end, or still runs. That is a problem, which
            running the command again mends.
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
    unfinished_change: bool = False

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
    unfinished_change: bool = False


def verify(
    dataset: Location,
    *,
    source: Location | Iterable[Location] | None = None,
    storage_options: StorageOptions | None = None,
    source_options: StorageOptions | None = None,
    progress: bool = True,
) -> VerifyReport:
    """Checks every byte of a dataset against its checksum.

    Damaged shards raise no error, because the report lists all of them. Test the report, or its `ok`, before you
    rely on the dataset. A dataset that cannot be opened at all raises DatasetError.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        source: Give the path or URL that was packed, or a list of them, to compare the dataset with it. Each
            file that is not in the dataset is then a problem, and so is each that has left the source, unless
            the dataset was appended to. Test `can_delete_source` before you delete it.
            A damaged dataset is not compared.
        storage_options: Reach a URL with these settings, such as `{"endpoint_url": "https://host:9000"}`.
        source_options: Lay these settings over `storage_options`, for the source only.
        progress: Show progress on stderr: a bar on a terminal, and elsewhere a line every 30 s.
    """
    sources = _listed(source)
    stored, verdict = _check_latest(StoredDataset.open(dataset, storage_options), progress)
    report = VerifyReport(ok=not verdict.problems, source_files=None, **asdict(verdict))
    if not sources or not report.ok:
        return report
    # Only a comparison needs the code that reads sources, which is slow to import.
    from aiinfra_data.tools.compare.job import compare_with_sources

    options = merged_options(storage_options, source_options)
    found = compare_with_sources(stored, [open_store(each, options) for each in sources], progress)
    if error := stored.stale_error():  # What was found may have been removed since.
        raise error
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


def _check_latest(dataset: StoredDataset, progress: bool) -> tuple[StoredDataset, _Verdict]:
    """Follows a dataset that is changed meanwhile, and reads no sound shard twice."""
    sound: set[tuple[str, Shard]] = set()
    for tries in range(_MOST_TRIES):
        verdict = _check_shards(dataset, sound, progress)
        _check_last_change(dataset, verdict)
        if not isinstance(dataset.stale_error(), ChangedError):
            if tries:
                verdict.notes.append("The dataset was changed while it was checked. This result is for the new one.")
            return dataset, verdict
        dataset = StoredDataset.at(dataset.store)
    raise ChangedError(f"The dataset at {dataset.url} kept changing while it was checked.", "Verify it afterwards.")


def _check_last_change(dataset: StoredDataset, verdict: _Verdict) -> None:
    """Readers go by the root's copies of the splits' manifests, but one who opens a split's folder does not."""
    store = dataset.store
    with suppress(StoreError):  # A web server lists nothing, and a reader may lack the right to.
        verdict.unfinished_change = bool(decision_names(store))
    if verdict.unfinished_change:
        verdict.problems.append(
            f"A change to {dataset.url} was decided but is not finished, so other tools may find old and new shards "
            "side by side. Unless it still runs, run that append, remove or update again."
        )
        return
    for split, text in dataset.manifest.split_manifests.items():
        name = f"{split}/{MANIFEST}"
        try:
            if store.read(name) != text.encode():
                verdict.problems.append(first_line(dataset.damaged(name, "it differs from the root's copy of it")))
        except MissingFileError:
            verdict.problems.append(first_line(dataset.damaged(name, "it is missing")))


def _check_shards(dataset: StoredDataset, sound: set[tuple[str, Shard]], progress: bool) -> _Verdict:
    """Goes on past damage, so as to list all of it. It passes over the shards in `sound`, and adds those that are."""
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
    shards = [(holder, shard) for holder, shard in shards if (holder.url, shard) not in sound]
    with progress_bar("Verifying", sum(shard.bytes for _, shard in shards), progress) as advance:
        problems = map_in_threads(lambda pair: _damage(*pair), shards, _THREADS)
        for (holder, shard), problem in zip(shards, problems, strict=True):
            if problem:
                verdict.problems.append(problem)
            else:
                sound.add((holder.url, shard))
            advance(shard.bytes)
    return verdict


def _damage(dataset: StoredDataset, shard: Shard) -> str | None:
    try:
        dataset.check_size(shard)
        if stored_checksum(dataset.store, shard.name, shard.bytes) != shard.checksum:
            raise dataset.damaged(shard.name, "its checksum does not match")
        dataset.read_index(shard)
    except MissingFileError:  # It went while it was read.
        return first_line(dataset.damaged(shard.name, "it is missing"))
    except DatasetError as error:
        return first_line(error)
    return None
