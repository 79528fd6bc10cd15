"""A stored file, read from start to end in large pieces."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import xxhash

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import CorruptDataError, MissingFileError
from aiinfra_data.host.threads import pause
from aiinfra_data.stores.base import FileInfo, Store, Stream, join_url

_PIECE = 16 * MB
_buffer = ReusedBuffer()


@dataclass(frozen=True)
class StoredStream(Stream):
    """Raises before its last piece if the file is not as expected, so that no copy of a damaged file is finished."""

    store: Store
    name: str
    size: int
    checksum: str | None = None
    read_size: int = _PIECE
    on_read: Callable[[int], object] | None = None

    def __len__(self) -> int:
        return self.size

    def pieces(self, least: int = 0) -> Iterator[memoryview]:
        step, checksum = max(least, self.read_size), xxhash.xxh3_64()
        for offset in range(0, self.size, step):
            piece = _buffer.view(min(step, self.size - offset))
            for start in range(0, len(piece), self.read_size):
                self._read(offset + start, piece[start : start + self.read_size])
            checksum.update(piece)
            if offset + step >= self.size and self.checksum not in (None, checksum.hexdigest()):
                raise self._damaged("its checksum does not match")
            yield piece

    def _read(self, offset: int, buffer: memoryview) -> None:
        pause()
        if self.store.read_into(self.name, offset, buffer) < len(buffer):
            raise self._damaged(f"it is shorter than {self.size:,} bytes")
        if self.on_read:
            self.on_read(len(buffer))

    def _damaged(self, cause: str) -> CorruptDataError:
        return CorruptDataError(
            f"{join_url(self.store.url, self.name)} is damaged: {cause}.", "Mend it, or use another copy."
        )


def stored_checksum(store: Store, name: str, size: int) -> str:
    checksum = xxhash.xxh3_64()
    for offset in range(0, size, _PIECE):
        pause()
        piece = _buffer.view(min(_PIECE, size - offset))
        checksum.update(piece[: store.read_into(name, offset, piece)])
    return checksum.hexdigest()


def is_intact(store: Store, found: FileInfo | None, size: int, checksum: str, known_version: str | None) -> bool:
    """Says whether a file has this content. It is read only if it has changed since it was `known_version`."""
    if found is None or found.size != size:
        return False
    return found.version == known_version or stored_checksum(store, found.name, size) == checksum


def copy_within(store: Store, name: str, target: str) -> None:
    """Copies a file through this machine, for a store that cannot do it by itself."""
    size = store.size(name)
    if size is None:
        raise MissingFileError(f"{join_url(store.url, name)} does not exist.")
    store.write(target, StoredStream(store, name, size))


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
