"""Copies one file at a URL to scratch space, in pieces that a run after a kill need not fetch again."""

import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.base.sizes import MB
from aiinfra_data.host.threads import do_in_threads
from aiinfra_data.sources.files.lost import scratch_lost
from aiinfra_data.sources.files.names import unwritable_names
from aiinfra_data.sources.files.remote_files import RemoteFile
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.unfinished_copies import RESUMABLE
from aiinfra_data.stores import LocalStore
from aiinfra_data.stores.local import explained, read_fully, write_fully

PIECE = 32 * MB
_THREADS = 8
_buffer = ReusedBuffer()

Advance = Callable[[int], object]


def copy_of(file: RemoteFile, scratch: Scratch, name: str = "", advance: Advance | None = None) -> tuple[str, str]:
    """Returns the path of a copy that has this name or the file's own, and a checksum of its content."""
    key = file_checksum(ascii([file.store.resolved_url(), file.name, file.size, file.version, file.content]).encode())
    folder, name = scratch.folder_for_copy(key), name or posixpath.basename(file.name)
    path = str(folder / "copy" / ("file" if unwritable_names([name]) else name))
    # Without a version, nothing would show that the pieces of an earlier run are of the same file.
    record = folder / (RESUMABLE if (file.version or file.content) and file.size > PIECE else "pieces")
    finished = _read_record(record)
    LocalStore(str(folder)).require_space(
        file.size - len(finished) * PIECE, f"{file.url} must be copied there. Point --scratch at a larger disk."
    )

    def note(offset: int, checksum: str) -> None:
        with explained("write", str(record)), open(record, "a") as lines:
            lines.write(f"\n{offset} {checksum}")

    checksum = download(file, path, finished=finished, note=note, advance=advance)
    scratch.watch(path, file.size)
    return path, checksum


def download(
    file: RemoteFile,
    path: str,
    *,
    finished: dict[int, str] | None = None,
    note: Callable[[int, str], None] | None = None,
    advance: Advance | None = None,
) -> str:
    """Returns the checksums of the pieces, joined. A piece that still has its `finished` checksum is not fetched."""
    checksums = dict.fromkeys(range(0, file.size, PIECE), "")
    shows_changes = bool(file.version or file.content)
    if not shows_changes:
        # Pieces from several requests could be of two files, if this one is replaced meanwhile.
        file = replace(file, store=file.store.in_one_request())
    with explained("write", path, file.size):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab", buffering=0) as created:
            if os.fstat(created.fileno()).st_size != file.size:
                created.truncate(file.size)

    def save(offset: int) -> None:
        piece = _buffer.view(min(PIECE, file.size - offset))
        if not os.path.exists(path):
            raise scratch_lost(path)
        with explained("write", path, len(piece)), open(path, "r+b", buffering=0) as copy:
            if finished and offset in finished and read_fully(copy.fileno(), piece, offset) == len(piece):
                checksums[offset] = file_checksum(piece)
            if checksums[offset] != (finished or {}).get(offset):
                file.read_into(offset, piece)
                if os.fstat(copy.fileno()).st_size != file.size:
                    raise scratch_lost(path)  # The write would hide the cut behind zeros.
                write_fully(copy.fileno(), piece, offset)
                checksums[offset] = file_checksum(piece)
                if note:
                    note(offset, checksums[offset])
        if advance:
            advance(len(piece))

    # A server that knows no ranges sends the whole file, which one thread reads from start to end.
    is_parallel = len(checksums) > 1 and (bool(file.name) or (shows_changes and file.store.has_ranges()))
    try:
        do_in_threads(save, list(checksums), _THREADS if is_parallel else 1)
    finally:
        _buffer.release()
    return "".join(checksums.values())


def _read_record(record: Path) -> dict[int, str]:
    """Returns the checksum of each piece that an earlier run fetched, by its offset.

    A line that a kill cut short does no harm, since each piece is checked against its line.
    """
    with suppress(OSError):
        lines = (line.partition(" ") for line in record.read_text(errors="replace").splitlines())
        return {int(offset): checksum for offset, _, checksum in lines if offset.isdecimal() and checksum}
    return {}
