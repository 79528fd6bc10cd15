"""Reads all that an archive holds, with the stock libraries, and notices any bytes that belong to no member."""

import os
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.manifest import stays_inside
from aiinfra_data.errors import AiinfraError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.archives import archive_kind, folder_for
from aiinfra_data.sources.files.discover import MOST_NESTED_ARCHIVES
from aiinfra_data.sources.files.tar import compression_of, decompress
from aiinfra_data.sources.files.zip_members import DEFLATE, DEFLATE64, METHODS, STORED, OpenFile, stream_member
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.tools.compare.things import Thing, read_thing

_ROOT = re.compile(r"^(?:[A-Za-z]:)?/+")
_MOST_LINK_HOPS = 16
_LONGEST_LINK = 4 * KB
_LOCAL_HEADER = struct.Struct("<26xHH")
_LONGEST_DESCRIPTOR = 24  # A zip that was written as a stream repeats each member's sizes after its data.
_ZIP_END, _LONGEST_ZIP_TAIL = struct.Struct("<20xH"), 66 * KB
_ENCRYPTED, _UTF8, _UNICODE_PATH, _UNIX = 1, 0x800, 0x7075, 3
_LMDB_DATABASE_RECORD = 48  # The main database holds a value of this size for each named one.
_MOST_LMDB_DATABASES = 2048


@dataclass(frozen=True)
class ArchiveFile:
    path: str
    name: str
    kind: str
    folder: str
    """The names of its members start with this folder."""
    shut: frozenset[str]
    """The dataset holds the archives of these names as values, so they are compared and not opened."""
    scratch: Scratch
    zip_encoding: str | None
    depth: int = 1


class _Member(NamedTuple):
    name: str
    pieces: Iterable[bytes] = ()
    link: str | None = None
    """Names the target of a link, from the root of the archive."""
    is_hard_link: bool = False
    problem: str = ""
    is_renamed: bool = False


class _UnaccountedError(Exception):
    """Says what an archive holds besides its members."""


def read_archive(archive: ArchiveFile) -> list[Thing]:
    """Returns a thing for each member, also for each of several with one name, and one for any fault of the archive."""
    things: list[Thing] = []
    latest: dict[str, Thing] = {}
    links: list[tuple[str, str]] = []
    prefix = archive.folder and f"{archive.folder}/"
    try:
        for member in _READERS[archive.kind](archive):
            inner = _tidy(member.name)
            name = prefix + inner
            if member.problem or not stays_inside(inner):
                things.append(Thing(name, problem=member.problem or "its name leads outside the archive"))
            elif member.link is None:
                try:
                    if nested := _nested(archive, name, member):
                        things += [thing._replace(is_renamed=True) for thing in nested] if member.is_renamed else nested
                    else:
                        latest[inner] = read_thing(name, member.pieces)._replace(is_renamed=member.is_renamed)
                        things.append(latest[inner])
                except Exception as error:  # The libraries raise many kinds for damaged data.
                    things.append(_failed(name, error))
            elif member.is_hard_link and _tidy(member.link) in latest:
                latest[inner] = Thing(name, latest[_tidy(member.link)].content)
                things.append(latest[inner])
            else:
                links.append((inner, posixpath.normpath(member.link)))
    except Exception as error:
        things.append(_failed(archive.name, error))
    targets = dict(links)
    for inner, target in links:
        for _ in range(_MOST_LINK_HOPS):
            target = targets.get(target, target)
        name = prefix + inner
        if target in latest:
            things.append(Thing(name, latest[target].content))
        else:
            things.append(Thing(name, problem="it is a link that leads to no file in the archive"))
    return things or [Thing(archive.name, problem="it is an archive with no files, and is not in the dataset")]


def _failed(name: str, error: Exception) -> Thing:
    if isinstance(error, AiinfraError):
        raise error  # The scratch space or the machine failed, which says nothing about the archive.
    stop_on_machine_trouble(error, name)
    return Thing(name, problem=str(error) if isinstance(error, _UnaccountedError) else f"it cannot be read ({error})")


def _tidy(name: str) -> str:
    return posixpath.normpath(_ROOT.sub("", name))


