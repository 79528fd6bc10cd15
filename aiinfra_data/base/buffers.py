"""Page-aligned memory that is used again and again: fresh pages cost more than the reads that fill them."""

import contextlib
import ctypes
import mmap
import threading

Bytes = bytes | bytearray | memoryview
PAGE = 4096
_HUGE_PAGE = 2 * 2**20
_LARGE_VALUE = 32 * 2**10
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class ReusedBuffer(threading.local):
    """One growing buffer for each thread. It holds whatever its last use left in it."""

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


def copy_out(memory: mmap.mmap, starts: list[int], ends: list[int]) -> list[bytes]:
    """Ranges in rising order. Slicing holds the GIL through the copy and its page faults, and `memmove` does not."""
    if ends[-1] - starts[0] < _LARGE_VALUE * len(starts) or max(ends) > len(memory):
        return [memory[start:end] for start, end in zip(starts, ends, strict=True)]
    address, values = ctypes.addressof(ctypes.c_char.from_buffer(memory)), []
    for start, end in zip(starts, ends, strict=True):
        values.append(_new_bytes(None, end - start))
        ctypes.memmove(values[-1], address + start, end - start)
    return values
