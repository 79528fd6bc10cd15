"""A stored file, read from start to end in large pieces."""

import io
from collections.abc import Iterator
from typing import Any

import xxhash

from aiinfra_data.buffers import ReusedBuffer
from aiinfra_data.sizes import MB
from aiinfra_data.stores.base import Store

_PIECE = 16 * MB
_buffer = ReusedBuffer()


def pieces(store: Store, name: str, size: int) -> Iterator[memoryview]:
    """Each piece is valid until the next is asked for."""
    for offset in range(0, size, _PIECE):
        view = _buffer.view(min(_PIECE, size - offset))
        yield view[: store.read_into(name, offset, view)]


def stored_checksum(store: Store, name: str, size: int) -> str:
    checksum = xxhash.xxh3_64()
    for piece in pieces(store, name, size):
        checksum.update(piece)
    return checksum.hexdigest()


def open_file(store: Store, name: str) -> io.BufferedReader:
    return io.BufferedReader(_StoredFile(store, name), _PIECE)


class _StoredFile(io.RawIOBase):
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._position = store, name, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = self._store.read_into(self._name, self._position, memoryview(buffer), again=True)
        self._position += count
        return count
