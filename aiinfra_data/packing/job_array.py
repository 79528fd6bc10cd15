"""A pack in three steps, for a job array: one plans, each task writes its shards, and one commits.

No step needs a lock, so the tasks may run on any machines that see the source and the output.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, Skip
from aiinfra_data.dataset.manifest_file import decode_manifest, encode_manifest
from aiinfra_data.errors import DatasetError, MissingFileError, UsageError
from aiinfra_data.host.launchers import slurm_array_task
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.claim import Claim
from aiinfra_data.packing.commit import Outline
from aiinfra_data.packing.plan import Plan, ShardPath
from aiinfra_data.packing.report import PackReport, report_outcome
from aiinfra_data.packing.task_files import decode_tasks, encode_tasks
from aiinfra_data.packing.write import ShardTask, is_due, worker_count, write_shard
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.scratch import remove_lasting_scratch
from aiinfra_data.stores import Location, StorageOptions, Store, merged_options, open_store

_ARRAY = f"{JOURNAL_FOLDER}/array.json"
_PLAN_AGAIN = "Run the pack command with --tasks N first; shards that are finished stay."


@dataclass(frozen=True)
class _Array:
    """Holds what all tasks and the commit must know. Each task also has a file with its own shards."""

    job: str
    beside: bool
    replaces: bool
    overwrite: bool
    tasks: int
    outline: Outline
    report: PackReport
    scratch: str
    replication: int | None

    def claim(self, store: Store) -> Claim:
        return Claim(store, self.job, beside=self.beside, replaces=self.replaces, overwrite=self.overwrite)

    def shards_of(self, task: int) -> Sequence[ShardPath]:
        return self.outline.shards[task :: self.tasks]

    def encode(self) -> bytes:
        outline = [encode_manifest(self.outline.root).decode(), self.outline.splits, self.outline.shards]
        return seal(
            {
                "job": self.job,
                "beside": self.beside,
                "replaces": self.replaces,
                "overwrite": self.overwrite,
                "tasks": self.tasks,
                "outline": outline,
                "report": asdict(replace(self.report, offers=[])),
                "scratch": self.scratch,
                "replication": self.replication,
            }
        )

    @classmethod
    def read(cls, store: Store) -> "_Array":
        try:
            stored: dict[str, Any] = unseal(store.read(_ARRAY))
        except (MissingFileError, ValueError):
            raise DatasetError(f"{store.url} holds no whole plan for a job array.", _PLAN_AGAIN) from None
        root, splits, shards = stored["outline"]
        paths = tuple(ShardPath(*shard) for shard in shards)
        report = PackReport(**stored["report"] | {"skipped": [Skip(*skip) for skip in stored["report"]["skipped"]]})
        outline = Outline(decode_manifest(root.encode(), store.url), tuple(splits), paths)
        return cls(
            job=stored["job"],
            beside=stored.get("beside", False),
            replaces=stored.get("replaces", False),
            overwrite=stored.get("overwrite", False),
            tasks=stored["tasks"],
            outline=outline,
            report=report,
            scratch=stored["scratch"],
            replication=stored["replication"],
        )


def write_array(claim: Claim, plan: Plan, report: PackReport, tasks: int, scan: Scan, replication: int | None) -> None:
    store = claim.store

    def write(task: int) -> None:
        mine = [ShardTask.of(plan, shard, store, claim.job, scan.skip_errors) for shard in plan.shards[task::tasks]]
        store.write(_task_file(task), encode_tasks([each.for_machines_of(scan.scratch) for each in mine]))

    list(map_in_threads(write, range(min(tasks, len(plan.shards))), 4))
    array = _Array(
        job=claim.job,
        beside=claim.beside,
        replaces=claim.replaces,
        overwrite=claim.overwrite,
        tasks=tasks,
        outline=Outline.of(plan),
        report=report,
        scratch=str(scan.scratch.folder),
        replication=replication,
    )
    store.write(_ARRAY, array.encode())
    scan.scratch.keep()


def discard_array(store: Store, *, keep_summary: bool = False) -> None:
    """Removes the task files and the scratch space. The summary lets a repeated commit say that all is up to date."""
    try:
        array = _Array.read(store)
    except DatasetError:
        return
    if not keep_summary:
        store.delete(_ARRAY)
    remove_lasting_scratch(array.scratch)
    for task in range(min(array.tasks, len(array.outline.shards))):
        store.delete(_task_file(task))


def pack_task(
    output: Location,
    task: int | None = None,
    *,
    workers: int | None = None,
    storage_options: StorageOptions | None = None,
    source_options: StorageOptions | None = None,
    destination_options: StorageOptions | None = None,
    progress: bool = True,
) -> int:
    """Writes one task's shards of a pack that was planned with `tasks=`, and returns how many it wrote.

    Args:
        output: The folder or URL that holds the plan.
        task: The task's number, counted from 0. By default it is `SLURM_ARRAY_TASK_ID`.
        workers: The number of processes. By default it follows the CPUs and the memory.
        storage_options: The settings for URLs, as `pack` was given them. The plan holds none, since they may be secret.
        source_options: Settings for the source only, which replace those of `storage_options`.
        destination_options: Settings for the output only, likewise.
        progress: Shows progress on stderr.
    """
    array, store = _open_array(output, merged_options(storage_options, destination_options))
    source_at = cache(partial(open_store, options=merged_options(storage_options, source_options)))
    task = slurm_array_task() if task is None else task
    if task is None or not 0 <= task < array.tasks:
        raise UsageError(
            f"The plan has tasks 0 to {array.tasks - 1}, and this is {'none of them' if task is None else task}.",
            f"Give --task, or run it with `sbatch --array 0-{array.tasks - 1}`.",
        )
    claim, shards = array.claim(store), array.shards_of(task)
    finished = claim.finished(shards)
    # The commit removes the task's file, so skipped samples are tried again only before it.
    may_mend = any(receipt.skipped for receipt in finished.values()) and store.stat(_task_file(task)) is not None
    if len(finished) == len(shards) and not may_mend:
        return 0
    planned = _read_tasks(claim, array, task, source_at)
    due = (each for each in planned if is_due(finished.get(each.shard.at.path), each.samples))
    with closing(LocalEngine(min(len(shards), worker_count(workers, array.report.shard_size)))) as engine:
        with progress_bar("Packing", len(shards) - len(finished), progress, " shards") as advance:
            written = 0
            for _ in engine.run(write_shard, due):
                written += 1
                advance(1)
        return written


def pack_commit(
    output: Location,
    *,
    storage_options: StorageOptions | None = None,
    destination_options: StorageOptions | None = None,
) -> PackReport:
    """Makes a dataset of what the tasks wrote, or raises an error that names the tasks to run again.

    Args:
        output: The folder or URL that holds the plan.
        storage_options: The settings for that URL.
        destination_options: More settings for it, which replace those of `storage_options`.
    """
    started = time.monotonic()
    array, store = _open_array(output, merged_options(storage_options, destination_options))
    claim = array.claim(store)
    journal = claim.journal()
    if not journal or journal.job != array.job:
        raise DatasetError(f"The plan in {store.url} is of an earlier pack.", _PLAN_AGAIN)
    receipts = claim.finished(array.outline.shards)
    missing = [task for task in range(array.tasks) if any(each.path not in receipts for each in array.shards_of(task))]
    if missing:
        listed = ",".join(map(str, missing))
        raise DatasetError(
            f"{len(missing):,} of {array.tasks:,} tasks have not finished: {listed}.",
            f"Run only those again, as with `sbatch --array {listed}`, then commit.",
        )
    claim.sweep(array.outline.shards)
    manifests, changed = claim.commit(array.outline, receipts)
    if array.replaces:
        store.write(_ARRAY, replace(array, replaces=False).encode())  # From here on, the dataset is this job's own.
    status = "packed" if changed else "up to date"
    discard_array(store, keep_summary=True)
    report = report_outcome(array.report, manifests)
    return replace(report, output=store.url, status=status, seconds=round(time.monotonic() - started, 3))


def _open_array(output: Location, options: StorageOptions) -> tuple[_Array, Store]:
    array = _Array.read(open_store(output, options))
    return array, open_store(output, options, replication=array.replication)


def _task_file(task: int) -> str:
    return f"{JOURNAL_FOLDER}/task-{task:05d}.plan"


def _read_tasks(claim: Claim, array: _Array, task: int, source_at: Callable[[str], Store]) -> Iterator[ShardTask]:
    store = claim.store
    try:
        return decode_tasks(store.read(_task_file(task)), claim.target, array.outline.root.classes, source_at)
    except (MissingFileError, ValueError):
        problem = f"The plan of task {task} in {store.url} is missing, damaged or from another release."
        raise DatasetError(problem, _PLAN_AGAIN) from None
