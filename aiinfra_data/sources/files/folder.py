"""Lists a tree of files, and reads many of them, as fast as the kernel allows."""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Place
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.stores.local import read_fully

_STAT_BATCH = 4096
_LISTING_TASKS = 64  # For each level of the tree.
_SNAPSHOTS = (b".snapshot", b".snapshots", b".zfs")  # Whole copies of the tree, which storage servers keep.
READ_AHEAD = 64  # Requests in flight: enough to keep an SSD busy, and far below the limit on open files.
CHANGED = "it changed size after the scan"
LOOP = "it is a link that leads back to a folder above it"

_Identity = tuple[int, int]


class _Folder(NamedTuple):
    name: bytes
    """Relative to the root, with a closing slash."""
    ancestors: frozenset[_Identity]


class _Contents(NamedTuple):
    files: Strings
    inodes: Ints
    folders: list[_Folder]
    problems: list[Skip]


def list_folder(root: str, scan: Scan) -> tuple[Entries, list[Skip]]:
    """The regular files in a tree, and what else was found. Each folder is listed once."""
    parts: list[_Contents] = []
    level = [_Folder(b"", _ancestors(root))]
    while level:
        step = ceil_div(len(level), _LISTING_TASKS)
        tasks = [(root, level[first : first + step]) for first in range(0, len(level), step)]
        listed = list(run_in_order(scan.engine, _list_folders, tasks))
        parts += listed
        level = [folder for part in listed for folder in part.folders]
    names = Strings.concat([part.files for part in parts])
    inodes = np.concatenate([part.inodes for part in parts])
    problems = [problem for part in parts for problem in part.problems]
    del parts, listed

    sizes, times = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    by_inode = np.argsort(inodes)  # Neighbouring inodes share a disk block.
    batches = [by_inode[first : first + _STAT_BATCH] for first in range(0, len(names), _STAT_BATCH)]
    with progress_bar("Scanning", len(names), scan.progress, " files") as advance:
        for number, found in scan.engine.run(_stat_files, ((root, names.take(rows).packed()) for rows in batches)):
            sizes[batches[number]], times[batches[number]] = found[:2]
            problems += found[2]
            advance(len(batches[number]))
    entries = Entries.within(Place("folder", root), names, sizes, inodes, times.view(np.uint64))
    return entries.take(sizes >= 0) if problems else entries, sorted(problems)


def read_files(root: str, names: list[bytes], targets: Iterator[memoryview], problems: dict[int, str]) -> list[int]:
    """Reads each file into its target and returns the checksums. Files are opened and asked for well ahead."""
    checksums: list[int] = []
    spare = bytearray(1)  # Catches a file that has grown.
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
                    problems[ahead] = _reason(error)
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
                    problems[position] = _reason(error)
                finally:
                    os.close(descriptor)
            checksums.append(value_checksum(target))
    finally:
        for descriptor in (folder, *opened):
            if descriptor >= 0:
                os.close(descriptor)
    return checksums


def will_need(descriptor: int, offset: int, size: int) -> None:
    try:  # noqa: SIM105 (`suppress` would cost as much as the call)
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)
    except (AttributeError, OSError):
        pass


def _ancestors(root: str) -> frozenset[_Identity]:
    path, found = os.path.realpath(root), set()
    while path != os.path.dirname(path):
        path = os.path.dirname(path)
        found.add(_identity(os.stat(path)))
    return frozenset(found)


def _identity(status: os.stat_result) -> _Identity:
    return status.st_dev, status.st_ino


def _list_folders(task: tuple[str, list[_Folder]]) -> _Contents:
    root, folders = task
    files, inodes, below, problems = [], [], [], []
    for prefix, ancestors in folders:
        path = os.path.join(os.fsencode(root), prefix)
        try:
            identity = _identity(os.stat(path))
            if identity in ancestors:
                problems.append(Skip(to_text(prefix[:-1]), LOOP))
                continue
            ancestors |= {identity}
            with os.scandir(path) as entries:
                for entry in entries:
                    if not _is_folder(entry):
                        files.append(prefix + entry.name)
                        inodes.append(entry.inode())
                    elif entry.name not in _SNAPSHOTS:
                        below.append(_Folder(prefix + entry.name + b"/", ancestors))
        except OSError as error:
            problems.append(Skip(to_text(prefix[:-1]) or root, f"the folder cannot be listed ({error.strerror})"))
    # Sorted here, in parallel, so that the sort of the whole listing has only runs to merge.
    order = sorted(range(len(files)), key=files.__getitem__)
    by_name = np.array(inodes, np.uint64).view(np.int64)[order]
    return _Contents(Strings.of(map(files.__getitem__, order)), by_name, sorted(below), problems)


def _is_folder(entry: os.DirEntry[bytes]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # The cause comes up again when the file's size is asked for.


def _stat_files(task: tuple[str, Strings]) -> tuple[list[int], list[int], list[Skip]]:
    root, names = task
    sizes, times, problems = [], [], []
    folder = os.open(root, os.O_RDONLY)
    try:
        for name in names.tolist():
            try:
                status = os.stat(name, dir_fd=folder)
                if stat.S_ISREG(status.st_mode):
                    sizes.append(status.st_size)
                    times.append(status.st_mtime_ns)
                    continue
                reason = (
                    f"it is a {'FIFO' if stat.S_ISFIFO(status.st_mode) else 'socket or device'}, not a regular file"
                )
            except OSError as error:
                dangling = error.errno == errno.ENOENT and os.path.islink(os.path.join(os.fsencode(root), name))
                reason = "it is a dangling link" if dangling else _reason(error)
            sizes.append(-1)
            times.append(0)
            problems.append(Skip(to_text(name), reason))
    finally:
        os.close(folder)
    return sizes, times, problems


def _reason(error: OSError) -> str:
    known = {errno.ENOENT: "it vanished after the scan", errno.ELOOP: "it is a loop of links"}
    return known.get(error.errno or 0, f"it cannot be read ({error.strerror})")
