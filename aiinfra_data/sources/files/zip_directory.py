"""Lists a zip by parsing its directory into arrays.

`zipfile` is not used because one process lists a zip while all the workers wait. On 300,000 members with Python 3.11,
`zipfile` took 9 to 11 microseconds of CPU and a peak of 660 bytes for each member, before any were turned into arrays.
This module took 2.1 microseconds and 405 bytes. Packing a small member takes about 26 microseconds, which the workers
share, so with four or more workers `zipfile` would take longer than the packing.
"""

import os
import posixpath
import stat
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Place
from aiinfra_data.errors import shell_command
from aiinfra_data.sources.files.lost import is_scratch
from aiinfra_data.sources.files.members import DamagedArchiveError, Members
from aiinfra_data.sources.files.places import ZipMembers
from aiinfra_data.sources.files.remote_files import RemoteFile, Window
from aiinfra_data.sources.files.remote_places import RemoteZipMembers
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.files.zip_members import METHODS, OpenFile, Readable

SPLIT_ZIP = "it is one part of a split zip"
_WRAPPED = "it is over 4 GB but lacks zip64, as macOS's Compress writes it; unpack it with `ditto -xk` on a Mac"
_JOINED = "it is several zips joined end to end, or its directory is damaged"
_RECORD = np.dtype(
    {
        "names": ["signature", "system", "flags", "method", "crc", "stored", "size", "name", "extra", "mode", "header"],
        "formats": ["<u4", "u1", "<u2", "<u2", "<u4", "<u4", "<u4", "<u2", "<u2", "<u2", "<u4"],
        "offsets": [0, 5, 8, 10, 16, 20, 24, 28, 30, 40, 42],
    }
)
_VARIABLE_SIZES = struct.Struct("<28xHHH")
_END, _END64 = struct.Struct("<4xHH2xHII2x"), struct.Struct("<4s12xII8xQQQ")
_LOCATOR_SIZE, _LONGEST_COMMENT = 20, 65535
_ENCRYPTED, _UTF8 = 1, 0x800
_ZIP64, _UNICODE_PATH = 0x0001, 0x7075
_UNIX, _IN_ZIP64_FIELD = 3, 0xFFFFFFFF
_LONGEST_LINK = 4096
_METHOD_NAMES = {1: "shrink", 6: "implode", 20: "zstd", 93: "zstd", 95: "xz", 96: "JPEG", 97: "WavPack", 98: "PPMd"}


def list_zip(path: str, start: int, size: int, encoding: str | None) -> Members:
    with open(path, "rb") as file:
        modified = os.fstat(file.fileno()).st_mtime_ns
        return _list(
            OpenFile(file.fileno()),
            start,
            size,
            encoding,
            place_for=lambda method: ZipMembers(path, method, modified),
            own_path=None if start or is_scratch(path) else path,
        )


def list_remote_zip(file: RemoteFile, encoding: str | None) -> Members:
    window = Window(file, stop=0)
    return _list(window, 0, file.size, encoding, place_for=lambda method: RemoteZipMembers(file, method), own_path=None)


def _list(
    file: Readable,
    start: int,
    size: int,
    encoding: str | None,
    *,
    place_for: Callable[[int], Place],
    own_path: str | None,
) -> Members:
    """`own_path` is the zip's path, if a command could name it."""
    try:
        directory, shift = _read_directory(file, own_path, start, size)
        if shift > start and file.read(4, start) == b"PK\3\4":
            raise DamagedArchiveError(_WRAPPED if (shift - start) % 2**32 == 0 else _JOINED)
        records, positions = _records(directory)
        numbers = _sizes_and_offsets(directory, records, positions)
    except (struct.error, OverflowError):
        raise DamagedArchiveError("the zip's directory is damaged") from None
    sizes, stored, headers = numbers[0], numbers[1], numbers[2] + shift
    if ((numbers < 0).any(axis=0) | (headers < start) | (stored > start + size - headers)).any():
        raise DamagedArchiveError("the zip's directory points outside the file")
    if stored.sum() > size:
        raise DamagedArchiveError("the zip's members overlap")

    names, notes = _names(directory, records, positions, encoding)
    methods, place = np.unique(records["method"], return_inverse=True)
    entries = Entries(
        places=tuple(map(place_for, methods.tolist())),
        names=Strings.of(names),
        place=place.astype(np.int32),
        size=sizes,
        details={"offset": headers, "compressed_size": stored, "crc": records["crc"]},
    )
    wanted = np.array([not name.endswith(b"/") for name in names], bool)
    refused = wanted & ((records["flags"] & _ENCRYPTED > 0) | ~np.isin(records["method"], METHODS))
    problems = [Skip(to_text(names[row]), _refusal(records[row])) for row in np.flatnonzero(refused)]
    is_link = (records["system"] == _UNIX) & (records["mode"] & 0o170000 == stat.S_IFLNK) & (sizes < _LONGEST_LINK)
    problems += [
        Skip(to_text(names[row]), "it has content, but the name of a folder")
        for row in np.flatnonzero(~wanted & (sizes > 0))
    ]
    link_rows = np.flatnonzero(wanted & ~refused & is_link).tolist()
    targets, failures = try_values(entries.take(np.array(link_rows, np.int64)))
    last_rows = {name: row for row, name in enumerate(names)} if link_rows else {}
    links = {}
    for position, (row, target) in enumerate(zip(link_rows, targets, strict=True)):
        if position in failures:
            problems.append(Skip(to_text(names[row]), failures[position]))
        elif last_rows[names[row]] == row:
            links[names[row]] = posixpath.join(posixpath.dirname(names[row]), target or b"")
    return Members(entries.take(wanted & ~refused & ~is_link), links, problems, notes=notes)