def _nested(outer: ArchiveFile, name: str, member: _Member) -> list[Thing]:
    """Returns what an archive inside another holds, or nothing if the member is to be taken as a plain file."""
    kind = archive_kind(name)
    if not kind or name in outer.shut or outer.depth == MOST_NESTED_ARCHIVES or "/." in f"/{name}":
        return []
    if posixpath.basename(name).lower() == "lock.mdb":
        return []
    with _copy(member.pieces, outer.scratch) as path:
        inner = replace(outer, path=path, name=name, kind=kind, folder=folder_for(name), depth=outer.depth + 1)
        return read_archive(inner)


@contextmanager
def _copy(pieces: Iterable[bytes], scratch: Scratch) -> Iterator[str]:
    spool = scratch.new_spool()
    try:
        spool.write(pieces)
        yield spool.path
    finally:
        with suppress(FileNotFoundError):
            os.unlink(spool.path)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    while piece := file.read(MB):
        yield piece


def _tar_members(archive: ArchiveFile) -> Iterator[_Member]:
    with open(archive.path, "rb") as file:
        compression = compression_of(file.read(tarfile.BLOCKSIZE))
        if not compression:
            yield from _plain_tar_members(file)
            return
    with _plain_copy(archive, compression) as path, open(path, "rb") as file:
        yield from _plain_tar_members(file)


@contextmanager
def _plain_copy(archive: ArchiveFile, compression: str) -> Iterator[str]:
    path, _ = decompress(archive.path, compression, archive.name, archive.scratch)
    try:
        yield path
    finally:
        os.unlink(path)


def _plain_tar_members(file: IO[bytes]) -> Iterator[_Member]:
    """Goes on after zeros, where `tarfile` stops, since a hole or a second tar may hide more members."""
    start: int | None = 0
    while start is not None:
        file.seek(start)
        try:
            tar: Any = tarfile.TarFile(fileobj=file, encoding="utf-8", errors="surrogateescape")
        except tarfile.ReadError:
            raise _UnaccountedError(f"the data from byte {start:,} of the tar belongs to no member") from None
        while member := tar.next():
            tar.members.clear()
            if member.size < 0 or tar.offset <= member.offset:
                raise _UnaccountedError(f"the tar is damaged at byte {member.offset:,}")
            if member.issym():
                yield _Member(member.name, link=posixpath.join(posixpath.dirname(member.name), member.linkname))
            elif member.islnk():
                yield _Member(member.name, link=member.linkname, is_hard_link=True)
            elif member.isreg() and not member.issparse():
                yield _Member(member.name, _pieces(tar.extractfile(member)))
            elif not member.isdir():
                yield _Member(member.name, problem="it is a sparse or special file")
        if os.fstat(file.fileno()).st_size < tar.offset + tarfile.BLOCKSIZE:
            raise _UnaccountedError("the tar is cut short")
        following = _next_data(file, tar.offset)
        if following == start:  # Past the start of a file, `tarfile` takes a bad header for the end.
            raise _UnaccountedError(f"the data from byte {start:,} of the tar belongs to no member")
        start = following


def _next_data(file: IO[bytes], position: int) -> int | None:
    """Returns the start of the first block from this position on that is not all zeros."""
    file.seek(position)
    for piece in _pieces(file):
        rest = len(piece.lstrip(b"\0"))
        position += len(piece) - rest
        if rest:
            return position - position % tarfile.BLOCKSIZE
    return None


def _zip_members(archive: ArchiveFile) -> Iterator[_Member]:
    with open(archive.path, "rb") as file, zipfile.ZipFile(file) as opened:
        stray = _stray_bytes(file.fileno(), opened)
        for info in opened.infolist():
            name = _zip_name(info, archive.zip_encoding)
            pieces = _zip_pieces(file.fileno(), opened, info)
            is_link = info.create_system == _UNIX and stat.S_ISLNK(info.external_attr >> 16)
            if name.endswith("/"):
                if info.file_size:
                    yield _Member(name, problem="it is named as a folder, but holds data")
            elif info.flag_bits & _ENCRYPTED or info.compress_type not in METHODS:
                yield _Member(name, problem="it is encrypted, or compressed by a method that cannot be read")
            elif is_link and info.file_size < _LONGEST_LINK:
                yield _Member(name, link=posixpath.join(posixpath.dirname(name), to_text(b"".join(pieces))))
            else:
                yield _Member(name, pieces)
    if stray:
        raise _UnaccountedError(f"{stray:,} bytes of the zip belong to no member")


