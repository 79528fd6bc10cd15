"""What every kind of storage must do."""

from typing import NamedTuple, Protocol

from aiinfra_data.buffers import Bytes


class FileInfo(NamedTuple):
    name: str
    size: int
    version: str
    """Changes when the file does: a time or an ETag."""


class Store(Protocol):
    """A folder somewhere. Names are relative to it. A store holds no connection, so it can cross a fork."""

    url: str

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def read(self, name: str) -> bytes:
        """A whole file, or MissingFileError."""

    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        """Fills the buffer, or less at the file's end. `again` says that the bytes are worth caching."""

    def write(self, name: str, data: Bytes, *, exclusive: bool = False) -> None:
        """The file appears whole and durable, or not at all. With `exclusive`, FileConflictError if it exists."""

    def delete(self, name: str) -> None:
        """A missing file is no error."""

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        """The files in a folder, named relative to the store; none if the folder is missing."""


def join_url(url: str, name: str) -> str:
    return f"{url.rstrip('/')}/{name}" if name else url
