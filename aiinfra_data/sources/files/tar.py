"""Lists a tar, and notices what `tarfile` passes over in silence: a cut or a damaged header."""

import bz2
import lzma
import os
import posixpath
import tarfile
from collections.abc import Iterator
from typing import IO, Any, cast

from zlib_ng import gzip_ng, zlib_ng

from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.sources.files.members import DamagedArchiveError, Members
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.scratch import Scratch

_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def compression_of(head: bytes) -> str | None:
    if head[257:262] == b"ustar":  # A plain tar starts with a name, which could be anything.
        return None
    return next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)


def open_decompressed(path: str) -> IO[bytes]:
    """Opens a file's content, whether or not it is compressed."""
    with open(path, "rb") as file:
        compression = compression_of(file.read(512))
    if compression == "zstd":
        import pyarrow

        return cast(IO[bytes], pyarrow.input_stream(path, compression="zstd"))
    openers: dict[str | None, Any] = {"gzip": gzip_ng.open, "bzip2": bz2.open, "xz": lzma.open, None: open}
    return cast(IO[bytes], openers[compression](path, "rb"))


DECOMPRESSION_ERRORS: Any = (OSError, EOFError, lzma.LZMAError, zlib_ng.error)


def decompress(path: str, scratch: Scratch) -> tuple[str, int]:
    """Writes a plain copy to scratch, and returns its path and size."""
    spool = scratch.new_spool()
    try:
        with open_decompressed(path) as stream:
            spool.write(iter(lambda: stream.read(MB), b""))
    except DECOMPRESSION_ERRORS as error:
        raise DamagedArchiveError(f"its compressed data is cut short or damaged ({error})") from None
    return spool.path, spool.size


def walk_tar(file: IO[bytes], start: int, size: int) -> Iterator[tarfile.TarInfo]:
    """Yields the members of the tar at `start`. Their offsets count from the start of the file, not of the tar."""
    file.seek(start)
    try:
        archive: Any = tarfile.TarFile(fileobj=file, encoding="utf-8", errors="surrogateescape")
        while member := archive.next():
            archive.members.clear()
            if member.size < 0 or not member.offset < archive.offset <= start + size:
                raise DamagedArchiveError(f"the tar is cut short in {member.name}")
            yield member
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise DamagedArchiveError(f"it is not a tar, or it is cut short or damaged ({error})") from None
    file.seek(archive.offset)
    rest = start + size - archive.offset
    # What follows the last member must be zeros: anything else is a damaged header, or a second tar.
    if rest < tarfile.BLOCKSIZE or any(file.read(min(rest, MB)).strip(b"\0")):
        raise DamagedArchiveError(f"the tar is cut short or damaged at byte {archive.offset - start:,}")


def list_tar(path: str, start: int, size: int) -> Members:
    names, sizes, offsets, links, problems = [], [], [], {}, []
    with open(path, "rb") as file:
        place = FileRanges(path, modified=os.fstat(file.fileno()).st_mtime_ns)
        for member in walk_tar(file, start, size):
            if member.isreg() and not member.issparse():
                names.append(to_bytes(member.name))
                sizes.append(member.size)
                offsets.append(member.offset_data)
            elif member.issym() or member.islnk():
                folder = posixpath.dirname(member.name) if member.issym() else ""
                links[to_bytes(member.name)] = to_bytes(posixpath.join(folder, member.linkname))
            elif not member.isdir():
                problems.append(Skip(member.name, "it is a sparse or special file"))
    return Members(Entries.within(place, Strings.of(names), sizes, offset=offsets), links, problems)
