"""`stage()`, which makes a checked copy of a packed dataset and can go on after an interruption."""

import logging
import posixpath
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.sizes import KB, MB, parse_size
from aiinfra_data.dataset.decision import settle
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, MANIFEST
from aiinfra_data.dataset.parts import WHOLE, Part, parse_part
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import ChangedError, DatasetError, UsageError, one_line
from aiinfra_data.host.machine import available_memory
from aiinfra_data.staging.catch_up import catch_up
from aiinfra_data.staging.copier import Copier
from aiinfra_data.staging.destination import Destination
from aiinfra_data.staging.held import Held
from aiinfra_data.staging.lost_splits import require_no_lost_splits
from aiinfra_data.staging.plan import StagePlan, plan_stage
from aiinfra_data.staging.record import Record
from aiinfra_data.stores import Location, StorageOptions, Store, merged_options, open_store
from aiinfra_data.stores.locks import turn_among_machines, writer_lock

log = logging.getLogger("aiinfra_data")
_LOCK = f"{JOURNAL_FOLDER}/stage.lock"
_THREADS = 8  # One connection to S3 gives about a gigabit a second.


@dataclass(frozen=True)
class StageReport:
    """What `stage` did. The attributes are the keys of `aiinfra stage --json`.

    Attributes:
        destination: The folder or URL of the copy.
        status: It is `"staged"`, or `"up to date"` if nothing had to be copied.
        splits: The names of the splits that are there now.
        part: The part that is there, as `"I/N"`, or None for the whole dataset.
        samples: How many samples are there.
        shards: How many shards are there.
        bytes: The size of those shards.
        bytes_copied: What this run wrote, with indexes and manifests.
        bytes_kept: What was there already, with indexes and manifests.
        seconds: How long the run took.
    """

    destination: str
    status: str
    splits: list[str]
    part: str | None
    samples: int
    shards: int
    bytes: int
    bytes_copied: int
    bytes_kept: int
    seconds: float


