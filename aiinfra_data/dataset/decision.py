"""Carries a dataset from one state to the next. docs/format.md derives the order of the writes.

A change's files wait in a room of their own. One small file then decides the change, and anyone can finish it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.incoming import Incoming
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, MANIFEST, stays_inside
from aiinfra_data.dataset.manifest_file import fingerprint
from aiinfra_data.dataset.own_files import Written, is_own, set_aside
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import DatasetError, FileConflictError, MissingFileError, StoreError, first_line
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.temporary import is_temporary, sweep

_FOLDER = f"{JOURNAL_FOLDER}/changes"
_SUFFIX = ".decided"
_THREADS = 8


@dataclass(frozen=True)
class Decision:
    base: str
    """The change applies to the dataset with this fingerprint."""
    job: str
    outcome: str
    """The dataset has this fingerprint afterwards."""
    arriving: list[str]
    split_manifests: list[str]
    leaving: list[StoredFile]

    @property
    def name(self) -> str:
        return _decision_name(self.base)

    def encode(self) -> bytes:
        return seal([self.base, self.job, self.outcome, self.arriving, self.split_manifests, self.leaving])

    @classmethod
    def decode(cls, data: bytes) -> "Decision":
        base, job, outcome, arriving, split_manifests, leaving = unseal(data)
        decision = cls(base, job, outcome, arriving, split_manifests, [StoredFile(*file) for file in leaving])
        names = [base, job, *arriving, *split_manifests, *(file.name for file in decision.leaving)]
        if not all(map(stays_inside, names)):
            raise ValueError("a name leads outside the dataset")
        return decision


def room_of(store: Store, base: str, job: str) -> Incoming:
    return Incoming(store, f"{_FOLDER}/{base}/{job}")


def is_overtaken(dataset: StoredDataset, job: str, outcome: str) -> bool:
    """Says whether another change than this job, which leads to `outcome`, was decided after the dataset was opened."""
    decision, now = _read(dataset.store, _decision_name(dataset.fingerprint)), StoredDataset.at(dataset.store)
    if now.fingerprint != dataset.fingerprint:
        return outcome not in now.lineage
    return decision is not None and decision.job != job


def overtaken_error(store: Store) -> DatasetError:
    return DatasetError(
        f"Another command changed {store.url} at the same time, so this one changed nothing.",
        "Run it again when the other has ended.",
    )


def commit_change(
    store: Store, base: str, job: str, manifests: Mapping[str, bytes], arriving: list[str], leaving: list[StoredFile]
) -> None:
    """Makes a change, or refuses because another was decided first.

    The `arriving` files are in the job's room. `manifests` gives the root's, and those of the splits that change.
    """
    for name, data in manifests.items():
        room_of(store, base, job).write(name, data)
    splits = [name for name in manifests if name != MANIFEST]
    decision = Decision(base, job, fingerprint(manifests[MANIFEST]), arriving, splits, leaving)
    # A write that is retried meets its own first try, so the outcome is read back.
    with suppress(FileConflictError):
        store.write(decision.name, decision.encode(), exclusive=True)
    if _read(store, decision.name) == decision:
        _finish(store, decision)
    if decision.outcome not in StoredDataset.at(store).lineage:
        raise overtaken_error(store)


def settle(store: Store) -> bool:
    """Finishes a change that was decided and then killed, and says whether there was one."""
    decisions = list(filter(None, (_read(store, name) for name in decision_names(store))))
    for decision in decisions:
        _finish(store, decision)
    return bool(decisions)


def decision_names(store: Store) -> list[str]:
    return [file.name for file in store.list(_FOLDER) if file.name.endswith(_SUFFIX)]


def clear_rooms(store: Store) -> None:
    """Removes the waiting files of all changes that began on an earlier dataset, since none of them can be made."""
    files = store.list(_FOLDER, recursive=True)
    # The fingerprint is read after the listing, so that a newer change's room is never hit.
    current = _fingerprint_now(store) if files else ""
    for file in files:
        base, _, rest = file.name.removeprefix(f"{_FOLDER}/").partition("/")
        if (rest and base != current) or (is_temporary(base) and current not in base):
            store.delete(file.name)


def _finish(store: Store, decision: Decision) -> None:
    try:
        _take_steps(store, decision)
    except StoreError as error:
        raise StoreError(
            first_line(error),
            f"A change to {store.url} is decided, and cannot be taken back. Mend that, and run the command again. "
            "Any other command that writes to the dataset finishes the change too.",
        ) from None


def _take_steps(store: Store, decision: Decision) -> None:
    """Each step may be done again, also by another machine at the same time.

    Manifests are moved in, since a move uses its file up. So one that comes late cannot undo a newer change.
    """
    room = room_of(store, decision.base, decision.job)
    if _fingerprint_now(store) == decision.base:
        moved = list(map_in_threads(lambda name: _move_in(store, room, name), decision.arriving, _THREADS))
        if all(moved):
            _move_in(store, room, MANIFEST)
        if _fingerprint_now(store) == decision.base != decision.outcome:
            raise DatasetError(
                f"An interrupted change to {store.url} cannot be finished, since some of its new files have gone.",
                f"The dataset is as it was. Remove {join_url(store.url, decision.name)}, and make the change again.",
            )
    if _fingerprint_now(store) == decision.outcome:
        for name in decision.split_manifests:
            if room.stat(name) and (found := store.stat(name)) and not is_own(store, found):
                set_aside(store, name)
            _move_in(store, room, name)
        # The manifest of a split that has gone is removed before its shards are.
        for is_manifest in (True, False):
            files = [file for file in decision.leaving if file.name.endswith(MANIFEST) == is_manifest]
            list(map_in_threads(lambda file: _remove(store, file), files, _THREADS))
        Incoming(store).clear()  # A killed pack or stage may have left removed samples there.
        sweep(store, [MANIFEST, *decision.arriving])
    clear_rooms(store)
    store.delete(decision.name)


def _move_in(store: Store, room: Incoming, name: str) -> bool:
    """Moves a file unless that was done already, and says whether the dataset has a file of that name."""
    try:
        room.move_in(name)
    except StoreError:
        if room.stat(name):
            raise
        return store.stat(name) is not None
    return True


def _remove(store: Store, file: StoredFile) -> None:
    with suppress(MissingFileError):
        if found := store.stat(file.name):
            if is_own(store, found, Written(file.size, file.checksum)):
                store.delete(file.name)
            else:
                set_aside(store, file.name)


def _decision_name(base: str) -> str:
    return f"{_FOLDER}/{base}{_SUFFIX}"


def _read(store: Store, name: str) -> Decision | None:
    try:
        return Decision.decode(store.read(name))
    except MissingFileError:
        return None
    except (ValueError, TypeError, AttributeError):
        raise DatasetError(
            f"The record of an interrupted change, {join_url(store.url, name)}, is damaged.",
            "Remove it, and run `aiinfra verify` to see what the change left.",
        ) from None


def _fingerprint_now(store: Store) -> str:
    """Checks the manifest, since one that was damaged on the way would pass for that of another change."""
    return StoredDataset.at(store).fingerprint if store.stat(MANIFEST) else ""
