"""Reads bzip2 and xz files to their last byte. `bz2.open` and `lzma.open` end in silence at padding or a bad stream."""

import bz2
import io
import lzma
from typing import IO, Any

from aiinfra_data.base.sizes import KB

_STEP = 64 * KB


class JoinedStreams(io.RawIOBase):
    """Gives the content of each stream in turn. Zeros may follow a stream, and any other bytes are an error."""

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._file = file
        self._new_decompressor = lzma.LZMADecompressor if compression == "xz" else bz2.BZ2Decompressor
        self._decompressor: Any = self._new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while len(buffer) and not content:
            data = b""
            if self._decompressor.eof:
                if not (data := self._start_of_next_stream()):
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(_STEP)):
                raise EOFError("its compressed data is cut short, or is followed by other data")
            content = self._decompressor.decompress(data, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _start_of_next_stream(self) -> bytes:
        data: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (piece := self._file.read(_STEP)):
            data = piece.lstrip(b"\0")
        return data
