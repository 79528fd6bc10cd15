"""Reads many small values quickly, by telling the kernel about each one well before it is needed."""

import errno
import os
import resource
from collections import deque
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.lost import require_folders_in_sight, source_gone, stop_if_scratch
from aiinfra_data.stores.local import read_fully

READ_AHEAD = 64  # This many requests in flight keep an SSD busy.
CHANGED = "it changed size after the scan"
REWRITTEN = "it changed after the scan"
VANISHED = "it vanished after the scan"
_NEAR = 16 * KB  # Values closer than this are asked for as one range.


def most_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**20 if limit == resource.RLIM_INFINITY else limit


def open_folder(root: str) -> int:
    try:
        return os.open(root, os.O_RDONLY)
    except OSError as error:
        stop_on_machine_trouble(error, root)
        raise source_gone(root) from None


def read_files(
    root: str, names: list[bytes], times: list[int], targets: Iterator[memoryview], problems: dict[int, str]
) -> list[int]:
    """Reads each file into its target and returns the checksums. Failures are noted in `problems`, by position.

    Each file must still have its time from the scan, unless that is given as 0.
    """
    checksums: list[int] = []
    spare = bytearray(1)  # This byte is filled only if a file has grown.
    opened: deque[int] = deque()
    upcoming = iter(enumerate(names))
    most_open = max(1, min(READ_AHEAD, most_descriptors() // 8))
    folder = open_folder(root)
    try:
        for position, target in enumerate(targets):
            for ahead, name in upcoming:
                try:
                    opened.append(os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder))
                except OSError as error:
                    problems[ahead] = explain_failure(error, root, name)
                    opened.append(-1)
                else:
                    will_need(opened[-1], 0, 0)
                if len(opened) >= most_open:
                    break
            descriptor = opened.popleft()
            if descriptor >= 0:
                try:
                    count = os.readv(descriptor, (target, spare))
                    if count < len(target):
                        count += read_fully(descriptor, target[count:], count)
                        count += len(os.pread(descriptor, 1, count))
                    if count != len(target):
                        problems[position] = CHANGED
                    elif times[position] and os.fstat(descriptor).st_mtime_ns % 2**64 != times[position]:
                        problems[position] = REWRITTEN
                except OSError as error:
                    problems[position] = explain_failure(error, root, names[position])
                finally:
                    os.close(descriptor)
            checksums.append(value_checksum(target))
    finally:
        for descriptor in (folder, *opened):
            if descriptor >= 0:
                os.close(descriptor)
    if problems:
        stop_if_scratch(root)
        require_folders_in_sight(root, (to_text(names[row]) for row, why in problems.items() if why == VANISHED))
    return checksums


def will_need(descriptor: int, offset: int, size: int) -> None:
    try:  # noqa: SIM105 (`suppress` would cost as much as the call.)
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)
    except (AttributeError, OSError):
        pass


def rows_with_read_ahead(descriptor: int, starts: Ints, sizes: Ints) -> Iterator[int]:
    """Yields the row of each range in turn, having asked the kernel for the ranges that follow it."""
    ends = starts + sizes
    apart = (starts[1:] - ends[:-1] > _NEAR) | (starts[1:] // MB != starts[:-1] // MB)
    first_rows = np.flatnonzero(np.concatenate([[True], apart]))
    # A size of 0 would ask for the whole file.
    merged_sizes = np.maximum(np.maximum.reduceat(ends, first_rows) - starts[first_rows], 1)
    due = deque(zip(first_rows.tolist(), starts[first_rows].tolist(), merged_sizes.tolist(), strict=True))
    for row in range(len(starts)):
        while due and due[0][0] < row + READ_AHEAD:
            _, offset, size = due.popleft()
            will_need(descriptor, offset, size)
        yield row


def explain_failure(error: OSError, root: str, name: bytes) -> str:
    """Says what is wrong with a file, or raises an error if the machine is at fault."""
    stop_on_machine_trouble(error, os.path.join(root, to_text(name)))
    known = {errno.ENOENT: VANISHED, errno.ELOOP: "it is a loop of links"}
    return known.get(error.errno or 0, f"it cannot be read ({error.strerror})")
