"""Reads many small values quickly, by telling the kernel about each one well before it is needed."""

import errno
import os
from collections import deque
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.stores.local import read_fully

READ_AHEAD = 64  # This many requests in flight keep an SSD busy, and stay far below the limit on open files.
CHANGED = "it changed size after the scan"
_NEAR = 16 * KB  # Values closer than this are asked for as one range.


def read_files(root: str, names: list[bytes], targets: Iterator[memoryview], problems: dict[int, str]) -> list[int]:
    """Reads each file into its target and returns the checksums. Failures are noted in `problems`, by position."""
    checksums: list[int] = []
    spare = bytearray(1)  # This byte is filled only if a file has grown.
    opened: deque[int] = deque()
    upcoming = iter(enumerate(names))
    try:
        folder = os.open(root, os.O_RDONLY)
    except OSError as error:
        problems.update(dict.fromkeys(range(len(names)), f"{root}: {error.strerror}"))
        return [0] * len(names)
    try:
        for position, target in enumerate(targets):
            for ahead, name in upcoming:
                try:
                    opened.append(os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder))
                except OSError as error:
                    problems[ahead] = explain_failure(error)
                    opened.append(-1)
                else:
                    will_need(opened[-1], 0, 0)
                if len(opened) >= READ_AHEAD:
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
                except OSError as error:
                    problems[position] = explain_failure(error)
                finally:
                    os.close(descriptor)
            checksums.append(value_checksum(target))
    finally:
        for descriptor in (folder, *opened):
            if descriptor >= 0:
                os.close(descriptor)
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


def explain_failure(error: OSError) -> str:
    known = {errno.ENOENT: "it vanished after the scan", errno.ELOOP: "it is a loop of links"}
    return known.get(error.errno or 0, f"it cannot be read ({error.strerror})")
