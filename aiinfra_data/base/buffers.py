"""Keeps page-aligned memory for reuse, since fresh pages cost more than the reads that fill them."""

import contextlib
import mmap
import threading

Bytes = bytes | bytearray | memoryview
PAGE = 4096
_HUGE_PAGE = 2 * 2**20


class ReusedBuffer(threading.local):
    """Keeps one growing buffer for each thread. A buffer holds whatever its last use left in it."""

    _memory: mmap.mmap | None = None

    def at_least(self, size: int) -> mmap.mmap:
        if self._memory is None or len(self._memory) < size:
            self._memory = mmap.mmap(-1, size + _HUGE_PAGE - size % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):  # Huge pages are Linux's, and optional there.
                self._memory.madvise(mmap.MADV_HUGEPAGE)
        return self._memory

    def view(self, size: int) -> memoryview:
        return memoryview(self.at_least(size))[:size]

    def release(self) -> None:
        self._memory = None
