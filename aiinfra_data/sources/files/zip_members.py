"""Reads one member of a zip, never past its declared size, and checks its CRC."""

import bz2
import lzma
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from zlib_ng import zlib_ng  # Its CRC and inflate are several times as fast as zlib's.

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.stores.local import read_fully

STORED, DEFLATE, DEFLATE64, BZIP2, LZMA = 0, 8, 9, 12, 14
METHODS = (STORED, DEFLATE, DEFLATE64, BZIP2, LZMA)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DAMAGE: Any = (zlib_ng.error, lzma.LZMAError, OSError, ValueError, EOFError, struct.error)

Member = tuple[int, int, int, int]
"""Holds the offset of the local header, the compressed size, the size and the CRC."""


class DamagedMemberError(Exception):
    """Says why one value of a zip or a shard cannot be trusted."""


class Readable(Protocol):
    """Gives the bytes of a zip at any offset, and less than was asked for only at its end."""

    def read(self, size: int, offset: int) -> Bytes: ...

    def read_into(self, target: memoryview, offset: int) -> int: ...


class OpenFile(NamedTuple):
    descriptor: int

    def read(self, size: int, offset: int) -> Bytes:
        return os.pread(self.descriptor, size, offset)

    def read_into(self, target: memoryview, offset: int) -> int:
        return read_fully(self.descriptor, target, offset)


def read_member(file: Readable, method: int, member: Member, target: memoryview) -> None:
    header, _, size, crc = member
    if method == STORED:
        count = file.read_into(target, _data_offset(file, header))
        if count != size or zlib_ng.crc32(target) != crc:
            raise DamagedMemberError("its CRC does not match")
        return
    done = 0
    for piece in stream_member(file, method, member):
        target[done : done + len(piece)] = piece
        done += len(piece)


def stream_member(file: Readable, method: int, member: Member) -> Iterator[bytes]:
    header, stored_size, size, expected_crc = member
    done = crc = 0
    try:
        for piece in _inflate(file, method, _data_offset(file, header), stored_size, size):
            done += len(piece)
            if done > size:
                raise DamagedMemberError(f"it inflates past its declared size of {size:,} bytes")
            crc = zlib_ng.crc32(piece, crc)
            yield piece
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The read failed. Damaged bzip2 data gives an OSError too, but one with no number.
        raise DamagedMemberError(f"its compressed data is damaged ({error})") from None
    if done != size or crc != expected_crc:
        raise DamagedMemberError("its CRC does not match")


def _data_offset(file: Readable, header: int) -> int:
    fields = bytes(file.read(_LOCAL_HEADER.size, header)).ljust(_LOCAL_HEADER.size)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(fields)
    if signature != b"PK\3\4":
        raise DamagedMemberError("its header is damaged")
    return int(header + _LOCAL_HEADER.size + name_size + extra_size)


def _inflate(file: Readable, method: int, start: int, stored_size: int, size: int) -> Iterator[bytes]:
    end = start + stored_size
    decompressor: Any = None
    if method == DEFLATE:
        decompressor = zlib_ng.decompressobj(-15)
    elif method == BZIP2:
        decompressor = bz2.BZ2Decompressor()
    elif method == LZMA:
        decompressor, start = _lzma_decompressor(file.read(9, start), size), start + 9
    elif method == DEFLATE64:
        import inflate64

        decompressor = inflate64.Inflater()
    step = 4 * KB if method == DEFLATE64 else MB  # inflate64 cannot bound its output, so its input is kept small.
    for offset in range(start, end, step):
        data = bytes(file.read(min(step, end - offset), offset))
        if not data or (decompressor and decompressor.eof):
            return
        if method in (STORED, DEFLATE64):
            yield decompressor.inflate(data) if decompressor else data
            continue
        while piece := decompressor.decompress(data, MB):
            yield piece
            if decompressor.eof:
                return
            data = decompressor.unconsumed_tail if method == DEFLATE else b""


def _lzma_decompressor(header: Bytes, size: int) -> lzma.LZMADecompressor:
    properties, dictionary = struct.unpack("<4xBI", header)
    settings = {"lc": properties % 9, "lp": properties // 9 % 5, "pb": properties // 45}
    settings |= {"id": lzma.FILTER_LZMA1, "dict_size": max(4 * KB, min(dictionary, size))}
    return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[settings])
