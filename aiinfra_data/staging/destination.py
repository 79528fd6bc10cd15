"""The place that a dataset is staged to: what it lacks, and what stage may do to what it holds."""

from collections.abc import Iterable
from contextlib import suppress

from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.parts import PART_FILE
from aiinfra_data.dataset.stored import StoredFile
from aiinfra_data.errors import DatasetError, FileConflictError, StoreError, some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.staging.plan import StagePlan
from aiinfra_data.staging.record import RECORD, Record
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import list_beside
from aiinfra_data.stores.stream import is_intact
from aiinfra_data.stores.temporary import sweep


class Destination:
    def __init__(self, store: Store, plan: StagePlan, job: Record, earlier: Record | None) -> None:
        self._store, self._plan = store, plan
        self._names = [RECORD, *(file.name for file in plan.files)]
        self._found = list_beside(store, self._names)
        self._record = Record(job.fingerprint, job.part, *((earlier.own, earlier.checked) if earlier else ()))

    def clear_other_job(self, due: list[StoredFile]) -> None:
        """Removes the earlier job's files, its manifests first. Files that the new plan needs as they are stay."""
        kept = {file.name for file in self._plan.copies} - {file.name for file in due}
        own = sorted(self._record.own, key=lambda name: (name != MANIFEST, not name.endswith(MANIFEST)))
        for name in own:
            if name not in kept:
                self._store.delete(name)
        self._record.own = [name for name in own if name in kept]
        self._record.checked = {name: mark for name, mark in self._record.checked.items() if name in kept}

    def find_due(self, threads: int, verify: bool, replacing: bool) -> list[StoredFile]:
        """Returns the files that are missing or wrong. Refuses if writing one would replace a foreign file."""
        own, files = set(self._record.own), self._plan.files
        there = [file for file in files if file.name in self._found]
        wrong = {file.name for file in there if self._found[file.name].size != file.size}
        adds_a_part_file = any(name.endswith(PART_FILE) for name in self._plan.closing.keys() - self._found)
        if adds_a_part_file and MANIFEST in self._found:
            wrong |= {MANIFEST} - own  # A part file would change what someone else's dataset means.
        self._refuse_foreign_files(wrong - own)
        if replacing:  # What cannot be right is not worth reading.
            wrong |= {file.name for file in there if file.name in own and not self._is_vouched_for(file)}
        doubtful = [file for file in there if file.name not in wrong and (verify or not self._is_vouched_for(file))]
        for file, intact in zip(doubtful, map_in_threads(self._reads_intact, doubtful, threads), strict=True):
            if not intact:
                self._refuse_foreign_files({file.name} - own)
                wrong.add(file.name)
        due = [file for file in files if file.name in wrong or file.name not in self._found]
        for name in wrong:
            self._record.checked.pop(name, None)
        confirmed = [file for file in doubtful if file.name not in wrong and file.name not in self._plan.closing]
        for file in confirmed:
            self._record.vouch_for(file, self._found[file.name])
        if confirmed and not due:
            with suppress(StoreError):  # A read-only copy is up to date all the same.
                self._record.write(self._store)
        return due

    def claim(self, due: list[StoredFile]) -> None:
        """Records the files as stage's own, before any of them is written."""
        self.sweep()
        self._store.require_space(sum(file.size for file in due))
        self._record.own = sorted({*self._record.own, *(file.name for file in due)})
        try:
            self._record.write(self._store, exclusive=RECORD not in self._found)
        except FileConflictError:  # Another machine has just begun.
            if not self._record.is_same_job(Record.read(self._store) or self._record):
                raise DatasetError(
                    f"Another dataset is being staged to {self._store.url}.", "Choose another destination."
                ) from None

    def note_copied(self, files: list[StoredFile]) -> None:
        """Records that these files are right, so that a later run need not read them again."""
        found = list_beside(self._store, (file.name for file in files))
        for file in files:
            if file.name not in found or found[file.name].size != file.size:
                raise StoreError(f"{file.name} has gone from {self._store.url}.", "Run the same command again.")
            self._record.vouch_for(file, found[file.name])
        self._record.write(self._store)

    def sweep(self) -> None:
        sweep(self._store, self._names)

    def _reads_intact(self, file: StoredFile) -> bool:
        return is_intact(self._store, self._found[file.name], file.size, file.checksum, known_version=None)

    def _is_vouched_for(self, file: StoredFile) -> bool:
        return self._record.vouches_for(file, self._found.get(file.name))

    def _refuse_foreign_files(self, names: Iterable[str]) -> None:
        if names := sorted(names):
            raise DatasetError(
                f"{self._store.url} holds other files that stage did not write: {some_of(names)}.",
                "Stage never replaces those. Choose another destination, or remove them yourself.",
            )
