"""Implements `Place` for each local thing that holds values."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.sample_table import Entries, FilePosition, Place
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.lost import require_as_sealed, source_gone, stop_if_scratch
from aiinfra_data.sources.files.read_ahead import read_files, rows_with_read_ahead
from aiinfra_data.sources.files.remote_files import RemoteFile
from aiinfra_data.sources.files.shard_damage import require_same_shard
from aiinfra_data.sources.files.zip_members import DamagedMemberError, Member, OpenFile, read_member, stream_member
from aiinfra_data.stores.local import read_fully

_Outcome = tuple[list[int], dict[int, str]]


@dataclass(frozen=True)
class Folder:
    """Holds each value as a file of its own."""

    path: str
    prefix_length: int = 0
    """This many bytes of a value's name come before its path in the folder."""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> _Outcome:
        names = entries.names.tolist()
        if self.prefix_length:
            names = [name[self.prefix_length :] for name in names]
        problems: dict[int, str] = {}
        return read_files(self.path, names, entries.detail("modified").tolist(), targets, problems), problems

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return _stream_range(self.locate(entries, row), int(entries.size[row]), int(entries.detail("modified")[row]))

    def locate(self, entries: Entries, row: int) -> FilePosition:
        name = to_text(entries.names[row][self.prefix_length :])
        return FilePosition(os.path.join(self.path, name), offset=0, is_whole_file=True)


@dataclass(frozen=True)
class FileRanges:
    """Holds values as plain ranges of one file, such as a tar, an HDF5 file or a scratch file."""

    path: str
    modified: int = 0
    """The file had this time at the scan, and must still have it when it is read. With 0, it is not checked."""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> _Outcome:
        checksums, problems = [], {}
        offsets = entries.detail("offset")
        try:
            with open(self.path, "rb", buffering=0) as file:
                descriptor = file.fileno()
                rows = rows_with_read_ahead(descriptor, offsets, entries.size)
                for row, offset, target in zip(rows, offsets.tolist(), targets, strict=True):
                    if read_fully(descriptor, target, offset) < len(target):
                        problems[row] = f"{self.path} is cut short"
                    checksums.append(value_checksum(target))
                if _has_changed(self.path, descriptor, self.modified):
                    return _all_failed(entries, f"{self.path} changed after the scan")
        except OSError as error:
            return _all_failed(entries, why_unreadable(self.path, error))
        return checksums, problems

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return _stream_range(self.locate(entries, row), int(entries.size[row]), self.modified)

    def locate(self, entries: Entries, row: int) -> FilePosition:
        return FilePosition(self.path, int(entries.detail("offset")[row]), is_whole_file=False)


@dataclass(frozen=True)
class PackedShard:
    """Holds values as ranges of one of our shards. Each is checked against the checksum in the shard's index."""

    path: str
    modified: int = 0
    """It is checked as that of `FileRanges` is."""
    file: RemoteFile | None = None
    """This is the shard in its dataset. `path` may be only a copy of it."""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> _Outcome:
        checksums, problems = FileRanges(self.path, self.modified).read_into(entries, targets)
        for row in np.flatnonzero(np.array(checksums, np.uint64) != entries.detail("checksum")).tolist():
            problems.setdefault(row, f"its checksum does not match in {self.file.url if self.file else self.path}")
        if problems and self.file:
            require_same_shard(self.file)
        return checksums, problems

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return stream_whole(self, entries, row)

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since a read from there would skip the checksum."""


@dataclass(frozen=True)
class ZipMembers:
    """Holds the members of a zip that share one compression method. Each is checked against its CRC."""

    path: str
    method: int
    modified: int = 0
    """The zip had this time at the scan. It tells a zip that was changed since from a damaged member."""
    shown_as: str = ""
    """Names the zip in messages, if `path` is only a copy of it."""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> _Outcome:
        checksums, problems = [], {}
        # The directory does not give the length of a member's own header, so a little more is asked for.
        sizes_with_header = entries.detail("compressed_size") + KB
        try:
            with open(self.path, "rb", buffering=0) as file:
                descriptor = file.fileno()
                opened = OpenFile(descriptor)
                rows = rows_with_read_ahead(descriptor, entries.detail("offset"), sizes_with_header)
                for row, member, target in zip(rows, members_of(entries), targets, strict=True):
                    try:
                        read_member(opened, self.method, member, target)
                    except DamagedMemberError as error:
                        problems[row] = f"{error} in {self.shown_as or self.path}"
                    checksums.append(value_checksum(target))
                if problems and _has_changed(self.path, descriptor, self.modified):
                    problems = dict.fromkeys(problems, f"{self.path} changed after the scan")
        except OSError as error:
            return _all_failed(entries, why_unreadable(self.path, error))
        return checksums, problems

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        (member,) = members_of(entries.take(slice(row, row + 1)))
        with open(self.path, "rb", buffering=0) as file:
            yield from stream_member(OpenFile(file.fileno()), self.method, member)

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since a member may be compressed and a read from there would skip the CRC."""


@dataclass(frozen=True)
class MadeText:
    """Holds one value that the scan made. It travels with the plan, so workers need no shared scratch space for it."""

    text: str
    path: str = ""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> _Outcome:
        data = self.text.encode()
        for target in targets:
            target[:] = data
        return [value_checksum(data)] * len(entries), {}

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        yield self.text.encode()

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since no file holds the value."""


def stream_whole(place: Place, entries: Entries, row: int) -> Iterator[bytes]:
    """Yields a value in one piece, for a place that can check only the whole of it."""
    value = bytearray(int(entries.size[row]))
    _, problems = place.read_into(entries.take(slice(row, row + 1)), iter([memoryview(value)]))
    if problems:
        raise DamagedMemberError(problems[0])
    yield bytes(value)


def why_unreadable(path: str, error: OSError) -> str:
    """Says why a file that holds values cannot be read, or raises an error if it is not the file's fault."""
    stop_on_machine_trouble(error, path)
    stop_if_scratch(path)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        raise source_gone(path) from None
    return f"{path} cannot be read ({error.strerror})"


def _has_changed(path: str, descriptor: int, modified: int) -> bool:
    """Says whether a source file was changed after the scan. For a scratch file, that is an error."""
    require_as_sealed(path, descriptor)
    if not modified or (os.fstat(descriptor).st_mtime_ns - modified) % 2**64 == 0:
        return False
    stop_if_scratch(path)
    return True


def _stream_range(start: FilePosition, size: int, modified: int) -> Iterator[bytes]:
    with open(start.path, "rb", buffering=0) as file:
        for done in range(0, size, MB):
            piece = bytearray(min(MB, size - done))
            count = read_fully(file.fileno(), memoryview(piece), start.offset + done)
            if _has_changed(start.path, file.fileno(), modified) or count < len(piece):
                raise DamagedMemberError(f"{start.path} is cut short, or changed after the scan")
            yield bytes(piece)


def _all_failed(entries: Entries, reason: str) -> _Outcome:
    return [0] * len(entries), dict.fromkeys(range(len(entries)), reason)


def members_of(entries: Entries) -> list[Member]:
    columns = (entries.detail("offset"), entries.detail("compressed_size"), entries.size, entries.detail("crc"))
    return list(zip(*(column.tolist() for column in columns), strict=True))
