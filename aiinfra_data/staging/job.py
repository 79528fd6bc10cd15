"""`stage()`, which makes a checked copy of a packed dataset and can go on after an interruption."""

import posixpath
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import KB, MB, parse_size
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.parts import WHOLE, parse_part
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import CorruptDataError, DatasetError, MissingFileError, StoreError, UsageError
from aiinfra_data.host.machine import available_memory
from aiinfra_data.host.threads import map_in_threads, pause
from aiinfra_data.staging.destination import Destination
from aiinfra_data.staging.plan import plan_stage
from aiinfra_data.staging.record import Record
from aiinfra_data.stores import Location, Store, open_store
from aiinfra_data.stores.locks import writer_lock
from aiinfra_data.stores.stream import StoredStream

_THREADS = 8  # One connection to S3 gives about a gigabit a second.
_RECORD_EVERY = 60.0  # After a kill, the files of up to this many seconds are read and checked again.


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
        due = place.find_due(threads, verify, replacing)
        if replacing:
            place.clear_other_job(due)
        if due:
            place.claim(due)
            copier = _Copier(dataset, store, read_size, limit)
            try:
                copier.copy_all([file for file in due if file.name not in plan.closing], place, threads, progress)
            except BaseException:
                place.sweep()
                raise
            for file in due:
                if file.name in plan.closing:
                    store.write(file.name, plan.closing[file.name])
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


def _read_size(prefetch: int, bandwidth: int | None) -> int:
    """Returns whole pages, as direct I/O needs, and few enough that a limited rate stays even."""
    size = max(64 * KB, min(prefetch, bandwidth // 8) if bandwidth else prefetch)
    return size - size % PAGE


def _open_splits(dataset: StoredDataset, names: Sequence[str] | dict[str, str]) -> dict[str, StoredDataset]:
    """Returns the splits by their folders. A dataset with no splits has the folder ""."""
    splits = [dataset.split(name) for name in names] or [dataset]
    return {"" if each is dataset else each.manifest.split: each.whole() for each in splits}


class _Copier:
    def __init__(self, source: StoredDataset, destination: Store, read_size: int, bandwidth: int | None) -> None:
        self._source, self._destination, self._read_size, self._bandwidth = source, destination, read_size, bandwidth
        self._lock, self._paid_until = threading.Lock(), time.monotonic()

    def copy_all(self, files: list[StoredFile], place: Destination, threads: int, progress: bool) -> None:
        copied: list[StoredFile] = []
        recorded = time.monotonic()
        with progress_bar("Staging", sum(file.size for file in files), progress) as self._advance:
            try:
                with closing(map_in_threads(self._copy, files, threads)) as results:
                    for file in results:
                        copied.append(file)
                        if time.monotonic() - recorded > _RECORD_EVERY:
                            place.note_copied(copied)
                            copied, recorded = [], time.monotonic()
            except (KeyboardInterrupt, DatasetError):
                with suppress(StoreError):
                    place.note_copied(copied)
                raise
        place.note_copied(copied)

    def _copy(self, file: StoredFile) -> StoredFile:
        stream = StoredStream(self._source.store, *file, self._read_size, self._count)
        try:
            try:
                self._destination.write(file.name, stream)
            except CorruptDataError:  # The damage may have come on the way.
                self._destination.write(file.name, stream)
        except MissingFileError:
            if self._source.store.size(file.name) is None:
                raise self._source.damaged(file.name, "it is missing") from None
            raise
        return file

    def _count(self, size: int) -> None:
        """Counts bytes that were read, and waits as long as the limit on the bandwidth asks."""
        with self._lock:
            self._advance(size)
            if self._bandwidth:
                self._paid_until = max(self._paid_until, time.monotonic() - 1) + size / self._bandwidth
            wait = self._paid_until - time.monotonic()
        pause(max(0, wait))
