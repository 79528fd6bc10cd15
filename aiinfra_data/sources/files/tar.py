"""Lists a tar, and notices what `tarfile` passes over in silence: a cut, a hole or a damaged header."""

import io
import lzma
import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from zlib_ng import gzip_ng, zlib_ng

from aiinfra_data.base.sizes import KB, MB, format_size
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.joined_streams import JoinedStreams
from aiinfra_data.sources.files.members import DamagedArchiveError, Members, tidy
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.files.values import require_room
from aiinfra_data.sources.scratch import Scratch

_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")  # A zstd file may start with one, as all from pzstd do.
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_LONG_NAME_TYPES = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_LARGEST_HEADER, _MOST_GLOBAL_FIELDS = 4 * MB, 256
_MANY_DIGITS = re.compile(rb"(?<!\d)\d{512}")
_USUAL_END = tarfile.RECORDSIZE + 2 * tarfile.BLOCKSIZE
_LONGEST_END = 16 * 1024 * MB  # No padding is this long, and reading it would take minutes.
_SUSPECT_RATIO = 100


def compression_of(head: bytes) -> str | None:
    if head[257:262] == b"ustar":  # A plain tar starts with a name, which could be anything.
        return None
    if _SKIPPABLE_FRAME.match(head):
        return "zstd"
    return next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)


def open_decompressed(path: str) -> IO[bytes]:
    """Opens a file's content, whether or not it is compressed."""
    with open(path, "rb") as file:
        compression = compression_of(file.read(512))
    return _decompressed(path, compression) if compression else open(path, "rb")


def _decompressed(file: str | io.FileIO, compression: str) -> IO[bytes]:
    if compression == "zstd":
        import pyarrow

        return cast(IO[bytes], pyarrow.input_stream(file, compression="zstd"))
    if compression == "gzip":
        return cast(IO[bytes], gzip_ng.open(file, "rb"))  # type: ignore[no-untyped-call]
    return io.BufferedReader(JoinedStreams(io.FileIO(file) if isinstance(file, str) else file, compression))


DECOMPRESSION_ERRORS: Any = (OSError, EOFError, lzma.LZMAError, zlib_ng.error)


