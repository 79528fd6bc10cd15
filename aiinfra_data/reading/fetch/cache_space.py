"""Shares out the room in a cache folder among processes, and evicts entries to make more."""

import errno
import os
import re
import shutil
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from aiinfra_data.base.sizes import GB
from aiinfra_data.stores.locks import locked

PARTIAL = ".partial"
_DATASET = re.compile(r"[0-9a-f]{16}")
_ENTRY = re.compile(r"[0-9a-f]{16}-\d+(?:\.partial)?")
_LEDGER = struct.Struct("<qd")  # It holds the bytes in use, and when they were last counted file by file.
_RECOUNT_AFTER = 300.0  # A kill or a removal by hand leaves the figure too high for at most this many seconds.
_LEFT_FREE = GB  # On a small disk, a twentieth is left free instead.


class CacheSpace:
    """A partial entry has its full size from the start, so the limit holds at every instant."""

    def __init__(self, folder: str, limit: int | None, spared: Collection[str]) -> None:
        self._folder, self._limit, self._spared = folder, limit, spared
        self._ledger = os.path.join(folder, "used")

    def reserve(self, entry: str, size: int) -> bool:
        """Makes sure that the entry or its partial file exists. Returns False at the limit; a full disk fails."""
        with locked(self._folder):
            if os.path.exists(entry) or os.path.exists(entry + PARTIAL):
                return True
            if shortfall := max(self._over_limit(size), self._over_disk(size)):
                self._evict(shortfall)
                if self._over_limit(size):
                    return False
                if self._over_disk(size):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._add_to_ledger(size)
            try:
                with open(entry + PARTIAL, "xb") as file:
                    file.truncate(size)
            except OSError:
                self._add_to_ledger(-size)
                with suppress(OSError):
                    os.unlink(entry + PARTIAL)
                raise
            return True

    def finish(self, entry: str) -> None:
        with locked(self._folder):
            os.rename(entry + PARTIAL, entry)

    def discard(self, path: str) -> None:
        with suppress(OSError), locked(self._folder):
            self._remove(path)

    def keep_only(self, folder: str, checksums: Collection[str]) -> None:
        """Removes a dataset's entries of all other files, if nobody is reading it."""
        with suppress(OSError), locked(self._folder), locked(folder, wait=False) as unused:
            if unused is not None:
                for entry in _entries(folder):
                    if entry.name.partition("-")[0] not in checksums:
                        self._remove(entry.path)

    def _over_limit(self, size: int) -> int:
        return max(0, self._used()[0] + size - self._limit) if self._limit else 0

    def _over_disk(self, size: int) -> int:
        disk = shutil.disk_usage(self._folder)
        return max(0, size + min(_LEFT_FREE, disk.total // 20) - disk.free)

    def _used(self) -> tuple[int, float]:
        with suppress(OSError, struct.error), open(self._ledger, "rb") as file:
            used, counted = _LEDGER.unpack(file.read())
            if used > 0 and 0 <= time.time() - counted < _RECOUNT_AFTER:
                return used, counted
        used = _LEDGER.size + sum(entry.stat().st_size for folder in self._datasets() for entry in _entries(folder))
        if used > _LEDGER.size:
            self._write_ledger(used, time.time())
        return used, time.time()

    def _add_to_ledger(self, size: int) -> None:
        used, counted = self._used()
        self._write_ledger(used + size, counted)

    def _write_ledger(self, used: int, counted: float) -> None:
        with open(os.open(self._ledger, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(_LEDGER.pack(used, counted))

    def _remove(self, path: str) -> int:
        size, (used, counted) = os.path.getsize(path), self._used()
        os.unlink(path)
        self._write_ledger(used - size, counted)
        return size

    def _evict(self, needed: int) -> None:
        """Frees this many bytes from the datasets that were read longest ago, and that nobody is reading."""
        others = [folder for folder in self._datasets() if os.path.basename(folder) not in self._spared]
        for folder in sorted(others, key=os.path.getmtime):
            with suppress(OSError), locked(folder, wait=False) as unused:
                if unused is None:
                    continue
                times = os.stat(folder)
                for entry in _entries(folder):
                    needed -= self._remove(entry.path)
                    if needed <= 0:
                        os.utime(folder, ns=(times.st_atime_ns, times.st_mtime_ns))  # It stays the oldest.
                        return
                os.rmdir(folder)

    def _datasets(self) -> list[str]:
        return [os.path.join(self._folder, name) for name in os.listdir(self._folder) if _DATASET.fullmatch(name)]


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if _ENTRY.fullmatch(entry.name))
