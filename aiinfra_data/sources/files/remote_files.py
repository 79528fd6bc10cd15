"""Reads a file at a URL in ranges, and notices if it is no longer the file that was listed."""

from dataclasses import dataclass

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import to_bytes
from aiinfra_data.errors import MissingFileError, one_line
from aiinfra_data.sources.files.lost import SourceGoneError
from aiinfra_data.sources.files.read_ahead import REWRITTEN, VANISHED
from aiinfra_data.stores import Store, join_url

THREADS = 32  # Each worker has this many requests in flight.
STRETCH = 4 * MB  # Neighbouring values are read together, up to this size.


class ChangedFileError(SourceGoneError):
    """A file that holds many values was changed or removed after the scan, so none of them is to blame."""


def version_number(version: str) -> int:
    """Returns what the `version` column of entries holds for a store's version. It is 0 if the store gives none."""
    return value_checksum(to_bytes(version)) if version else 0


@dataclass(frozen=True)
class RemoteFile:
    store: Store
    name: str
    size: int
    version: int = 0
    """The file must still have this `version_number` whenever it is read. With 0, only its size is checked."""
    content: str = ""
    """This checksum tells the copies of two files apart where there is no version."""

    @property
    def url(self) -> str:
        return join_url(self.store.url, self.name)

    def try_read(self, offset: int, target: memoryview) -> str | None:
        """Fills the target, or says why that cannot be done."""
        try:
            found = self.store.fetch(self.name, offset, target)
        except MissingFileError:
            return VANISHED
        is_same = found.size == self.size and self.version in (0, version_number(found.version))
        return None if is_same else REWRITTEN

    def read_into(self, offset: int, target: memoryview) -> None:
        if problem := self.try_read(offset, target):
            raise ChangedFileError(
                f"Cannot read {one_line(self.url)}: {problem}.", "Run the command again once it has stopped changing."
            )


class Window:
    """Serves small reads from large requests. It reads ahead no further than `stop`."""

    def __init__(self, file: RemoteFile, stop: int) -> None:
        self._file, self._stop = file, stop
        self._start, self._held = 0, memoryview(b"")

    def read(self, size: int, offset: int) -> Bytes:
        """Returns less only at the file's end."""
        end = min(offset + size, self._file.size)
        if end <= offset:
            return b""
        if offset < self._start or end > self._start + len(self._held):
            ahead = min(offset + STRETCH, self._stop, self._file.size)
            self._start, self._held = offset, memoryview(bytearray(max(end, ahead) - offset))
            self._file.read_into(offset, self._held)
        return self._held[offset - self._start : end - self._start]

    def read_into(self, target: memoryview, offset: int) -> int:
        count = max(0, min(len(target), self._file.size - offset))
        if count > STRETCH:
            self._file.read_into(offset, target[:count])
        else:
            target[:count] = self.read(count, offset)
        return count
