"""Reads values from wherever they lie."""

import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, FilePosition
from aiinfra_data.errors import SourceError, one_line, shell_command
from aiinfra_data.host.threads import do_in_threads
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import refuse_bad_files
from aiinfra_data.sources.files.copies import copy_of
from aiinfra_data.sources.files.holding import with_ranges_held
from aiinfra_data.sources.files.listing import exclude_flags
from aiinfra_data.sources.files.lost import SourceGoneError
from aiinfra_data.sources.files.places import why_unreadable
from aiinfra_data.sources.files.remote_files import STRETCH, THREADS, RemoteFile
from aiinfra_data.sources.files.remote_places import Objects
from aiinfra_data.sources.files.zip_members import DamagedMemberError
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import LocalStore

_BATCH_BYTES, _BATCH_VALUES = 16 * MB, 8192
_HEAD_BYTES = 4096


def load_values(entries: Entries, buffer: memoryview, offsets: Ints) -> tuple[Hashes, dict[int, str]]:
    """Reads each value to its offset in the buffer. Returns the checksums and, by row, why any could not be read."""

    def targets(rows: Ints) -> Iterator[memoryview]:
        spans = zip(offsets[rows].tolist(), (offsets[rows] + entries.size[rows]).tolist(), strict=True)
        return (buffer[start:end] for start, end in spans)

    return load_into(entries, targets)


def load_into(entries: Entries, targets: Callable[[Ints], Iterator[memoryview]]) -> tuple[Hashes, dict[int, str]]:
    """Works like `load_values`, but asks `targets` for the memory of the rows that it is about to read."""
    checksums = np.zeros(len(entries), np.uint64)
    failures: dict[int, str] = {}
    (entries,) = with_ranges_held({"": entries}).values()
    for rows in _rows_by_place(entries):
        values = entries.take(rows)
        checksums[rows], problems = values.place_of(0).read_into(values, targets(rows))
        failures |= {int(rows[position]): reason for position, reason in problems.items()}
    return checksums, failures


def _rows_by_place(entries: Entries) -> list[Ints]:
    """Returns the rows of each place, in the order in which the disk gives them quickest."""
    rows = np.flatnonzero(entries.present)
    if not len(rows):
        return []
    rows = rows[np.lexsort((entries.detail("offset")[rows], entries.detail("inode")[rows], entries.place[rows]))]
    return np.split(rows, np.flatnonzero(np.diff(entries.place[rows])) + 1)


def try_values(entries: Entries) -> tuple[list[bytes | None], dict[int, str]]:
    """Returns the values and, by row, why any could not be read. A missing value is None."""
    ends = np.cumsum(entries.lengths)
    buffer = memoryview(bytearray(int(entries.lengths.sum())))
    _, failures = load_values(entries, buffer, ends - entries.lengths)
    spans = zip(ends.tolist(), entries.size.tolist(), strict=True)
    return [None if size < 0 else bytes(buffer[end - size : end]) for end, size in spans], failures


def read_values(entries: Entries) -> Iterator[bytes | None]:
    for rows in batches(entries):
        values, failures = try_values(entries.take(rows))
        if failures:
            refuse_bad_files([Skip(entries.shown_name(rows.start + row), why) for row, why in failures.items()])
        yield from values


def batches(entries: Entries) -> list[slice]:
    """Returns runs of rows that are small enough to hold in memory."""
    weights = np.maximum(entries.size, _BATCH_BYTES // _BATCH_VALUES)
    firsts = np.unique((np.cumsum(weights) - weights) // _BATCH_BYTES, return_index=True)[1].tolist()
    return [slice(first, stop) for first, stop in zip(firsts, [*firsts[1:], len(entries)], strict=False)]


def runs_of(sizes: Ints, longest: int) -> list[slice]:
    """Cuts samples into runs that are bounded in count and in bytes. A larger sample is a run by itself."""
    runs, first, held = [], 0, 0
    for row, size in enumerate(sizes.tolist()):
        if row > first and (row - first == longest or held + size > _BATCH_BYTES):
            runs.append(slice(first, row))
            first, held = row, 0
        held += size
    return [*runs, slice(first, len(sizes))]


def locate(entries: Entries, row: int) -> FilePosition | None:
    """Returns where a local file holds the value byte for byte, or None if no file does."""
    return entries.place_of(row).locate(entries, row)


def remote_file(entries: Entries, row: int) -> RemoteFile | None:
    """Returns the file at a URL that is just this value, or None if there is none."""
    place = entries.place_of(row)
    return place.file(entries, row) if isinstance(place, Objects) else None


def stream_value(entries: Entries, row: int) -> Iterator[bytes]:
    """Yields one value of any size in pieces."""
    place, name = entries.place_of(row), entries.names.text(row)
    try:
        yield from place.stream(entries, row)
        return
    except OSError as error:
        stop_on_machine_trouble(error, name)
        cause = str(error) if os.path.isdir(place.path) else why_unreadable(place.path, error)
    except DamagedMemberError as error:
        cause = str(error)
    raise SourceError(f"Cannot read {one_line(name)}: {cause}.", f"Mend it, or {offer_to_exclude(name)}.")


def head_of(entries: Entries, row: int) -> bytes:
    """Returns the first bytes of a value, or none if it cannot be read. That is reported when the value is packed."""
    try:
        return next(stream_value(entries, row), b"")[:_HEAD_BYTES]
    except SourceGoneError:
        raise
    except SourceError:
        return b""


def local_path(entries: Entries, row: int, scratch: Scratch) -> str:
    """Returns a file that holds just this value, for libraries that need one. It is a scratch copy if need be."""
    position = locate(entries, row)
    if position and position.is_whole_file:
        return position.path
    if file := remote_file(entries, row):
        return copy_of(file, scratch)[0]
    spool = scratch.new_spool()
    require_room(scratch, int(entries.size[row]), entries.names.text(row))
    spool.write(stream_value(entries, row))
    return spool.path


def copy_ahead(entries: Entries, rows: Iterable[int], scratch: Scratch) -> None:
    """Copies the small ones among these objects many at once, so that `local_path` need not wait for each."""
    files = [file for row in rows if (file := remote_file(entries, row)) and file.size <= STRETCH]
    do_in_threads(lambda file: copy_of(file, scratch), files, THREADS)


def require_room(scratch: Scratch, needed: int, name: str) -> None:
    """Fails at once if what must be unpacked from this file cannot fit, so that it does not fill the disk first."""
    LocalStore(str(scratch.folder)).require_space(
        needed,
        f"{one_line(name)} must be unpacked there. Point --scratch at a larger disk, or {offer_to_exclude(name)}.",
    )


def offer_to_exclude(name: str) -> str:
    return f"leave it out with `{shell_command(exclude_flags(name))}`"