class _SmallReads(io.FileIO):
    """Gives a decompressor little at a time, so that the position shows how much of the file it has used."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.size = os.fstat(self.fileno()).st_size
        self._step = max(64, self.size // 4096)

    def read(self, size: int | None = -1) -> bytes:
        return super().read(self._step if size is None or size < 0 else min(size, self._step))

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: self._step]) or 0

    def repeats_itself(self) -> bool:
        """Says whether all parts of the file can be compressed again, as only long runs of the same bytes can."""
        samples = (os.pread(self.fileno(), 64 * KB, self.size * part // 32) for part in range(32))
        return all(2 * len(zlib_ng.compress(sample)) < len(sample) for sample in samples)


def decompress(path: str, compression: str, name: str, scratch: Scratch) -> tuple[str, int]:
    """Writes a plain copy to scratch, and returns its path and size."""
    spool = scratch.new_spool()

    def pieces(file: _SmallReads, stream: IO[bytes]) -> Iterator[bytes]:
        for count, piece in enumerate(iter(lambda: stream.read(MB), b""), 1):
            yield piece
            # The start of a file foretells its whole size only if the rest is of the same kind.
            if count % 32 == 0 and spool.size > _SUSPECT_RATIO * file.tell() and file.repeats_itself():
                require_room(scratch, spool.size * (file.size - file.tell()) // file.tell(), name)

    with _SmallReads(path) as file:
        try:
            with _decompressed(file, compression) as stream:
                spool.write(pieces(file, stream))
        except DECOMPRESSION_ERRORS as error:
            stop_on_machine_trouble(error, name)
            raise DamagedArchiveError(f"its compressed data is cut short or damaged ({error})") from None
    return spool.path, spool.size


class _CheckedMember(tarfile.TarInfo):
    """Checks an extended header before `tarfile` reads it, which would take any size and pass over a hole."""

    __slots__ = ()

    def _proc_member(self, archive: Any) -> Any:  # The source of `tarfile` names this as the method to override.
        if self.type in _PAX_TYPES or self.type in _LONG_NAME_TYPES:
            if not 0 <= self.size <= _LARGEST_HEADER or len(archive.pax_headers) > _MOST_GLOBAL_FIELDS:
                raise DamagedArchiveError(f"the tar has a header that is too large, at byte {self.offset:,}")
            position = archive.fileobj.tell()
            text = archive.fileobj.read(self.size)
            archive.fileobj.seek(position)
            if not _is_whole_header(text, is_pax=self.type in _PAX_TYPES):
                raise DamagedArchiveError(f"the tar is cut short or damaged at byte {self.offset:,}")
        return super()._proc_member(archive)  # type: ignore[misc]


def _is_whole_header(text: bytes, *, is_pax: bool) -> bool:
    if not is_pax:
        return b"\0" not in text[:-1]
    # On a long run of digits, older versions of `tarfile` take quadratic time.
    return not text or (text[:1].isdigit() and text.endswith(b"\n") and not _MANY_DIGITS.search(text))


def walk_tar(
    file: IO[bytes], start: int, size: int, note: Callable[[str], None] | None = None
) -> Iterator[tarfile.TarInfo]:
    """Yields the members of the tar at `start`. Their offsets count from the start of the file, not of the tar."""
    file.seek(start)
    last = None
    try:
        archive: Any = tarfile.TarFile(fileobj=file, tarinfo=_CheckedMember, encoding="utf-8", errors="surrogateescape")
        while member := archive.next():
            archive.members.clear()
            if member.size < 0 or not member.offset < archive.offset <= start + size:
                raise DamagedArchiveError(f"the tar is cut short in {member.name}")
            last = member
            yield member
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise DamagedArchiveError(f"it is not a tar, or it is cut short or damaged ({error})") from None
    rest, place = start + size - archive.offset, f"at byte {archive.offset - start:,}"
    if rest < tarfile.BLOCKSIZE:
        raise DamagedArchiveError(f"the tar is cut short or damaged {place}")
    if rest > _USUAL_END and (last is None or _ends_in_zeros(file, last)):
        raise DamagedArchiveError(f"the tar is damaged {place}: it has a hole there, as after an unfinished download")
    if rest > _LONGEST_END or not _holds_only_zeros(file, archive.offset, rest):
        raise DamagedArchiveError(
            f"the tar is cut short or damaged {place}: more follows its end, as after a hole or a second tar"
        )
    if rest > _USUAL_END and note:
        note(f"the last {format_size(rest)} are zeros. Unless that is padding, members are missing: fetch it again.")


def _ends_in_zeros(file: IO[bytes], member: tarfile.TarInfo) -> bool:
    """Says whether the zeros at the end of a tar begin inside its last member, which padding does not."""
    count = min(member.size, tarfile.BLOCKSIZE)
    if not count or not member.isreg() or member.issparse():
        return False
    return _holds_only_zeros(file, member.offset_data + member.size - count, count)


def _holds_only_zeros(file: IO[bytes], start: int, size: int) -> bool:
    file.seek(start)
    counts = (min(MB, size - done) for done in range(0, size, MB))
    return all(file.read(count) == bytes(count) for count in counts)


def list_tar(path: str, start: int, size: int) -> Members:
    names: list[bytes] = []
    sizes: list[int] = []
    offsets: list[int] = []
    links: dict[bytes, bytes] = {}
    problems: list[Skip] = []
    notes: list[str] = []
    latest: dict[bytes, int] = {}  # It gives the row of each name, and is filled only when a hard link needs it.
    looked_at = 0
    with open(path, "rb") as file:
        place = FileRanges(path, modified=os.fstat(file.fileno()).st_mtime_ns)
        for member in walk_tar(file, start, size, notes.append):
            name, row = to_bytes(member.name), None
            if member.islnk():
                # A hard link has the content that its target had then, whatever replaces the target later.
                latest.update((tidy(names[earlier]), earlier) for earlier in range(looked_at, len(names)))
                looked_at = len(names)
                target = tidy(to_bytes(member.linkname))
                row = None if target in links else latest.get(target)
            if row is not None or (member.isreg() and not member.issparse()):
                names.append(name)
                sizes.append(member.size if row is None else sizes[row])
                offsets.append(member.offset_data if row is None else offsets[row])
                if links:
                    links.pop(tidy(name), None)
            elif member.issym() or member.islnk():
                folder = posixpath.dirname(member.name) if member.issym() else ""
                links[tidy(name)] = to_bytes(posixpath.join(folder, member.linkname))
            elif not member.isdir():
                problems.append(Skip(member.name, "it is a sparse or special file"))
    return Members(Entries.within(place, Strings.of(names), sizes, offset=offsets), links, problems, notes=notes)
