"""Copies a dataset's files several at a time, checks each on the way, and keeps to a bandwidth."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import CorruptDataError, DatasetError, MissingFileError, StoreError
from aiinfra_data.host.threads import map_in_threads, pause
from aiinfra_data.stores import Store
from aiinfra_data.stores.stream import StoredStream, is_intact

_REPORT_EVERY = 60.0  # After a kill, the files of up to this many seconds are read and checked again.


class Copier:
    def __init__(
        self, source: StoredDataset, read_size: int, bandwidth: int | None, threads: int, progress: bool
    ) -> None:
        self.source, self.threads = source, threads
        self._read_size, self._bandwidth, self._progress = read_size, bandwidth, progress
        self._lock, self._paid_until = threading.Lock(), time.monotonic()

    def copy_all(
        self, files: list[StoredFile], target: Store, on_copied: Callable[[list[StoredFile]], None] = lambda _: None
    ) -> None:
        """Tells `on_copied` now and then, and at the end, which files have arrived since it was last told."""
        copied: list[StoredFile] = []
        reported = time.monotonic()
        with progress_bar("Staging", sum(file.size for file in files), self._progress) as self._advance:
            try:
                with closing(map_in_threads(partial(self._copy, target), files, self.threads)) as results:
                    for file in results:
                        copied.append(file)
                        if time.monotonic() - reported > _REPORT_EVERY:
                            on_copied(copied)
                            copied, reported = [], time.monotonic()
            except (KeyboardInterrupt, DatasetError):
                with suppress(StoreError):
                    on_copied(copied)
                raise
        on_copied(copied)

    def copy_lacking(self, files: list[StoredFile], target: Store) -> None:
        """Copies those of the files that an earlier run has not left in the target."""
        lacking = [
            file
            for file in files
            if not is_intact(target, target.stat(file.name), file.size, file.checksum, known_version=None)
        ]
        if lacking:
            self.copy_all(lacking, target)

    def _copy(self, target: Store, file: StoredFile) -> StoredFile:
        stream = StoredStream(self.source.store, *file, read_size=self._read_size, on_read=self._count)
        try:
            try:
                target.write(file.name, stream)
            except CorruptDataError:  # The damage may have come on the way.
                target.write(file.name, stream)
        except MissingFileError:
            if self.source.store.size(file.name) is None:
                raise self.source.damaged(file.name, "it is missing") from None
            raise
        return file

    def _count(self, size: int) -> None:
        """Counts bytes that were read, and waits as long as the limit on the bandwidth asks."""
        with self._lock:
            self._advance(size)
            if self._bandwidth:
                self._paid_until = max(self._paid_until, time.monotonic() - 1) + size / self._bandwidth
            wait = self._paid_until - time.monotonic()
        pause(max(0, wait))
