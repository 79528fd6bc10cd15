"""Makes an output one job's own, and in the end makes a dataset of that job's shards.

While a dataset is in the output, new shards wait beside it. Nothing of it is touched until all of them are written.
"""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from aiinfra_data.dataset.decision import clear_rooms, settle
from aiinfra_data.dataset.incoming import Incoming
from aiinfra_data.dataset.manifest import JOURNAL, MANIFEST, Manifest
from aiinfra_data.dataset.overlap import paths_to_compare, require_unread
from aiinfra_data.dataset.own_files import changed_files, refuse_foreign_files, set_aside
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, FileConflictError, SourceError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.commit import Outline, commit, make_manifests, withdraw
from aiinfra_data.packing.journal import Journal, read_journal
from aiinfra_data.packing.plan import ShardPath
from aiinfra_data.packing.receipts import (
    Receipt,
    finished_shards,
    place_shard,
    receipt_name,
    record_shard,
    written_files,
)
from aiinfra_data.sources.corpus import describe_files
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import list_beside
from aiinfra_data.stores.temporary import sweep

_THREADS = 8


@dataclass(frozen=True)
class Claim:
    store: Store
    job: str
    beside: bool
    """It is true if a dataset is there, so that new shards must wait beside it."""
    replaces: bool
    """It is true if none of that dataset is kept."""
    overwrite: bool = False
    """Without it, the new dataset must hold every sample of the one that is there."""

    @property
    def target(self) -> Store:
        """New shards are written here."""
        return Incoming(self.store) if self.beside else self.store

    def journal(self) -> Journal | None:
        return read_journal(self.target if self.replaces else self.store)

    def finished(self, shards: Sequence[ShardPath]) -> dict[str, Receipt]:
        """Returns the receipts of the shards that are whole, in the dataset or beside it, by the shards' paths."""
        kept = {} if self.replaces else self._finished_in(self.store, shards)
        return kept | self._waiting(shards)

    def sweep(self, shards: Sequence[ShardPath]) -> None:
        """Removes the half-written files of stopped workers."""
        for store in {self.store, self.target}:
            sweep(store, _names_of(shards))

    def commit(self, outline: Outline, receipts: dict[str, Receipt]) -> tuple[dict[str, Manifest], bool]:
        """Makes the dataset. Returns its manifests, and whether any of them had to be written."""
        manifests, incoming = make_manifests(outline, receipts), Incoming(self.store)
        self._require_no_new_changes()
        if self.beside and not self.overwrite:
            self._require_no_new_skips(manifests[""])
        waiting = self._waiting(outline.shards)
        if self.replaces:
            journal = incoming.read(JOURNAL)
            _remove_pack(self.store, self.job)
            self.store.write(JOURNAL, journal)
        elif waiting:
            withdraw(self.store, manifests)

        def move_in(at: ShardPath) -> None:
            place_shard(self.store, self.job, at, waiting[at.path], incoming.move_in)

        list(map_in_threads(move_in, [at for at in outline.shards if at.path in waiting], _THREADS))
        changed = commit(self.store, manifests)
        incoming.clear()
        clear_rooms(self.store)
        return manifests, changed or bool(waiting)

    def _require_no_new_changes(self) -> None:
        """Another machine may have changed the dataset since the output was claimed, and a job array takes long."""
        changed, journal = _changed_dataset(self.store), read_journal(self.store)
        if changed and not (journal and journal.plan == _job_of(changed)):
            raise _would_undo_changes(self.store)

    def _require_no_new_skips(self, root: Manifest) -> None:
        """Refuses to drop samples that the dataset holds. It may be their only copy that can still be read."""
        if not root.skipped:
            return
        skipped_before: set[str] = set()
        with suppress(DatasetError):
            skipped_before = {skip.name for skip in StoredDataset.at(self.store).manifest.skipped}
        if lost := [skip for skip in root.skipped if skip.name not in skipped_before]:
            raise SourceError(
                f"{self.store.url} was left as it is, since these of its files cannot be read from the source now:\n"
                + describe_files(lost),
                "Mend that and run the command again, or add --overwrite to go on without them.",
            )

    def _waiting(self, shards: Sequence[ShardPath]) -> dict[str, Receipt]:
        return self._finished_in(self.target, shards) if self.beside else {}

    def _finished_in(self, store: Store, shards: Sequence[ShardPath]) -> dict[str, Receipt]:
        return finished_shards(store, self.job, shards, list_beside(store, _names_of(shards)).get)


