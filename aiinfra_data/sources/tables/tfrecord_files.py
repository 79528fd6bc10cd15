"""Reads the records of a TFRecord file, which may be compressed as a whole, and checks their checksums."""

import io
import struct
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

from zlib_ng import zlib_ng

from aiinfra_data.base.record_crc import crc32c, masked
from aiinfra_data.base.sizes import KB, MB, format_size
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.tar import DECOMPRESSION_ERRORS, open_decompressed
from aiinfra_data.sources.tables.advice import or_exclude

_HEADER = struct.Struct("<QI")  # It holds the record's length, and the checksum of that length.
_LENGTH, _CRC = 8, 4
_LARGEST_RECORD = 2**31  # No protobuf message is larger.
_ZLIB_OR_GZIP = 32 + zlib_ng.MAX_WBITS
_READ_ERRORS: Any = (MemoryError, *DECOMPRESSION_ERRORS)


def starts_with_record(head: bytes) -> bool:
    """Says whether these first bytes of a file are those of a TFRecord file, plain or in GZIP or ZLIB."""
    if _is_header(head):
        return True
    try:
        return _is_header(zlib_ng.decompressobj(_ZLIB_OR_GZIP).decompress(head, _HEADER.size))
    except DECOMPRESSION_ERRORS:
        return False


def read_records(path: str, name: str) -> Iterator[bytes]:
    try:
        with _opened(path) as file:
            for number in count():
                if not (header := file.read(_HEADER.size)):
                    return
                yield _record(file, header, number, name)
    except _READ_ERRORS as error:
        stop_on_machine_trouble(error, name)
        raise _damaged(name, str(error) or "a record does not fit in memory") from None


def _record(file: IO[bytes], header: bytes, number: int, name: str) -> bytes:
    if len(header) < _HEADER.size:
        raise _damaged(name, f"it is cut short in record {number:,}")
    if not _is_header(header):
        cause = f"the length of record {number:,} fails its checksum"
        raise _damaged(name, cause if number else "it does not start with a record, so it is damaged or something else")
    length, _ = _HEADER.unpack(header)
    if length > _LARGEST_RECORD:
        raise _damaged(name, f"record {number:,} claims {format_size(length)}, which no tf.train.Example can have")
    record, crc = file.read(length), file.read(_CRC)
    if len(crc) < _CRC:
        raise _damaged(name, f"it is cut short in record {number:,}")
    if masked(crc32c(record)) != int.from_bytes(crc, "little"):
        raise _damaged(name, f"record {number:,} fails its checksum")
    return record


def _damaged(name: str, cause: str) -> SourceError:
    return SourceError(f"Cannot read {one_line(name)} as TFRecord: {cause}.", or_exclude("Fetch it again", name))


def _is_header(head: bytes) -> bool:
    return len(head) >= _HEADER.size and masked(crc32c(head[:_LENGTH])) == _HEADER.unpack_from(head)[1]


def _is_zlib(head: bytes) -> bool:
    """A zlib stream has no mark, but it starts with the method 8 and a check of its first two bytes."""
    return len(head) > 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0


def _opened(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        head = file.read(_HEADER.size)
    # A plain file starts with a length, which may look like the mark of any compression. So it is looked for first.
    if _is_header(head):
        return open(path, "rb", buffering=MB)
    if _is_zlib(head):
        return io.BufferedReader(_ZlibFile(io.FileIO(path)), MB)
    return open_decompressed(path)


class _ZlibFile(io.RawIOBase):
    """Inflates zlib streams, of which a file that was appended to has several."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._stream = zlib_ng.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            pending = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            compressed = pending or self._file.read(64 * KB)
            if self._stream.eof:
                if not compressed:
                    return 0
                self._stream = zlib_ng.decompressobj()
            if data := self._stream.decompress(compressed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not (compressed or self._stream.eof):
                raise EOFError("its compressed stream is cut short")

    def close(self) -> None:
        self._file.close()
        super().close()
