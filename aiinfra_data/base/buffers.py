"""Keeps page-aligned memory for reuse, since fresh pages cost more than the reads that fill them."""

import contextlib
import mmap
import threading

Bytes = bytes | bytearray | memoryview
PAGE = 4096
_HUGE_PAGE = 2 * 2**20


def new_memory(size: int) -> mmap.mmap:
    """Returns page-aligned memory. It takes room only where it has been written, and gives all back when dropped."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if size > 2 * _HUGE_PAGE:  # Huge pages are faster, but would waste much of a small buffer.
        with contextlib.suppress(AttributeError, OSError):  # They are Linux's, and optional there.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class ReusedBuffer(threading.local):
    """Keeps one growing buffer for each thread. A buffer holds whatever its last use left in it."""

    _memory: mmap.mmap | None = None

    def at_least(self, size: int) -> mmap.mmap:
        if self._memory is None or len(self._memory) < size:
            self._memory = new_memory(size + _HUGE_PAGE - size % _HUGE_PAGE)
        return self._memory

    def view(self, size: int) -> memoryview:
        return memoryview(self.at_least(size))[:size]

    def release(self) -> None:
        self._memory = None
