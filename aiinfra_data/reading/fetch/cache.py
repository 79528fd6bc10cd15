"""Keeps what the reader fetches on a local disk, in chunks named by content. The reader checks what it gets back."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.sizes import MB, parse_size
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import StoreError, UsageError, one_line
from aiinfra_data.host.threads import cleaning_up
from aiinfra_data.reading.fetch.cache_space import PARTIAL, CacheSpace
from aiinfra_data.stores import LocalStore, Location, open_store
from aiinfra_data.stores.local import write_fully
from aiinfra_data.stores.locks import locked

log = logging.getLogger("aiinfra_data")
# Chunks are smaller than shards, so the first batch comes early and a node fetches only what it reads.
CHUNK = 8 * MB
_OWN_FOLDER = "aiinfra-cache-1"
_buffer = ReusedBuffer()


@dataclass
class CacheSettings:
    folder: str
    limit: int | None
    has_noted: bool = False

    @contextmanager
    def open(self, dataset: StoredDataset, step: int) -> Iterator["Cache | None"]:
        """Gives the dataset's cache, or None if it cannot be had. No other job evicts its entries while it is open.

        A chunk is fetched `step` bytes at a time.
        """
        with ExitStack() as stack:
            entries = self._hold(dataset, stack)
            if entries is None:
                yield None
                return
            with suppress(OSError):
                os.utime(entries.url)
            space = CacheSpace(os.path.dirname(entries.url), self.limit, {dataset.lineage[0], *dataset.siblings})
            yield Cache(dataset, entries, space, step, self.note)

    def drop_replaced(self, dataset: StoredDataset) -> None:
        """Removes the chunks of shards that a changed dataset no longer has, unless a job is reading it just now."""
        if dataset.manifest.ancestors:
            folder = self._folder_of(dataset)
            current = {each for shard in dataset.manifest.shards for each in (shard.checksum, shard.index_checksum)}
            CacheSpace(os.path.dirname(folder), self.limit, spared=()).keep_only(folder, current)

    def try_out(self, dataset: StoredDataset) -> None:
        """Notes at once a cache that cannot be written. Otherwise each worker would find out and note it."""
        with ExitStack() as stack:
            if entries := self._hold(dataset, stack):
                try:
                    tempfile.TemporaryFile(dir=entries.url).close()
                except OSError as error:
                    self.note(error)

    def note(self, error: OSError) -> None:
        had_noted, self.has_noted = self.has_noted, True
        if not had_noted:
            log.warning(
                f"Cannot write to the cache {one_line(self.folder)}: {error.strerror}. What it lacks is read from the "
                "dataset in each epoch. Give cache= a folder that you can write to and that has room."
            )

    def _folder_of(self, dataset: StoredDataset) -> str:
        """A dataset keeps its folder through all changes. Chunks are named by content, so they cannot be confused."""
        return os.path.join(self.folder, _OWN_FOLDER, dataset.lineage[0])

    def _hold(self, dataset: StoredDataset, stack: ExitStack) -> LocalStore | None:
        folder = self._folder_of(dataset)
        try:
            while True:
                os.makedirs(folder, exist_ok=True)
                with suppress(FileNotFoundError):  # Another job has evicted it just now.
                    stack.enter_context(locked(folder, shared=True))
                    return LocalStore(folder)
        except OSError as error:
            self.note(error)
            return None


def cache_settings(folder: Location | None, size: int | str | None) -> CacheSettings | None:
    if folder is None and size is None:
        return None
    store = None if folder is None else open_store(folder)
    if store is None or not store.is_local:
        raise UsageError("A cache needs a local folder.", "For example: cache='/nvme/cache', cache_size='500GB'.")
    return CacheSettings(store.url, None if size is None else parse_size(size, "cache_size"))


class Cache:
    def __init__(
        self, dataset: StoredDataset, entries: LocalStore, space: CacheSpace, step: int, note: Callable[[OSError], None]
    ) -> None:
        self._source, self._entries, self._space = dataset.store, entries, space
        self._step, self._note = step, note

    def read_into(self, file: StoredFile, offset: int, buffer: memoryview, again: bool) -> int:
        """Fills the buffer and returns its byte count. Chunks that there is no room for are read in one request."""
        unread, end = offset, min(offset + len(buffer), file.size)
        for number in _chunks(offset, end):
            start, stop = max(offset, number * CHUNK), min(end, (number + 1) * CHUNK)
            if self._read_chunk(file, number, start % CHUNK, buffer[start - offset : stop - offset], again):
                if not self._stream(file, unread, buffer[unread - offset : start - offset]):
                    return 0
                unread = stop
        return end - offset if self._stream(file, unread, buffer[unread - offset : end - offset]) else 0

    def forget(self, file: StoredFile, offset: int, size: int) -> None:
        for number in _chunks(offset, min(offset + size, file.size)):
            self._space.discard(self._entries.path(_entry_name(file, number)))

    def _stream(self, file: StoredFile, offset: int, buffer: memoryview) -> bool:
        return not buffer or self._source.read_into(file.name, offset, buffer) == len(buffer)

    def _read_chunk(self, file: StoredFile, number: int, offset: int, buffer: memoryview, again: bool) -> bool:
        name, size = _entry_name(file, number), min(CHUNK, file.size - number * CHUNK)
        path = self._entries.path(name)
        for _ in range(8):  # Another process may finish, give up or discard the entry at any step.
            with suppress(StoreError):
                if self._entries.read_into(name, offset, buffer, again=again) == len(buffer):
                    return True
                self._space.discard(path)
            try:
                if not self._space.reserve(path, size):
                    return False
                # Whoever holds the partial file fetches it. If it dies, the next in line finds the file still there.
                with locked(path + PARTIAL, flags=os.O_RDWR) as descriptor:
                    if not self._fill(path, descriptor or 0, file, number * CHUNK, size):
                        return False
            except FileNotFoundError:
                continue
            except OSError as error:  # A cache that is full or read-only is no reason to stop training.
                self._note(error)
                return False
        return False

    def _fill(self, path: str, descriptor: int, file: StoredFile, start: int, size: int) -> bool:
        """Says whether the source had the whole chunk."""
        finished = False
        try:
            for done in range(0, size, self._step):
                piece = _buffer.view(min(self._step, size - done))
                if not self._stream(file, start + done, piece):
                    return False
                write_fully(descriptor, piece, done)
            self._space.finish(path)
            finished = True
            return True
        finally:
            if not finished:
                with cleaning_up():
                    self._space.discard(path + PARTIAL)


def _chunks(start: int, stop: int) -> range:
    return range(start // CHUNK, ceil_div(stop, CHUNK)) if start < stop else range(0)


def _entry_name(file: StoredFile, number: int) -> str:
    return f"{file.checksum}-{number}"
