"""Lists a tree of files in parallel."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Sieve
from aiinfra_data.sources.files.lost import require_folders_in_sight, source_gone
from aiinfra_data.sources.files.places import Folder
from aiinfra_data.sources.files.read_ahead import VANISHED, explain_failure, open_folder
from aiinfra_data.sources.files.values import offer_to_exclude

_STAT_BATCH = 4096
_LISTING_TASKS = 64  # Each level of the tree is listed in at most this many tasks.
_SNAPSHOTS = (b".snapshot", b".snapshots", b".zfs")  # Storage servers keep whole copies of the tree in these.
UNLISTED = "the folder cannot be listed"
LOOP = "it is a link that leads back to a folder above it"
SNAPSHOT = "it is a folder of snapshots"
# Links may lead to a folder by several paths, but a few dozen of them can multiply a tree beyond any memory.
_FREE_VISITS, _VISITS_PER_FOLDER = 10_000, 100

_Identity = tuple[int, int]


class _Subfolder(NamedTuple):
    name: bytes
    """The name is relative to the root, and ends with a slash."""
    identity: _Identity
    ancestors: frozenset[_Identity]


class _Contents(NamedTuple):
    files: Strings
    inodes: Ints
    folders: list[_Subfolder]
    problems: list[Skip]
    empty: list[str]


def list_folder(root: str, scan: Scan) -> tuple[Entries, list[Skip]]:
    """Returns the regular files in a tree, and the problems with everything else. Each folder is listed once."""
    sieve = Sieve(scan.layout.exclude)
    with progress_bar("Listing", None, scan.progress, " files") as advance:
        everything = _list_tree(root, sieve, scan, advance)
    names = Strings.concat([contents.files for contents in everything])
    inodes = np.concatenate([contents.inodes for contents in everything])
    problems = [problem for contents in everything for problem in contents.problems]
    if empty := [name for contents in everything for name in contents.empty if not sieve.reason(name)]:
        scan.findings.note(f"A dataset keeps no empty folders: {some_of(sorted(empty))}.")
    if snapshots := [name for name, reason in problems if reason == SNAPSHOT]:
        scan.findings.note(
            f"Folders of snapshots are not looked into, and count as one hidden file each: "
            f"{some_of(sorted(snapshots))}. To pack one, give it as a source of its own."
        )
    del everything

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
    require_folders_in_sight(root, (name for name, reason in problems if reason == VANISHED))
    entries = Entries.within(Folder(root), names, sizes, inode=inodes, modified=times.view(np.uint64))
    return entries.take(sizes >= 0) if problems else entries, sorted(problems)


def _list_tree(root: str, sieve: Sieve, scan: Scan, advance: Callable[[int], object]) -> list[_Contents]:
    everything: list[_Contents] = []
    level = [_top(root)]
    seen: set[_Identity] = set()
    visits = 0
    own_scratch = os.fsencode(os.path.relpath(os.path.realpath(scan.scratch.folder), os.path.realpath(root)) + "/")
    while level:
        seen.update(folder.identity for folder in level)
        visits += len(level)
        if visits > _FREE_VISITS + _VISITS_PER_FOLDER * len(seen):
            level, passed = _past_the_limit(root, level, sieve, visits=visits, folders=len(seen))
            everything.append(_Contents(Strings.of([]), np.zeros(0, np.int64), [], passed, []))
            visits -= len(passed)
            if not level:
                break
        step = ceil_div(len(level), _LISTING_TASKS)
        tasks = [(root, level[first : first + step]) for first in range(0, len(level), step)]
        listed = []
        for contents in run_in_order(scan.engine, _list_folders, tasks):
            listed.append(contents)
            advance(len(contents.files))
        everything += listed
        level = [folder for contents in listed for folder in contents.folders if folder.name != own_scratch]
    return everything


def _top(root: str) -> _Subfolder:
    path = Path(os.path.realpath(root))
    try:
        return _Subfolder(b"", _identity(path.stat()), frozenset(_identity(each.stat()) for each in path.parents))
    except OSError as error:
        stop_on_machine_trouble(error, root)
        raise source_gone(root) from None


def _past_the_limit(
    root: str, level: list[_Subfolder], sieve: Sieve, *, visits: int, folders: int
) -> tuple[list[_Subfolder], list[Skip]]:
    """Returns the folders that may still be listed and those that are skipped anyway, or fails if that is no help."""
    names = [to_text(folder.name[:-1]) for folder in level]
    passed = [Skip(name, "links lead to it by too many paths") for name in names if sieve.reason(name)]
    wanted = [folder for folder, name in zip(level, names, strict=True) if not sieve.reason(name)]
    if wanted and visits - len(passed) > _FREE_VISITS + _VISITS_PER_FOLDER * folders:
        commonest = Counter(folder.name.partition(b"/")[0] for folder in wanted).most_common(1)[0][0]
        name = to_text(commonest)
        raise SourceError(
            f"Links multiply the {folders:,} folders of {root} to more than {visits:,}, as below {one_line(name)}.",
            f"Remove the links from that folder, or {offer_to_exclude(name)}.",
        )
    return wanted, passed


def _identity(status: os.stat_result) -> _Identity:
    return status.st_dev, status.st_ino


def _list_folders(task: tuple[str, list[_Subfolder]]) -> _Contents:
    root, folders = task
    files, inodes, below, problems, empty = [], [], [], [], []
    for prefix, identity, ancestors in folders:
        name, entry = to_text(prefix[:-1]), None
        ancestors |= {identity}
        try:
            with os.scandir(os.path.join(os.fsencode(root), prefix)) as entries:
                for entry in entries:
                    if not (inner := _folder_identity(entry)):
                        files.append(prefix + entry.name)
                        inodes.append(entry.inode())
                    elif entry.name in _SNAPSHOTS:
                        problems.append(Skip(to_text(prefix + entry.name), SNAPSHOT))
                    elif inner in ancestors:
                        problems.append(Skip(to_text(prefix + entry.name), LOOP))
                    else:
                        below.append(_Subfolder(prefix + entry.name + b"/", inner, ancestors))
            if name and entry is None:
                empty.append(name)
        except OSError as error:
            stop_on_machine_trouble(error, os.path.join(root, name))
            if isinstance(error, FileNotFoundError):
                require_folders_in_sight(root, [name])
            problems.append(Skip(name or root, f"{UNLISTED} ({error.strerror})"))
    # The workers sort in parallel, so that the sort of the whole listing has only runs to merge.
    order = sorted(range(len(files)), key=files.__getitem__)
    by_name = np.array(inodes, np.uint64).view(np.int64)[order]
    return _Contents(Strings.of(map(files.__getitem__, order)), by_name, sorted(below), problems, empty)


def _folder_identity(entry: os.DirEntry[bytes]) -> _Identity | None:
    try:
        return _identity(entry.stat()) if entry.is_dir() else None
    except OSError as error:
        stop_on_machine_trouble(error, to_text(entry.path))
        return None  # The cause comes up again when the file's size is asked for.


def _stat_files(task: tuple[str, Strings]) -> tuple[list[int], list[int], list[Skip]]:
    root, names = task
    sizes, times, problems = [], [], []
    folder = open_folder(root)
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
                reason = "it is a dangling link" if dangling else explain_failure(error, root, name)
            sizes.append(-1)
            times.append(0)
            problems.append(Skip(to_text(name), reason))
    finally:
        os.close(folder)
    return sizes, times, problems
