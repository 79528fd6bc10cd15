"""Lists a tree of files in parallel."""

import errno
import os
import stat
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.places import Folder
from aiinfra_data.sources.files.read_ahead import explain_failure

_STAT_BATCH = 4096
_LISTING_TASKS = 64  # Each level of the tree is listed in at most this many tasks.
_SNAPSHOTS = (b".snapshot", b".snapshots", b".zfs")  # Storage servers keep whole copies of the tree in these.
LOOP = "it is a link that leads back to a folder above it"

_Identity = tuple[int, int]


class _Subfolder(NamedTuple):
    name: bytes
    """The name is relative to the root, and ends with a slash."""
    ancestors: frozenset[_Identity]


class _Contents(NamedTuple):
    files: Strings
    inodes: Ints
    folders: list[_Subfolder]
    problems: list[Skip]


def list_folder(root: str, scan: Scan) -> tuple[Entries, list[Skip]]:
    """Returns the regular files in a tree, and the problems with everything else. Each folder is listed once."""
    everything: list[_Contents] = []
    level = [_Subfolder(b"", _ancestors(root))]
    while level:
        step = ceil_div(len(level), _LISTING_TASKS)
        tasks = [(root, level[first : first + step]) for first in range(0, len(level), step)]
        listed = list(run_in_order(scan.engine, _list_folders, tasks))
        everything += listed
        level = [folder for contents in listed for folder in contents.folders]
    names = Strings.concat([contents.files for contents in everything])
    inodes = np.concatenate([contents.inodes for contents in everything])
    problems = [problem for contents in everything for problem in contents.problems]
    del everything, listed

    sizes, times = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    by_inode = np.argsort(inodes)  # Neighbouring inodes share a disk block.
    batches = [by_inode[first : first + _STAT_BATCH] for first in range(0, len(names), _STAT_BATCH)]
    stat_tasks = ((root, names.take(rows).packed()) for rows in batches)
    with progress_bar("Scanning", len(names), scan.progress, " files") as advance:
        for number, (batch_sizes, batch_times, batch_problems) in scan.engine.run(_stat_files, stat_tasks):
            sizes[batches[number]] = batch_sizes
            times[batches[number]] = batch_times
            problems += batch_problems
            advance(len(batches[number]))
    entries = Entries.within(Folder(root), names, sizes, inode=inodes, modified=times.view(np.uint64))
    return entries.take(sizes >= 0) if problems else entries, sorted(problems)


def _ancestors(root: str) -> frozenset[_Identity]:
    path, found = os.path.realpath(root), set()
    while path != os.path.dirname(path):
        path = os.path.dirname(path)
        found.add(_identity(os.stat(path)))
    return frozenset(found)


def _identity(status: os.stat_result) -> _Identity:
    return status.st_dev, status.st_ino


def _list_folders(task: tuple[str, list[_Subfolder]]) -> _Contents:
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
                        below.append(_Subfolder(prefix + entry.name + b"/", ancestors))
        except OSError as error:
            problems.append(Skip(to_text(prefix[:-1]) or root, f"the folder cannot be listed ({error.strerror})"))
    # The workers sort in parallel, so that the sort of the whole listing has only runs to merge.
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
                reason = "it is a dangling link" if dangling else explain_failure(error)
            sizes.append(-1)
            times.append(0)
            problems.append(Skip(to_text(name), reason))
    finally:
        os.close(folder)
    return sizes, times, problems
