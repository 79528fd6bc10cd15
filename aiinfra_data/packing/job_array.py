"""A pack in three steps, for a job array: one plans, each task writes its shards, and one commits.

No step needs a lock, so the tasks may run on any machines that see the source and the output.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, Skip
from aiinfra_data.dataset.manifest_file import decode_manifest, encode_manifest
from aiinfra_data.errors import DatasetError, MissingFileError, UsageError
from aiinfra_data.host.launchers import slurm_array_task
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.commit import Outline, commit, make_manifests
from aiinfra_data.packing.journal import JOURNAL, finished_shards, read_journal
from aiinfra_data.packing.plan import Plan, ShardPath
from aiinfra_data.packing.report import PackReport, report_outcome
from aiinfra_data.packing.task_files import decode_tasks, encode_tasks
from aiinfra_data.packing.write import ShardTask, worker_count, write_shard
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.scratch import remove_lasting_scratch
from aiinfra_data.stores import Location, Store, open_store
from aiinfra_data.stores.base import list_beside
from aiinfra_data.stores.temporary import sweep

_ARRAY = f"{JOURNAL_FOLDER}/array.json"
_PLAN_AGAIN = "Run the pack command with --tasks N first; shards that are finished stay."


@dataclass(frozen=True)
class _Array:
    """Holds what all tasks and the commit must know. Each task also has a file with its own shards."""

    job: str
    tasks: int
    outline: Outline
    report: PackReport
    scratch: str
    replication: int | None

    def shards_of(self, task: int) -> Sequence[ShardPath]:
        return self.outline.shards[task :: self.tasks]

    def encode(self) -> bytes:
        outline = [encode_manifest(self.outline.root).decode(), self.outline.splits, self.outline.shards]
        return seal(
            {
                "job": self.job,
                "tasks": self.tasks,
                "outline": outline,
                "report": asdict(self.report),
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
        return cls(stored["job"], stored["tasks"], outline, report, stored["scratch"], stored["replication"])


def write_array(
    store: Store, plan: Plan, job: str, report: PackReport, tasks: int, scan: Scan, replication: int | None
) -> None:
    def write(task: int) -> None:
        mine = [ShardTask.of(plan, shard, store, job, scan.skip_errors) for shard in plan.shards[task::tasks]]
        store.write(_task_file(task), encode_tasks(mine))

    list(map_in_threads(write, range(min(tasks, len(plan.shards))), 4))
    store.write(_ARRAY, _Array(job, tasks, Outline.of(plan), report, str(scan.scratch.folder), replication).encode())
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


def pack_task(output: Location, task: int | None = None, *, workers: int | None = None) -> int:
    """Writes one task's shards of a pack that was planned with `tasks=`, and returns how many it wrote.

    Args:
        output: The folder or URL that holds the plan.
        task: The task's number, counted from 0. By default it is `SLURM_ARRAY_TASK_ID`.
        workers: The number of processes. By default it follows the CPUs and the memory.
    """
    array = _Array.read(open_store(output))
    store = open_store(output, replication=array.replication)
    task = slurm_array_task() if task is None else task
    if task is None or not 0 <= task < array.tasks:
        raise UsageError(
            f"The plan has tasks 0 to {array.tasks - 1}, and this is {'none of them' if task is None else task}.",
            f"Give --task, or run it with `sbatch --array 0-{array.tasks - 1}`.",
        )
    finished = finished_shards(store, array.job, array.shards_of(task), store.stat)
    due = len(array.shards_of(task)) - len(finished)
    if due:
        count = min(due, worker_count(workers, array.report.shard_size))
        with closing(LocalEngine(count)) as engine:
            tasks = (each for each in _read_tasks(store, array, task) if each.shard.at.path not in finished)
            list(engine.run(write_shard, tasks))
    return due


def pack_commit(output: Location) -> PackReport:
    """Makes a dataset of what the tasks wrote, or raises an error that names the tasks to run again.

    Args:
        output: The folder or URL that holds the plan.
    """
    started = time.monotonic()
    array = _Array.read(open_store(output))
    store = open_store(output, replication=array.replication)
    journal = read_journal(store)
    if not journal or journal.job != array.job:
        raise DatasetError(f"The plan in {store.url} is of an earlier pack.", _PLAN_AGAIN)
    names = [JOURNAL, *journal.files]
    receipts = finished_shards(store, array.job, array.outline.shards, list_beside(store, names).get)
    missing = [task for task in range(array.tasks) if any(each.path not in receipts for each in array.shards_of(task))]
    if missing:
        listed = ",".join(map(str, missing))
        raise DatasetError(
            f"{len(missing):,} of {array.tasks:,} tasks have not finished: {listed}.",
            f"Run only those again, as with `sbatch --array {listed}`, then commit.",
        )
    manifests = make_manifests(array.outline, receipts)
    sweep(store, names)
    status = "packed" if commit(store, manifests) else "up to date"
    discard_array(store, keep_summary=True)
    report = report_outcome(array.report, manifests)
    return replace(report, output=store.url, status=status, seconds=round(time.monotonic() - started, 3))


def _task_file(task: int) -> str:
    return f"{JOURNAL_FOLDER}/task-{task:05d}.plan"


def _read_tasks(store: Store, array: _Array, task: int) -> Iterator[ShardTask]:
    try:
        return decode_tasks(store.read(_task_file(task)), store, array.outline.root.classes)
    except (MissingFileError, ValueError):
        raise DatasetError(f"The plan of task {task} in {store.url} is missing or damaged.", _PLAN_AGAIN) from None
