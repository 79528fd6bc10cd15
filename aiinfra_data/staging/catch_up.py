"""Brings an earlier copy of a dataset up to date. It is a change like any other, so readers get one or the other."""

from aiinfra_data.base.hashing import digest
from aiinfra_data.dataset.decision import commit_change, room_of
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.stored import StoredFile
from aiinfra_data.staging.copier import Copier
from aiinfra_data.staging.destination import Destination
from aiinfra_data.staging.plan import StagePlan
from aiinfra_data.stores.temporary import sweep


def catch_up(copier: Copier, place: Destination, plan: StagePlan, due: list[StoredFile], base: str) -> bool:
    """Changes the copy that has the fingerprint `base`. Returns False if the new files do not fit beside the old."""
    manifests = {file.name: plan.closing[file.name] for file in due if file.name.endswith(MANIFEST)}
    job = digest(*plan.closing.values())
    room, leaving = room_of(place.store, base, job), place.leaving()
    arriving = [file for file in due if not file.name.endswith(MANIFEST)]
    names = [file.name for file in arriving]
    place.sweep()
    sweep(room, names)
    place.require_removable([file.name for file in leaving], copier.source.store)
    if not room.has_room(sum(file.size for file in due), sum(file.size for file in leaving)):
        room.clear()
        return False
    copies = [file for file in arriving if file.name not in plan.closing]
    try:
        copier.copy_lacking(copies, room)
    except BaseException:
        sweep(room, names)
        raise
    for name in plan.closing.keys() & names:
        room.write(name, plan.closing[name])
    with place.without_readers_of([file.name for file in leaving]):
        place.claim(due)
        place.set_damaged_aside(copies)
        commit_change(place.store, base, job, manifests | {MANIFEST: plan.closing[MANIFEST]}, names, leaving)
    place.disown(leaving)
    place.note_copied(copies)
    return True