def _zip_pieces(descriptor: int, opened: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    # `zipfile` cannot read deflate64, and it inflates bzip2 and lzma with no bound on memory.
    method = info.compress_type
    if method == DEFLATE64 or (method not in (STORED, DEFLATE) and info.file_size > 16 * MB):
        place = info.header_offset, info.compress_size, info.file_size, info.CRC
        yield from stream_member(OpenFile(descriptor), method, place)
    else:
        with opened.open(info) as member:
            yield from _pieces(member)


def _stray_bytes(descriptor: int, opened: zipfile.ZipFile) -> int:
    """Counts the bytes before, between and after the members, where a deleted member or a second zip would lie."""
    stray = end = allowed = 0
    for info in sorted(opened.infolist(), key=lambda info: info.header_offset):
        if info.header_offset < end:
            raise _UnaccountedError("the zip's members overlap, or lie outside it")
        if info.header_offset - end > allowed:
            stray += info.header_offset - end
        name_and_extra = _LOCAL_HEADER.unpack(os.pread(descriptor, _LOCAL_HEADER.size, info.header_offset))
        end = info.header_offset + _LOCAL_HEADER.size + sum(name_and_extra) + info.compress_size
        allowed = _LONGEST_DESCRIPTOR
    if opened.start_dir - end > allowed:
        stray += opened.start_dir - end
    tail = os.pread(descriptor, _LONGEST_ZIP_TAIL, max(0, os.fstat(descriptor).st_size - _LONGEST_ZIP_TAIL))
    record = tail.rfind(b"PK\5\6", 0, len(tail) - _ZIP_END.size + 4)
    (comment,) = _ZIP_END.unpack_from(tail, record)
    return stray + len(tail[record + _ZIP_END.size + comment :].strip(b"\0"))


def _zip_name(info: zipfile.ZipInfo, encoding: str | None) -> str:
    """Decodes a name by the rule in docs/layouts.md. `zipfile` takes every name that is not marked for cp437."""
    name = info.orig_filename
    raw = name.encode("utf-8" if info.flag_bits & _UTF8 else "cp437")
    if not raw.isascii() or b"?" in raw:
        if not info.flag_bits & _UTF8:
            with suppress(UnicodeError):
                name = raw.decode(encoding or "utf-8")
        extra = info.extra
        while len(extra) >= 4:
            kind, size = struct.unpack_from("<HH", extra)
            field, extra = extra[4 : 4 + size], extra[4 + size :]
            if kind == _UNICODE_PATH and field[5:] and field[1:5] == struct.pack("<I", zlib.crc32(raw)):
                name = to_text(field[5:])
    return name.replace("\\", "/")


def _lmdb_members(archive: ArchiveFile) -> Iterator[_Member]:
    import lmdb

    with lmdb.open(archive.path, subdir=False, readonly=True, lock=False, max_dbs=_MOST_LMDB_DATABASES) as database:
        # Touching a page that is not there would kill the process.
        if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > os.path.getsize(archive.path):
            raise _UnaccountedError("the LMDB file is cut short")
        with database.begin() as transaction:
            for key, value in transaction.cursor():
                inner = None
                if len(value) == _LMDB_DATABASE_RECORD and b"\0" not in bytes(key):
                    with suppress(lmdb.IncompatibleError, lmdb.NotFoundError):  # The value is an ordinary one.
                        inner = database.open_db(bytes(key), txn=transaction, create=False)
                if inner is None:
                    yield _lmdb_member([bytes(key)], bytes(value))
                    continue
                for inner_key, inner_value in transaction.cursor(inner):
                    yield _lmdb_member([bytes(key), bytes(inner_key)], bytes(inner_value))


def _lmdb_member(keys: list[bytes], value: bytes) -> _Member:
    name = "/".join(map(_lmdb_name, keys))
    return _Member(name, [value], is_renamed=name != to_text(b"/".join(keys)))


def _lmdb_name(key: bytes) -> str:
    text = to_text(key)
    return text if text.isprintable() and stays_inside(text) and not text.startswith(".") else key.hex()


_READERS = {"tar": _tar_members, "zip": _zip_members, "lmdb": _lmdb_members}
