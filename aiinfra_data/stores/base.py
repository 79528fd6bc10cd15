"""What every kind of storage must do."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.base.sizes import KB
from aiinfra_data.errors import MissingFileError


class FileInfo(NamedTuple):
    name: str
    size: int
    version: str
    """This is a time or an ETag, which changes when the file does."""


class Stream(ABC):
    """The content of a file that need not fit in memory. It can be read again, for a retry."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def pieces(self, least: int = 0) -> Iterator[memoryview]:
        """Yields pieces that all but the last have one size, of `least` or more. Each is valid until the next."""


Content = Bytes | Stream


def pieces_of(content: Content, least: int = 0) -> Iterator[memoryview]:
    if isinstance(content, Stream):
        return content.pieces(least)
    step = least or len(content) or 1
    return (memoryview(content)[start : start + step] for start in range(0, len(content), step))


class Store(ABC):
    """A folder somewhere. Names are relative to it. A store holds no connection, so it can cross a fork."""

    url: str
    """Names the store in messages, so it shows no password."""
    is_local = False
    """Says whether `url` is a path that this machine can open, so that a request costs no round trip."""
    has_content_versions = False
    """Says whether a file's version is made from its content, so that it proves the content."""
    can_be_listed = True
    """This is false for a store whose files can only be asked for by name."""
    is_seen_by_other_processes = True
    """This is false for a store that lives in this process's memory."""
    request_cost = 128 * KB
    """One more request costs about as much as reading this many more bytes."""
    has_secret_url = False
    """Says whether `url` hides a login or a signature, so that the store cannot be opened by it."""

    @abstractmethod
    def below(self, folder: str) -> "Store":
        """Returns the store of a folder in this one."""

    @abstractmethod
    def stat(self, name: str) -> FileInfo | None:
        """Returns None if there is no such file. The name "" asks whether the store's own URL is a file."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Returns a whole file, or raises MissingFileError."""

    @abstractmethod
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        """Fills the buffer, or less at the file's end, and returns the count. `again` asks to cache the bytes."""

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, memoryview]], *, again: bool = False) -> int:
        """Does as `read_into` for each offset and buffer, and returns the sum of the counts."""
        return sum(self.read_into(name, offset, buffer, again=again) for offset, buffer in ranges)

    def fetch(self, name: str, offset: int, buffer: memoryview) -> FileInfo:
        """Fills the buffer, and returns the size and version of the file that the bytes came from.

        The version is spelled as in `list`. A size below the buffer's end means that the buffer is not full. It raises
        MissingFileError if there is no such file. A store whose answers hold the version needs only one request.
        """
        count = self.read_into(name, offset, buffer)
        if (found := self.stat(name)) is None:
            raise MissingFileError(f"{join_url(self.url, name)} does not exist.")
        return found if count == len(buffer) else found._replace(size=min(found.size, offset + count))

    @abstractmethod
    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        """Makes the file appear whole and durable, or not at all.

        With `exclusive`, it raises FileConflictError if the file exists.
        """

    @abstractmethod
    def delete(self, name: str) -> None:
        """Removes a file. A missing file is no error."""

    @abstractmethod
    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        """Lists the files in a folder, with names relative to the store. A missing folder has none."""

    @abstractmethod
    def move(self, name: str, target: str) -> None:
        """Gives a file another name, and replaces any file of that name. The target appears whole or not at all."""

    def size(self, name: str) -> int | None:
        found = self.stat(name)
        return None if found is None else found.size

    def walk(self) -> Iterator[FileInfo]:
        """Yields all files, for a caller that may stop early."""
        yield from self.list(recursive=True)

    def holds_files(self) -> bool:
        """Says whether any file lies in the store. It stops the walk at the first one."""
        return next(iter(self.walk()), None) is not None

    def resolved_url(self) -> str:
        """Returns a URL that is the same by whichever link the store was reached."""
        return self.url.rstrip("/")

    def require_space(self, needed: int, advice: str = "") -> None:  # noqa: B027
        """Raises StoreError if the store knows that it lacks room for this many bytes. Most cannot know."""

    def block_size(self, name: str) -> int | None:
        """Returns the size of the blocks in which the store spreads this file over servers, if it does so."""
        return None

    def file_name(self) -> str | None:
        """Returns the name that a server gives to the file at the store's own URL, if it gives one."""
        return None

    def has_ranges(self) -> bool:
        """Says whether the file at the store's own URL can be read from its middle as cheaply as from its start."""
        return True

    def in_one_request(self) -> "Store":
        """Returns a store in which one thread's reads, from a file's start on, share one request if that can be."""
        return self


def join_url(url: str, name: str) -> str:
    path, mark, query = url.partition("?") if url.startswith(("http://", "https://")) else (url, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}" if name else url


def list_beside(store: Store, names: Iterable[str]) -> dict[str, FileInfo]:
    """Lists every file in the folders that these names lie in."""
    return {file.name: file for folder in set(map(posixpath.dirname, names)) for file in store.list(folder)}