def claim_output(store: Store, journal: Journal, *, overwrite: bool, needed: int, inputs: Sequence[Store]) -> Claim:
    """Makes the output this job's, or refuses. The job writes `needed` bytes, and reads the `inputs`."""
    _account_for_changes(store, overwrite)
    earlier, incoming = read_journal(store), Incoming(store)
    has_dataset = store.stat(MANIFEST) is not None
    if (waiting := read_journal(incoming)) and not journal.is_same_job(waiting):
        incoming.clear()
    if earlier and not overwrite:
        if journal.is_same_job(earlier):
            return Claim(store, journal.job, beside=has_dataset, replaces=False)
        if not journal.mends(earlier):
            raise _different_pack(store, earlier, journal)
    existing = list_beside(store, journal.files)
    refuse_foreign_files(store, (existing.keys() & journal.files).difference(earlier.files if earlier else ()), "pack")
    if earlier:
        _require_unread(store, earlier, inputs)
        _changed_files(store, earlier, journal.job, trust_times=True)
        found = list_beside(store, earlier.files)
        # Only --overwrite allows the old dataset to make room.
        old_bytes = sum(found[name].size for name in earlier.files if name in found) if overwrite else 0
        if has_dataset and incoming.has_room(needed, old_bytes):
            incoming.write(JOURNAL, journal.encode())
            return Claim(store, journal.job, beside=True, replaces=True, overwrite=overwrite)
        incoming.clear()
        _remove_pack(store, journal.job)
    try:
        store.write(JOURNAL, journal.encode(), exclusive=True)
    except FileConflictError:  # Another machine has just begun.
        if (earlier := read_journal(store)) and not journal.is_same_job(earlier):
            raise _different_pack(store, earlier, journal) from None
    return Claim(store, journal.job, beside=False, replaces=False)


def _account_for_changes(store: Store, overwrite: bool) -> None:
    """Refuses to undo changes without --overwrite. With it, the journal is made to name the dataset's present files."""
    if not (dataset := _changed_dataset(store)):
        return
    if not overwrite:
        raise _would_undo_changes(store)
    if not (earlier := read_journal(store)):
        return
    holders = [*dataset.splits_by_folder().items(), ("", dataset.extras())]
    shards = {ShardPath(folder, shard.name): shard for folder, holder in holders for shard in holder.manifest.shards}
    manifests = [MANIFEST, *(posixpath.join(folder, MANIFEST) for folder in dataset.manifest.splits)]
    files = [*manifests, *(path for at in shards for path in (at.path, at.index_path))]
    job = _job_of(dataset)
    list(map_in_threads(lambda at: record_shard(store, job, at, shards[at]), shards, _THREADS))
    for name in set(earlier.files).difference(files):
        store.delete(receipt_name(name))
    store.write(JOURNAL, replace(earlier, plan=job, source="", files=files).encode())


def _changed_dataset(store: Store) -> StoredDataset | None:
    settle(store)
    try:
        dataset = StoredDataset.at(store)
    except DatasetError:
        return None
    return dataset if dataset.manifest.changes else None


def _job_of(changed: StoredDataset) -> str:
    return f"changed to {changed.fingerprint}"


def _would_undo_changes(store: Store) -> DatasetError:
    return DatasetError(
        f"The dataset in {store.url} was changed after it was packed, and a new pack would undo that.",
        "Add --append to add what is new in the source, or --overwrite to replace the dataset.",
    )


def _remove_pack(store: Store, new_job: str) -> None:
    """Removes the pack that is there: its manifests first, and its journal last."""
    if earlier := read_journal(store):
        for name in _changed_files(store, earlier, new_job, trust_times=False):
            set_aside(store, name)
        sweep(store, earlier.files)
        found = list_beside(store, [JOURNAL, *earlier.files])
        for name in (*earlier.files, *map(receipt_name, earlier.files), JOURNAL):
            if name in found:
                store.delete(name)


def _changed_files(store: Store, earlier: Journal, new_job: str, *, trust_times: bool) -> list[str]:
    """Names the pack's files that no longer hold what it wrote. Only a repair of the same pack may go on then."""
    found = list_beside(store, [JOURNAL, *earlier.files])
    written = written_files(store, [name for name in earlier.files if receipt_name(name) in found])
    changed = changed_files(
        store, (found[name] for name in earlier.files if name in found), written, trust_times=trust_times
    )
    if earlier.job != new_job:
        refuse_foreign_files(store, changed, "pack")
    return changed


def _require_unread(store: Store, earlier: Journal, inputs: Sequence[Store]) -> None:
    names = set(map(posixpath.basename, earlier.files))
    paths = (path for source in inputs if source.is_local for path in paths_to_compare(source.url, names))
    require_unread(store, earlier.files, paths, [source for source in inputs if not source.is_local])


def _names_of(shards: Sequence[ShardPath]) -> list[str]:
    return [JOURNAL, MANIFEST, *(path for at in shards for path in (at.path, at.index_path))]


def _different_pack(store: Store, earlier: Journal, journal: Journal) -> DatasetError:
    return DatasetError(
        f"{store.url} holds a different pack: {journal.difference_from(earlier)}.",
        "Add --overwrite to replace it, or choose another output with -o.",
    )
