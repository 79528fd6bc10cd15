"""Reads values from wherever they lie."""

import os
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints, value_checksum
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Place
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.corpus import refuse_bad_files
from aiinfra_data.sources.files.folder import READ_AHEAD, read_files, will_need
from aiinfra_data.sources.files.zip_members import DamagedMemberError, Member, read_member, stream_member
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores.local import read_fully

_BATCH_BYTES, _BATCH_VALUES = 16 * MB, 8192
_NEAR = 16 * KB  # Values closer than this are asked for as one range.


def load_values(entries: Entries, buffer: memoryview, offsets: Ints) -> tuple[Hashes, dict[int, str]]:
    """Reads each value to its offset. Returns the checksums, and by row why any value could not be read."""
    checksums = np.zeros(len(entries), np.uint64)
    failures: dict[int, str] = {}
    rows = np.flatnonzero(entries.present)
    rows = rows[np.lexsort((entries.offset[rows], entries.place[rows]))]
    for group in np.split(rows, np.flatnonzero(np.diff(entries.place[rows])) + 1) if len(rows) else ():
        mine, place = entries.take(group), entries.places[entries.place[group[0]]]
        spans = zip(offsets[group].tolist(), (offsets[group] + mine.size).tolist(), strict=True)
        targets = (buffer[start:end] for start, end in spans)
        problems: dict[int, str] = {}
        if place.kind == "folder":
            names = mine.names.tolist()
            names = [name[place.lead :] for name in names] if place.lead else names
            checksums[group] = read_files(place.path, names, targets, problems)
        else:
            checksums[group] = _read_ranges(place, mine, targets, problems)
        failures |= {int(group[position]): reason for position, reason in problems.items()}
    return checksums, failures


def try_values(entries: Entries) -> tuple[list[bytes | None], dict[int, str]]:
    ends = np.cumsum(entries.lengths)
    buffer = memoryview(bytearray(int(entries.lengths.sum())))
    _, failures = load_values(entries, buffer, ends - entries.lengths)
    spans = zip(ends.tolist(), entries.size.tolist(), strict=True)
    return [None if size < 0 else bytes(buffer[end - size : end]) for end, size in spans], failures


def read_values(entries: Entries) -> Iterator[bytes | None]:
    for rows in batches(entries):
        values, failures = try_values(entries.take(rows))
        if failures:
            refuse_bad_files([Skip(entries.names.text(rows.start + row), why) for row, why in failures.items()])
        yield from values


def batches(entries: Entries) -> list[slice]:
    """Runs of rows that are small enough to hold in memory."""
    weights = np.maximum(entries.size, _BATCH_BYTES // _BATCH_VALUES)
    firsts = np.unique((np.cumsum(weights) - weights) // _BATCH_BYTES, return_index=True)[1].tolist()
    return [slice(first, stop) for first, stop in zip(firsts, [*firsts[1:], len(entries)], strict=False)]


def whereabouts(entries: Entries, row: int) -> tuple[str, int] | None:
    """The file and offset at which a value lies verbatim, if it does."""
    place = entries.places[entries.place[row]]
    if place.kind == "folder":
        return os.path.join(place.path, to_text(entries.names[row][place.lead :])), 0
    return (place.path, int(entries.offset[row])) if place.kind == "file" else None


def stream_value(entries: Entries, row: int) -> Iterator[bytes]:
    """One value of any size, in pieces."""
    place, size = entries.places[entries.place[row]], int(entries.size[row])
    path, offset = whereabouts(entries, row) or (place.path, 0)
    try:
        with open(path, "rb", buffering=0) as file:
            if place.kind == "zip":
                yield from stream_member(file.fileno(), place.method, _members(entries.take(slice(row, row + 1)))[0])
            else:
                for done in range(0, size, MB):
                    yield os.pread(file.fileno(), min(MB, size - done), offset + done)
    except (OSError, DamagedMemberError) as error:
        raise SourceError(f"Cannot read {entries.names.text(row)}: {error}.", "Mend it, or --exclude it.") from None


def local_path(entries: Entries, row: int, scratch: Scratch) -> str:
    """A file of its own with the value in it, for libraries that need one."""
    found = whereabouts(entries, row)
    if found and entries.places[entries.place[row]].kind == "folder":
        return found[0]
    spool = scratch.new_spool()
    spool.write(stream_value(entries, row))
    return spool.path


def _read_ranges(place: Place, entries: Entries, targets: Iterator[memoryview], problems: dict[int, str]) -> list[int]:
    checksums = []
    try:
        with open(place.path, "rb", buffering=0) as file:
            descriptor, hints = file.fileno(), _hints(place, entries)
            for position, (member, target) in enumerate(zip(_members(entries), targets, strict=True)):
                while hints and hints[-1][0] < position + READ_AHEAD:
                    will_need(descriptor, *hints.pop()[1:])
                if place.kind == "zip":
                    try:
                        read_member(descriptor, place.method, member, target)
                    except DamagedMemberError as error:
                        problems[position] = f"{error} in {place.path}"
                elif read_fully(descriptor, target, member[0]) < len(target):
                    problems[position] = f"{place.path} is cut short"
                checksums.append(value_checksum(target))
            if place.modified and os.fstat(descriptor).st_mtime_ns != place.modified:
                problems.update(dict.fromkeys(range(len(entries)), f"{place.path} changed after the scan"))
    except OSError as error:
        problems.update(dict.fromkeys(range(len(entries)), f"{place.path} cannot be read ({error.strerror})"))
        return [0] * len(entries)
    if place.kind == "shard":
        for position in np.flatnonzero(np.array(checksums, np.uint64) != entries.check).tolist():
            problems.setdefault(position, f"its checksum does not match in {place.path}")
    return checksums


def _hints(place: Place, entries: Entries) -> list[tuple[int, int, int]]:
    """The first value, offset and size of each range to ask for ahead, last first."""
    starts = entries.offset
    ends = starts + (entries.stored_size + KB if place.kind == "zip" else entries.size)
    apart = (starts[1:] - ends[:-1] > _NEAR) | (starts[1:] // MB != starts[:-1] // MB)
    firsts = np.flatnonzero(np.concatenate([[True], apart]))
    sizes = np.maximum(np.maximum.reduceat(ends, firsts) - starts[firsts], 1)  # 0 would mean the whole file.
    return list(zip(firsts.tolist(), starts[firsts].tolist(), sizes.tolist(), strict=True))[::-1]


def _members(entries: Entries) -> list[Member]:
    columns = (entries.offset, entries.stored_size, entries.size, entries.check)
    return list(zip(*(column.tolist() for column in columns), strict=True))
