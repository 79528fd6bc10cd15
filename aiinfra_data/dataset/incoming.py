"""A place for the files of a new dataset, so that the old one stays whole until all of them are written."""

import logging
from contextlib import suppress

from aiinfra_data.dataset.manifest import JOURNAL_FOLDER
from aiinfra_data.errors import StoreError, one_line
from aiinfra_data.stores.base import Content, FileInfo, Store, join_url
from aiinfra_data.stores.temporary import is_temporary

log = logging.getLogger("aiinfra_data")
_FOLDER = f"{JOURNAL_FOLDER}/incoming"
_SUFFIX = ".new"  # Other tools search all folders for names that end in .tar or .parquet.


class Incoming(Store):
    """Keeps files inside a dataset's folder, under names that no reader looks at, until they are moved in."""

    def __init__(self, home: Store, folder: str = _FOLDER) -> None:
        self._home, self._folder = home, folder
        self.url = join_url(home.url, folder)

    def below(self, folder: str) -> "Incoming":
        return Incoming(self._home, join_url(self._folder, folder))

    def stat(self, name: str) -> FileInfo | None:
        found = self._home.stat(self._hidden(name))
        return found._replace(name=name) if found else None

    def read(self, name: str) -> bytes:
        return self._home.read(self._hidden(name))

    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        return self._home.read_into(self._hidden(name), offset, buffer, again=again)

    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        self._home.write(self._hidden(name), data, exclusive=exclusive)

    def delete(self, name: str) -> None:
        self._home.delete(self._hidden(name))

    def move(self, name: str, target: str) -> None:
        self._home.move(self._hidden(name), self._hidden(target))

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        files = self._home.list(join_url(self._folder, folder), recursive=recursive)
        return [file._replace(name=file.name.removeprefix(f"{self._folder}/").removesuffix(_SUFFIX)) for file in files]

    def require_space(self, needed: int, advice: str = "") -> None:
        self._home.require_space(needed, advice)

    def move_in(self, name: str) -> None:
        """Gives a file its true name in the dataset."""
        self._home.move(self._hidden(name), name)

    def clear(self) -> None:
        for file in self.list(recursive=True):
            self.delete(file.name)

    def has_room(self, needed: int, old_bytes: int) -> bool:
        """Says whether a new dataset fits beside the old one. Raises StoreError if it would not fit in its place."""
        needed -= sum(file.size for file in self.list(recursive=True))
        with suppress(StoreError):
            self.require_space(needed)
            return True
        self.require_space(needed - old_bytes)
        log.warning(f"{one_line(self._home.url)} has no room for two datasets, so the old one is removed first.")
        return False

    def _hidden(self, name: str) -> str:
        return f"{self._folder}/{name}" if is_temporary(name) else f"{self._folder}/{name}{_SUFFIX}"
