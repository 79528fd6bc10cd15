"""`stage()`, which makes a checked copy of a packed dataset and can go on after an interruption."""

import posixpath
import time
from collections.abc import Sequence
from dataclasses import dataclass

from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.sizes import KB, MB, parse_size
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.parts import WHOLE, parse_part
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import DatasetError, UsageError
from aiinfra_data.host.machine import available_memory
from aiinfra_data.staging.copier import Copier
from aiinfra_data.staging.destination import Destination
from aiinfra_data.staging.plan import StagePlan, plan_stage
from aiinfra_data.staging.record import Record
from aiinfra_data.stores import Location, Store, open_store
from aiinfra_data.stores.locks import writer_lock
from aiinfra_data.stores.stream import is_intact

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
    overwrite: bool = False,
    verify: bool = False,
    progress: bool = True,
) -> StageReport:
    """Copies a dataset between any two stores. Of the callers on one machine, one copies and the others wait.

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
        overwrite: Replaces another dataset or part that was staged to the destination.
        verify: Reads the files that are there already, to find and mend damage that left no trace.
        progress: Shows a progress bar if stderr is a terminal.
    """
    started = time.monotonic()
    share = parse_part(part)
    limit = None if bandwidth is None else parse_size(str(bandwidth).removesuffix("/s"), "--bandwidth")
    read_size = _read_size(parse_size(prefetch, "--prefetch"), limit)
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}.", "Use 1 or more, or leave it out.")
    threads = workers or max(1, min(_THREADS, available_memory() // (2 * max(read_size, 256 * MB))))
    store = open_store(destination, replication=replication)
    if share != WHOLE and not store.is_local:
        raise UsageError(f"A part is one node's share, and {store.url} is not local.", "Give a folder, or no --part.")
    dataset = StoredDataset.open(source)
    splits = _open_splits(dataset, [split] if isinstance(split, str) else split or dataset.manifest.splits)
    job = Record(dataset.fingerprint, str(share))

    with writer_lock(store, wait=True):
        earlier = Record.read(store)
        replacing = earlier is not None and not job.is_same_job(earlier)
        if earlier and not replacing:  # Splits that were staged before stay.
            others = [name for name in dataset.manifest.splits if name not in splits]
            staged = [name for name in others if store.size(posixpath.join(name, MANIFEST))]
            splits |= _open_splits(dataset, staged) if staged else {}
        elif earlier and not overwrite:
            other = "another dataset" if earlier.fingerprint != job.fingerprint else f"part {earlier.part} of it"
            raise DatasetError(
                f"Cannot stage {dataset.url}: {store.url} holds {other}.",
                "Add --overwrite to replace that, or choose another destination.",
            )
        plan = plan_stage(dataset, splits, share)
        place = Destination(store, plan, job, earlier)
        due = place.find_due(threads, verify)
        if due:
            _copy_and_commit(Copier(dataset, read_size, limit, threads, progress), place, plan, due)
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


def _copy_and_commit(copier: Copier, place: Destination, plan: StagePlan, due: list[StoredFile]) -> None:
    """Copies whatever replaces a file to a place beside the dataset, so that a failure leaves the dataset as it was."""
    place.sweep()
    if place.holds_other_job:
        place.require_replaceable(due, copier.source.store)
        if not place.can_keep_other_job(due):
            place.clear_other_job(due)
    if not place.holds_other_job:
        place.store.require_space(sum(file.size for file in due))
        place.claim(due)
    copies = [file for file in due if file.name not in plan.closing]
    waiting = [file for file in copies if place.is_taken(file)]
    try:
        if direct := [file for file in copies if not place.is_taken(file)]:
            copier.copy_all(direct, place.store, on_copied=place.note_copied)
        if lacking := [file for file in waiting if not _is_there(place.incoming, file)]:
            copier.copy_all(lacking, place.incoming)
    except BaseException:
        place.sweep()
        raise
    if place.holds_other_job:
        place.clear_other_job(due)
        place.claim(due)
    place.finish(due, waiting, copier.threads)


def _is_there(store: Store, file: StoredFile) -> bool:
    return is_intact(store, store.stat(file.name), file.size, file.checksum, known_version=None)


def _read_size(prefetch: int, bandwidth: int | None) -> int:
    """Returns whole pages, as direct I/O needs, and few enough that a limited rate stays even."""
    size = max(64 * KB, min(prefetch, bandwidth // 8) if bandwidth else prefetch)
    return size - size % PAGE


def _open_splits(dataset: StoredDataset, names: Sequence[str] | dict[str, str]) -> dict[str, StoredDataset]:
    """Returns the splits by their folders. A dataset with no splits has the folder ""."""
    splits = [dataset.split(name) for name in names] or [dataset]
    return {"" if each is dataset else each.manifest.split: each.whole() for each in splits}
