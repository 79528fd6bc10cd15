"""Opens a dataset for a change, and makes the change that a command drafts."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.decision import commit_change, is_overtaken, overtaken_error, room_of, settle
from aiinfra_data.dataset.manifest import EXTRAS_FORMAT, MANIFEST, Manifest
from aiinfra_data.dataset.manifest_file import encode_manifest, fingerprint
from aiinfra_data.dataset.own_files import refuse_foreign_files
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import AiinfraError, StoreError, UsageError, shell_command
from aiinfra_data.host.processes import Engine, LocalEngine
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.changing.revision import EXTRAS, Draft, Revision, plan_revision
from aiinfra_data.packing.changing.stored_values import stored_samples, with_bytes_held
from aiinfra_data.packing.output import sole_writer
from aiinfra_data.packing.receipts import Receipt, finished_shards
from aiinfra_data.packing.write import ShardTask, is_due, release_buffer, worker_count, write_shard
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import list_beside

FINISHED_EARLIER = "A change that had been interrupted was finished first."
_THREADS = 8


@dataclass(eq=False)
class Editor:
    dataset: StoredDataset
    holders: dict[str, StoredDataset]
    """Gives each split by its folder, and the extras under `EXTRAS`. With no splits, the folder is ""."""
    finished_earlier: bool
    """Says whether a change that had been killed was finished on opening."""
    receipts: dict[str, Receipt] = field(default_factory=dict)
    """Says for each shard that `apply` planned what became of it, by its path."""
    _job: str = ""
    _outcome: str = ""

    @property
    def folders(self) -> list[str]:
        return [folder for folder in self.holders if folder != EXTRAS]

    def shards(self, folder: str) -> Iterator[Samples]:
        """Yields the samples of each shard of a folder, from the indexes alone. Their entries hold checksums."""
        holder = self.holders[folder]
        return map_in_threads(lambda shard: stored_samples(holder, shard), holder.manifest.shards, _THREADS)

    def plan(self, draft: Draft) -> Revision:
        return plan_revision(self.dataset, self.holders, draft)

    def local_engine(self, workers: int | None, tasks: int | None = None) -> LocalEngine:
        count = worker_count(workers, self.dataset.manifest.shard_size)
        return LocalEngine(min(count, tasks or count) if self.dataset.store.is_seen_by_other_processes else 1)

    def apply(self, revision: Revision, engine: Engine, *, progress: bool, skip_errors: bool = False) -> bool:
        """Writes the new shards and makes the change, unless every new sample was skipped. Says whether it did."""
        store, self._job = self.dataset.store, revision.job()
        paths = [path for planned, _ in revision.new_shards for path in (planned.at.path, planned.at.index_path)]
        taken = [*paths, *(posixpath.join(folder, MANIFEST) for folder in revision.lists.keys() - self.holders)]
        refuse_foreign_files(store, list_beside(store, taken).keys() & taken, revision.draft.change.command)
        receipts = self.receipts = self._write(revision, engine, progress, skip_errors)
        root = revision.new_root(receipts)
        written = [planned.at for planned, _ in revision.new_shards if receipts[planned.at.path].shard]
        if not (written or any(revision.draft.rewrites.values())):
            room_of(store, self.dataset.fingerprint, self._job).clear()
            return False
        self._commit(revision, root, [path for at in written for path in (at.path, at.index_path)])
        return True

    def refuse_if_overtaken(self) -> None:
        """Another change makes files vanish or appear. The errors that follow from that would hide the cause."""
        store = self.dataset.store
        with suppress(StoreError):
            if is_overtaken(self.dataset, self._job, self._outcome):
                if self._job:
                    room_of(store, self.dataset.fingerprint, self._job).clear()
                raise overtaken_error(store) from None

    def _commit(self, revision: Revision, root: Manifest, arriving: list[str]) -> None:
        old, encoded = self.dataset, encode_manifest(root)
        self._outcome = fingerprint(encoded)
        splits = {
            posixpath.join(folder, MANIFEST): text.encode()
            for folder, text in root.split_manifests.items()
            if root.splits[folder] != old.manifest.splits.get(folder)
        }
        manifests = splits | {MANIFEST: encoded}
        commit_change(old.store, old.fingerprint, self._job, manifests, arriving, revision.leaving(root))

    def _write(self, revision: Revision, engine: Engine, progress: bool, skip_errors: bool) -> dict[str, Receipt]:
        room, root = room_of(self.dataset.store, self.dataset.fingerprint, self._job), revision.root
        found = {file.name: file for file in room.list(recursive=True)}
        receipts = finished_shards(room, self._job, [planned.at for planned, _ in revision.new_shards], found.get)
        due = [each for each in revision.new_shards if is_due(receipts.get(each.planned.at.path), each.samples)]
        total = sum(planned.size for planned, _ in due)
        room.require_space(total)
        tasks = (
            ShardTask(
                room,
                self._job,
                EXTRAS_FORMAT if planned.at.is_extras else root.format,
                root.classes,
                planned,
                samples.compact(),
                skip_errors,
            )
            for planned, samples in due
        )
        try:
            with progress_bar("Writing", total, progress) as advance:
                for number, receipt in engine.run(_write_shard, tasks):
                    receipts[due[number].planned.at.path] = receipt
                    advance(due[number].planned.size)
        finally:
            engine.close()
            release_buffer()
        return receipts


@contextmanager
def editing(store: Store, *, dry_run: bool) -> Iterator[Editor]:
    """Finishes any change that was killed, and opens the dataset. A dry run writes nothing, and takes no lock."""
    _require_changeable(StoredDataset.at(store))
    with nullcontext() if dry_run else sole_writer(store):
        finished_earlier = not dry_run and settle(store)
        dataset = StoredDataset.at(store)
        holders = {folder: split.whole() for folder, split in dataset.splits_by_folder().items()}
        editor = Editor(dataset, holders | {EXTRAS: dataset.extras()}, finished_earlier)
        try:
            yield editor
        except AiinfraError:
            if not dry_run:
                editor.refuse_if_overtaken()
            raise


def _write_shard(task: ShardTask) -> Receipt:
    return write_shard(replace(task, samples=with_bytes_held(task.samples)))


def _require_changeable(dataset: StoredDataset) -> None:
    if not dataset.manifest.shard_size:
        raise UsageError(
            f"Another tool wrote the shards of {dataset.url}, so they are not changed.",
            f"Pack them first: {shell_command(['aiinfra-pack', dataset.url, '-o', 'NEW'])}",
        )
    if dataset.manifest.split:
        raise UsageError(
            f"{dataset.url} is one split of a dataset, which is changed as a whole.",
            "Give the folder that holds the splits. If this is a copy, change the dataset and stage it again.",
        )