def _read_directory(file: Readable, path: str | None, start: int, size: int) -> tuple[bytes, int]:
    """Returns the central directory, and what to add to its offsets, since a zip may follow other data."""
    tail_size = min(size, _END64.size + _LOCATOR_SIZE + _END.size + _LONGEST_COMMENT)
    tail = bytes(file.read(tail_size, start + size - tail_size))
    end = tail.rfind(b"PK\5\6", 0, len(tail) - _END.size + 4)
    if end < 0:
        raise DamagedArchiveError("it is not a whole zip: its directory is missing, as after a broken download")
    disk, first_disk, _, directory_size, offset = _END.unpack_from(tail, end)
    if end >= _END64.size + _LOCATOR_SIZE and tail.startswith(b"PK\6\7", end - _LOCATOR_SIZE):
        end -= _END64.size + _LOCATOR_SIZE
        signature, disk, first_disk, _, directory_size, offset = _END64.unpack_from(tail, end)
        if signature != b"PK\6\6":
            raise DamagedArchiveError("the zip's zip64 directory is damaged")
    if disk or first_disk:
        if path is None:
            raise DamagedArchiveError(f"{SPLIT_ZIP}; put all parts in a local folder and join them")
        command = shell_command(["zip", "-s", "0", path, "--out", "whole.zip"])
        raise DamagedArchiveError(f"{SPLIT_ZIP}; join the parts with `{command}`")
    position = start + size - tail_size + end - directory_size
    if position - offset < start:
        raise DamagedArchiveError("the zip's directory points outside the file")
    pieces = range(0, directory_size, 2**30)  # One read gives under 2 GB.
    directory = b"".join(file.read(min(2**30, directory_size - done), position + done) for done in pieces)
    return directory, position - offset


def _records(directory: bytes) -> tuple[Any, Any]:
    """Returns the fixed fields of each record, and the position at which its name starts."""
    starts, position, unpack = [], 0, _VARIABLE_SIZES.unpack_from
    while position < len(directory):
        starts.append(position)
        position += _RECORD.itemsize + sum(unpack(directory, position))
    if position != len(directory):
        raise struct.error
    records = np.frombuffer(b"".join([directory[start : start + _RECORD.itemsize] for start in starts]), _RECORD)
    if (records["signature"] != 0x02014B50).any():
        raise struct.error
    return records, np.array(starts, np.int64) + _RECORD.itemsize


def _extra_fields(directory: bytes, position: int, size: int) -> Iterator[tuple[int, bytes]]:
    end = position + size
    while position + 4 <= end:
        kind, length = struct.unpack_from("<HH", directory, position)
        yield kind, directory[position + 4 : min(end, position + 4 + length)]
        position += 4 + length


def _sizes_and_offsets(directory: bytes, records: Any, positions: Any) -> Any:
    """Returns three rows: the sizes, the compressed sizes and the offsets. Large ones come from the zip64 field."""
    numbers = np.stack([records["size"], records["stored"], records["header"]]).astype(np.int64)
    wide = numbers == _IN_ZIP64_FIELD
    rows = np.flatnonzero(wide.any(axis=0))
    extras = zip((positions + records["name"])[rows].tolist(), records["extra"][rows].tolist(), strict=True)
    found: list[int] = []
    for (position, size), count in zip(extras, wide.sum(axis=0)[rows].tolist(), strict=True):
        found += struct.unpack_from(f"<{count}q", dict(_extra_fields(directory, position, size)).get(_ZIP64, b""))
    numbers.T[wide.T] = found
    return numbers


def _names(directory: bytes, records: Any, positions: Any, encoding: str | None) -> tuple[list[bytes], list[str]]:
    """Returns the names in UTF-8 with forward slashes, and a note if their encoding had to be guessed."""
    names = Strings(directory, positions, positions + records["name"]).tolist()
    guessed = []
    for row in [row for row, name in enumerate(names) if not name.isascii() or b"?" in name]:
        raw = names[row]
        extras = dict(_extra_fields(directory, int(positions[row]) + len(raw), int(records["extra"][row])))
        unicode_path = extras.get(_UNICODE_PATH, b"")
        if unicode_path[5:] and unicode_path[1:5] == struct.pack("<I", zlib.crc32(raw)):
            names[row] = unicode_path[5:]
        elif not records["flags"][row] & _UTF8:
            try:
                names[row] = raw.decode(encoding or "utf-8").encode()
            except UnicodeError:
                if encoding:
                    raise DamagedArchiveError(
                        f"the name {raw!r} is not {encoding}; try another --zip-encoding"
                    ) from None
                guessed.append(raw.decode("cp437"))
                names[row] = guessed[-1].encode()
    notes = []
    if guessed:
        notes.append(
            f"{len(guessed):,} names are not UTF-8 and were read as cp437, such as {guessed[0]!r}. "
            "If that looks wrong, add --zip-encoding with gbk, cp932, cp949, cp866 or the like."
        )
    return [name.replace(b"\\", b"/") for name in names], notes


def _refusal(record: Any) -> str:
    if record["flags"] & _ENCRYPTED:
        return "it is encrypted; unzip it with its password first"
    method = int(record["method"])
    name = _METHOD_NAMES.get(method, "an unknown method")
    return f"it is compressed with {name} (zip method {method}); unpack it with 7z first"