def stage(
    source: Location,
    destination: Location,
    *,
    split: str | Sequence[str] | None = None,
    part: str | tuple[int, int] | None = None,
    prefetch: int | str = "64MB",
    bandwidth: int | str | None = None,
    workers: int | None = None,
    replication: int | None = None,
    storage_options: StorageOptions | None = None,
    source_options: StorageOptions | None = None,
    destination_options: StorageOptions | None = None,
    overwrite: bool = False,
    verify: bool = False,
    progress: bool = True,
) -> StageReport:
    """Copies a dataset between any two stores. Of the callers that share a folder, one copies and the others wait.

    Onto an earlier copy of a dataset that was changed since, it copies only what is new, and deletes what has gone.

    Args:
        source: The folder or URL of a packed dataset.
        destination: The folder or URL of the copy.
        split: The name of the split to copy, or a list of names. By default all are copied.
        part: Copies only one node's share of each split. Give `"I/N"` or `(I, N)` with I counted from 0, or
            `"auto"` to ask torchrun or SLURM.
        prefetch: The size of each read, as bytes or as text such as `"64MB"`.
        bandwidth: The most that is read in a second, as such a size.
        workers: How many files are copied at once. By default it is 8, or fewer where memory is short.
        replication: How many copies of each file HDFS keeps. By default the cluster decides.
        storage_options: The settings with which a URL is reached, such as `{"endpoint_url": "https://host:9000"}`.
        source_options: Settings for the source only, which are laid over `storage_options`.
        destination_options: The same for the destination.
        overwrite: Replaces another dataset or part that was staged to the destination, or a copy with changes or
            splits that the source lacks.
        verify: Reads the files that are there already, to find and mend damage that left no trace.
        progress: Shows progress on stderr.
    """
    started = time.monotonic()
    share = parse_part(part)
    limit = None if bandwidth is None else parse_size(str(bandwidth).removesuffix("/s"), "--bandwidth")
    read_size = _read_size(parse_size(prefetch, "--prefetch"), limit)
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}.", "Use 1 or more, or leave it out.")
    threads = workers or max(1, min(_THREADS, available_memory() // (2 * max(read_size, 256 * MB))))
    store = open_store(destination, merged_options(storage_options, destination_options), replication=replication)
    if share != WHOLE and not store.is_local:
        raise UsageError(f"A part is one node's share, and {store.url} is not local.", "Give a folder, or no --part.")
    dataset = StoredDataset.open(source, merged_options(storage_options, source_options))
    names = [split] if isinstance(split, str) else split or dataset.manifest.splits
    with _noticing_changes(dataset):
        splits = _open_splits(dataset, names)
        with writer_lock(store, wait=True), turn_among_machines(store, _LOCK):
            copier = Copier(dataset, read_size, limit, threads, progress)
            splits, plan, due = _stage(
                copier, store, splits, share, overwrite=overwrite, verify=verify, progress=progress
            )
    if due and dataset.stale_error():
        log.warning(f"{_changed_meanwhile(dataset)} The copy is whole, but older: run the same command again.")
    due_bytes = sum(file.size for file in due)
    return StageReport(
        destination=store.url,
        status="staged" if due else "up to date",
        splits=sorted(filter(None, splits)),
        part=None if share == WHOLE else str(share),
        samples=plan.samples,
        shards=len(plan.shards),
        bytes=sum(shard.bytes for shard in plan.shards),
        bytes_copied=due_bytes,
        bytes_kept=sum(file.size for file in plan.files) - due_bytes,
        seconds=round(time.monotonic() - started, 3),
    )


def _stage(
    copier: Copier,
    store: Store,
    splits: dict[str, StoredDataset],
    share: Part,
    *,
    overwrite: bool,
    verify: bool,
    progress: bool,
) -> tuple[dict[str, StoredDataset], StagePlan, list[StoredFile]]:
    """Returns the splits that are there afterwards, all their files, and those of the files that it wrote."""
    settle(store)
    dataset = copier.source
    absent = [name for name in dataset.manifest.splits if name not in splits and not _has_split(store, name)]
    job, held = Record(dataset.fingerprint, str(share)), Held.find(store, dataset)
    earlier = held.record
    is_behind = earlier is not None and held.is_earlier and earlier.part == job.part
    if is_behind and not overwrite:
        require_no_lost_splits(held)
    if earlier and (is_behind or job.is_same_job(earlier)):  # Splits that were staged before stay.
        others = [name for name in dataset.manifest.splits if name not in splits]
        staged = [name for name in others if name in held.split_names or _has_split(store, name)]
        splits = splits | _open_splits(dataset, staged) if staged else splits
    elif earlier and not overwrite:
        raise held.refusal(earlier)
    plan = plan_stage(dataset, splits, share)
    place = Destination(store, plan, job, earlier, is_related=held.is_related)
    due = place.find_due(copier.threads, verify, progress)
    place.clear_strays(dataset, overwrite=overwrite)
    if is_behind and held.dataset:
        if not catch_up(copier, place, plan, due, base=held.dataset.fingerprint):
            _copy_and_commit(copier, place, plan, due, may_fit_beside=False)
    elif due:
        _copy_and_commit(copier, place, plan, due)
    # A machine that shares no lock with this one may have added a split, which the root that was written here lacks.
    # Whoever writes the root and the record last sees the splits of all the others.
    while due and (absent := [name for name in absent if name not in splits]):
        place.write_record()
        arrived = [name for name in absent if _has_split(store, name)]
        if not arrived:
            break
        splits = splits | _open_splits(dataset, arrived)
        plan = plan_stage(dataset, splits, share)
        place = place.with_splits(arrived, plan)
        _copy_and_commit(copier, place, plan, place.find_due(copier.threads, verify=False, progress=progress))
    return splits, plan, due


def _has_split(store: Store, name: str) -> bool:
    return bool(store.size(posixpath.join(name, MANIFEST)))


def _copy_and_commit(
    copier: Copier, place: Destination, plan: StagePlan, due: list[StoredFile], *, may_fit_beside: bool = True
) -> None:
    """Copies whatever replaces a file to a place beside the dataset, so that a failure leaves the dataset as it was."""
    place.sweep()
    if place.holds_other_job:
        place.require_replaceable(due, copier.source.store)
        if not (may_fit_beside and place.can_keep_other_job(due)):
            place.clear_other_job(due)
    if not place.holds_other_job:
        place.store.require_space(sum(file.size for file in due))
        place.claim(due)
    copies = [file for file in due if file.name not in plan.closing]
    waiting = [file for file in copies if place.is_taken(file)]
    try:
        if direct := [file for file in copies if not place.is_taken(file)]:
            copier.copy_all(direct, place.store, on_copied=place.note_copied)
        copier.copy_lacking(waiting, place.incoming)
    except BaseException:
        place.sweep()
        raise
    if place.holds_other_job:
        place.clear_other_job(due)
        place.claim(due)
    place.finish(due, waiting, copier.threads)


@contextmanager
def _noticing_changes(source: StoredDataset) -> Iterator[None]:
    """A source that was changed after it was opened would seem damaged, or older than its copy."""
    try:
        yield
    except DatasetError:
        if source.stale_error():
            raise ChangedError(_changed_meanwhile(source), "Run the same command again.") from None
        raise


def _changed_meanwhile(source: StoredDataset) -> str:
    return f"The dataset at {one_line(source.url)} was changed or replaced while it was being staged."


def _read_size(prefetch: int, bandwidth: int | None) -> int:
    """Returns whole pages, as direct I/O needs, and few enough that a limited rate stays even."""
    size = max(64 * KB, min(prefetch, bandwidth // 8) if bandwidth else prefetch)
    return size - size % PAGE


def _open_splits(dataset: StoredDataset, names: Sequence[str] | dict[str, str]) -> dict[str, StoredDataset]:
    """Returns the splits by their folders. A dataset with no splits has the folder ""."""
    splits = [dataset.split(name) for name in names] or [dataset]
    return {"" if each is dataset else each.manifest.split: each.whole() for each in splits}
