"""The place that a dataset is staged to: what it lacks, and what stage may do to what it holds."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.decision import clear_rooms
from aiinfra_data.dataset.incoming import Incoming
from aiinfra_data.dataset.manifest import MANIFEST, METADATA
from aiinfra_data.dataset.manifest_file import fingerprint
from aiinfra_data.dataset.overlap import require_unread
from aiinfra_data.dataset.own_files import changed_files, refuse_foreign_files, set_aside
from aiinfra_data.dataset.parts import PART_FILE
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import DatasetError, FileConflictError, StoreError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.staging.plan import StagePlan
from aiinfra_data.staging.record import RECORD, Record
from aiinfra_data.staging.strays import find_strays, strays_error
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.base import list_beside
from aiinfra_data.stores.locks import locked
from aiinfra_data.stores.stream import is_intact
from aiinfra_data.stores.temporary import sweep


class Destination:
    def __init__(self, store: Store, plan: StagePlan, job: Record, earlier: Record | None, *, is_related: bool) -> None:
        """`is_related` says whether the earlier job's dataset is another state or part of the one that is planned."""
        self.store, self.incoming, self._plan = store, Incoming(store), plan
        self.holds_other_job = earlier is not None and not job.is_same_job(earlier)
        self._earlier, self._is_related = earlier or job, is_related
        own, checked, roots = self._earlier.own, self._earlier.checked, self._earlier.roots
        self._record = Record(job.fingerprint, job.part, list(own), dict(checked), roots)
        self._record.note_root(fingerprint(plan.closing[MANIFEST]), job.fingerprint)
        self._written = self._record.written()
        self._names = [RECORD, *(file.name for file in plan.files), *own]
        self._found = list_beside(store, self._names)
        self._has_record = RECORD in self._found

    def find_due(self, threads: int, verify: bool, progress: bool) -> list[StoredFile]:
        """Returns the files that are missing or wrong. Refuses if writing one would replace a foreign file."""
        own, files = set(self._record.own), self._plan.files
        there = [file for file in files if file.name in self._found]
        wrong = {file.name for file in there if self._found[file.name].size != file.size}
        adds_a_part_file = any(name.endswith(PART_FILE) for name in self._plan.closing.keys() - self._found)
        if adds_a_part_file and MANIFEST in self._found:
            wrong |= {MANIFEST} - own  # A part file would change what someone else's dataset means.
        refuse_foreign_files(self.store, wrong - own, "stage")
        if self.holds_other_job:  # What cannot be right is not worth reading.
            wrong |= own & {file.name for file in there if not self._record.expects(file)}
            wrong |= own & self._plan.closing.keys()
        doubtful = [file for file in there if file.name not in wrong and (verify or not self._is_vouched_for(file))]
        reads_shards = any(file.name not in self._plan.closing for file in doubtful)
        with progress_bar("Checking", sum(file.size for file in doubtful), progress and reads_shards) as advance:
            for file, intact in zip(doubtful, map_in_threads(self._reads_intact, doubtful, threads), strict=True):
                if not intact:
                    refuse_foreign_files(self.store, {file.name} - own, "stage")
                    wrong.add(file.name)
                advance(file.size)
        due = [file for file in files if file.name in wrong or file.name not in self._found]
        confirmed = [file for file in doubtful if file.name not in wrong and file.name not in self._plan.closing]
        for file in confirmed:
            self._record.vouch_for(file, self._found[file.name])
        if confirmed and not due:
            with suppress(StoreError):  # A read-only copy is up to date all the same.
                self._record.write(self.store)
        return due

    def clear_strays(self, source: StoredDataset, *, overwrite: bool) -> None:
        """Refuses to leave stale shards beside the copy. Nothing proves whose they are, so they are never deleted."""
        known = set(self._names)
        strays = find_strays(self.store, self._found.keys() - known, known, is_changed=bool(source.manifest.ancestors))
        if not strays:
            return
        if not overwrite:
            raise strays_error(self.store, strays)
        self._require_no_source(strays, source.store)
        for name in strays:
            set_aside(self.store, name)

    def require_replaceable(self, due: list[StoredFile], source: Store) -> None:
        """Refuses if someone reads the other job's files, or if they are another dataset's and have changed."""
        with self._without_readers(self._record.own):
            self._require_no_source(self._doomed(due), source)
        if not self._is_related:
            refuse_foreign_files(self.store, self._changed(self._doomed(due), trust_times=True), "stage")

    def leaving(self) -> list[StoredFile]:
        """Lists stage's files that the plan no longer has, with the checksums that they were written with."""
        planned = {file.name for file in self._plan.files}
        return [
            StoredFile(name, self._found[name].size, self._written[name].checksum if name in self._written else "")
            for name in self._record.own
            if name in self._found and name not in planned
        ]

    def require_removable(self, names: Sequence[str], source: Store) -> None:
        """Refuses if a job or this command reads these files."""
        with self.without_readers_of(names):
            self._require_no_source([*names, *(self._plan.closing.keys() & self._found)], source)

    def without_readers_of(self, names: Sequence[str]) -> AbstractContextManager[None]:
        """Keeps readers out of the splits that these files are shards of. Those of other splits go on."""
        folders = {posixpath.dirname(name) for name in names if METADATA not in name.split("/")}
        return self._without_readers([posixpath.join(folder, MANIFEST) for folder in sorted(folders)])

    def can_keep_other_job(self, due: list[StoredFile]) -> bool:
        """Says whether a whole dataset is here, and the new files fit beside it."""
        old_bytes = sum(self._found[name].size for name in self._doomed(due))
        return MANIFEST in self._found and self.incoming.has_room(sum(file.size for file in due), old_bytes)

    def clear_other_job(self, due: list[StoredFile]) -> None:
        """Removes the other job's files, its manifests first. Files that the new plan needs as they are stay."""
        self._found = list_beside(self.store, self._names)
        doomed = self._doomed(due)
        damaged = set(self._changed(doomed, trust_times=False))
        if not self._is_related:
            refuse_foreign_files(self.store, damaged, "stage")
        with self._without_readers(self._record.own):
            self._earlier.write(self.store)  # Once the manifests have gone, only the record names the files.
            self._has_record = True
            for name in doomed:
                if name in damaged:
                    set_aside(self.store, name)
                else:
                    self.store.delete(name)
                del self._found[name]
        self._record.keep_only(self._found)
        self.holds_other_job = False

    def disown(self, files: list[StoredFile]) -> None:
        self._record.keep_only({*self._record.own, *self._record.checked} - {file.name for file in files})

    def is_taken(self, file: StoredFile) -> bool:
        """Says whether the copy must wait beside the dataset, since it replaces something that is there."""
        return self.holds_other_job or file.name in self._found

    def claim(self, due: list[StoredFile]) -> None:
        """Records the files as stage's own, before any of them is written."""
        self._record.own = sorted({*self._record.own, *(file.name for file in due)})
        for file in due:
            self._record.announce(file)
        try:
            self._record.write(self.store, exclusive=not self._has_record)
        except FileConflictError:  # Another machine has just begun.
            if not self._record.is_same_job(Record.read(self.store) or self._record):
                raise self._busy_error() from None

    def write_record(self) -> None:
        self._record.write(self.store)

    def with_splits(self, names: Sequence[str], plan: StagePlan) -> "Destination":
        """Returns the place for a plan that also has these splits, which another machine has staged meanwhile."""
        manifests = (posixpath.join(name, MANIFEST) for name in names)
        if any(self.store.read(name) != plan.closing[name] for name in manifests):
            raise self._busy_error()
        self._record.take_over([file for file in plan.files if file.name.partition("/")[0] in names])
        return Destination(self.store, plan, self._record, self._record, is_related=True)

    def note_copied(self, files: list[StoredFile]) -> None:
        """Records that these files are right, so that a later run need not read them again."""
        found = list_beside(self.store, (file.name for file in files))
        for file in files:
            if file.name not in found or found[file.name].size != file.size:
                raise StoreError(f"{file.name} has gone from {self.store.url}.", "Run the same command again.")
            self._record.vouch_for(file, found[file.name])
        self._record.write(self.store)

    def finish(self, due: list[StoredFile], waiting: list[StoredFile], threads: int) -> None:
        """Moves the waiting copies in, and then writes the files that make a dataset of all."""
        self.set_damaged_aside(due)
        if waiting:
            list(map_in_threads(self.incoming.move_in, (file.name for file in waiting), threads))
            self.note_copied(waiting)
        for file in due:
            if file.name in self._plan.closing:
                self.store.write(file.name, self._plan.closing[file.name])
        self.incoming.clear()
        clear_rooms(self.store)

    def set_damaged_aside(self, due: list[StoredFile]) -> None:
        replaced = [self._found[file.name] for file in due if file.name in self._found]
        for name in changed_files(self.store, replaced, written={}):
            set_aside(self.store, name)

    def sweep(self) -> None:
        for store in (self.store, self.incoming):
            sweep(store, self._names)

    def _busy_error(self) -> DatasetError:
        return DatasetError(f"Another dataset is being staged to {self.store.url}.", "Choose another destination.")

    def _doomed(self, due: list[StoredFile]) -> list[str]:
        """Lists the other job's files that must go, in an order in which it is safe to remove them."""
        kept = {file.name for file in self._plan.copies} - {file.name for file in due}
        names = (name for name in self._record.own if name in self._found and name not in kept)
        return sorted(names, key=lambda name: (name != MANIFEST, not name.endswith(MANIFEST)))

    def _require_no_source(self, names: Sequence[str], source: Store) -> None:
        paths = [join_url(source.url, file.name) for file in self._plan.files] if source.is_local else []
        folders = {posixpath.dirname(posixpath.dirname(name)) for name in self._plan.closing}
        require_unread(self.store, names, paths, map(source.below, folders))

    def _changed(self, names: Sequence[str], *, trust_times: bool) -> list[str]:
        files = (self._found[name] for name in names)
        return changed_files(self.store, files, self._written, trust_times=trust_times)

    @contextmanager
    def _without_readers(self, names: Sequence[str]) -> Iterator[None]:
        """Refuses if a reader on this machine holds a manifest among these names, and keeps new ones out meanwhile.

        A reader locks the manifest's folder, which outlasts a change. One of an earlier release locks the file alone.
        """
        manifests = [name for name in names if name.endswith(MANIFEST)] if self.store.is_local else []
        with ExitStack() as locks:
            for name in (*map(posixpath.dirname, manifests), *manifests):
                with suppress(FileNotFoundError):
                    if locks.enter_context(locked(join_url(self.store.url, name), wait=False)) is None:
                        raise DatasetError(
                            f"A job on this machine is reading the dataset in {self.store.url}.",
                            "Run the same command again when it has ended, or choose another destination.",
                        )
            yield

    def _reads_intact(self, file: StoredFile) -> bool:
        return is_intact(self.store, self._found[file.name], file.size, file.checksum, known_version=None)

    def _is_vouched_for(self, file: StoredFile) -> bool:
        return self._record.vouches_for(file, self._found.get(file.name))
