"""Times reads of a store, each for a short while."""

import fcntl
import mmap
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle

from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.sizes import MB
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo

SECONDS = 2.0
LARGE_READ = 8 * MB
_REMOTE_THREADS = 8


def open_uncached(path: str, flags: int = os.O_RDONLY) -> int:
    """Raises OSError where the page cache cannot be bypassed."""
    descriptor = os.open(path, flags | getattr(os, "O_DIRECT", 0), 0o600)
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_NOCACHE, 1)
    return descriptor


@contextmanager
def scratch_file(folder: str, size: int) -> Iterator[int]:
    """Makes a file with no name, so that nothing is left behind. On a slow disk it ends up smaller than `size`."""
    path = os.path.join(folder, f".aiinfra-doctor-{os.urandom(6).hex()}")
    descriptor = open_uncached(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    try:
        os.unlink(path)
        noise, deadline = _plain_memory(LARGE_READ), time.monotonic() + 2 * SECONDS
        noise[:] = os.urandom(LARGE_READ)
        for offset in range(0, size, LARGE_READ):
            if not offset or time.monotonic() < deadline:
                os.pwrite(descriptor, noise, offset)
        os.fsync(descriptor)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def existing_files(paths: Sequence[str]) -> Iterator[list[int]]:
    with ExitStack() as stack:
        descriptors = []
        for path in paths:
            descriptors.append(open_uncached(path))
            stack.callback(os.close, descriptors[-1])
        yield descriptors


def sequential_rate(descriptors: Sequence[int]) -> float:
    """Returns the bytes a second that large reads give, one at a time."""
    places = cycle([(each, at) for each in descriptors for at in range(0, os.fstat(each).st_size, LARGE_READ)])
    buffer = _plain_memory(LARGE_READ)
    return _rate(lambda: _read(*next(places), buffer))


def random_rate(descriptors: Sequence[int]) -> float:
    """Returns how many reads of 4 KB at random places are done in a second, one at a time."""
    pages, generator = [(each, os.fstat(each).st_size // PAGE) for each in descriptors], random.Random()
    buffer = _plain_memory(PAGE)

    def read() -> int:
        descriptor, count = generator.choice(pages)
        return _read(descriptor, int(generator.random() * count) * PAGE, buffer) // PAGE

    return _rate(read)


def median_seconds(call: Callable[[int], object], most: int = 200) -> float:
    """Returns the median time of a call. Each call gets its own number, counted from 0."""
    times, deadline = [], time.monotonic() + SECONDS
    for number in range(most):
        started = time.perf_counter()
        call(number)
        times.append(time.perf_counter() - started)
        if time.monotonic() > deadline:
            break
    return statistics.median(times)


def remote_rate(store: Store, files: Sequence[FileInfo]) -> float:
    """Returns the bytes a second that several connections give together, as the reader uses them."""
    places = cycle([(file.name, at) for file in files for at in range(0, file.size, LARGE_READ)])
    started = time.perf_counter()

    def read(_: int) -> int:
        done, buffer = 0, _plain_memory(LARGE_READ)
        while time.perf_counter() < started + SECONDS:
            done += store.read_into(*next(places), buffer)
        return done

    return sum(map_in_threads(read, range(_REMOTE_THREADS), _REMOTE_THREADS)) / (time.perf_counter() - started)


def _plain_memory(size: int) -> memoryview:
    """Avoids huge pages. Some disks fill them several times as fast, and a figure must hold for any program."""
    return memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))


def _read(descriptor: int, offset: int, buffer: memoryview) -> int:
    return os.preadv(descriptor, [buffer], offset)


def _rate(step: Callable[[], int]) -> float:
    step()  # The first step is not timed, because it also allocates the buffer's pages.
    done, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < SECONDS:
        done += step()
    return done / seconds
