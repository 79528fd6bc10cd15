"""Walks and reads a tree of files. It shares no code with pack's listing, so that a fault there cannot hide."""

import os
import stat
from operator import attrgetter
from typing import NamedTuple

import xxhash

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.errors import SourceError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.read_ahead import will_need
from aiinfra_data.tools.compare.things import HEAD_BYTES, Thing, read_thing

_MOST_PATHS, _PATHS_TO_A_FOLDER = 20_000, 200  # Links can double the paths at each level. Pack allows fewer.
_OPEN_AT_ONCE = 32  # The disk is asked for this many files before the first of them is read.
_PIECE = 120 * KB  # The allocator would map fresh pages for each larger read.


class File(NamedTuple):
    inode: int
    path: str
    name: str


class Tree(NamedTuple):
    files: list[File]
    """Lists the regular files in the order of their inodes, in which a disk gives them quickest."""
    others: list[Thing]
    empty_folders: list[str]


def walk_folder(root: str, prefix: str) -> Tree:
    """Lists everything below a folder, and follows links. Each name starts with the prefix."""
    tree = Tree([], [], [])
    pending: list[tuple[str, str, frozenset[tuple[int, int]]]] = [(root, prefix, frozenset())]
    real_root = os.path.join(os.path.realpath(root), "")
    identities, visits = set(), 0
    while pending:
        path, folder, above = pending.pop()
        own_name = folder.removesuffix("/") or root
        try:
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino)
            if identity in above or (above and _leads_above(path, real_root)):
                tree.others.append(Thing(own_name, problem="it is a link that leads back to a folder above it"))
                continue
            identities.add(identity)
            visits += 1
            if visits > _MOST_PATHS + _PATHS_TO_A_FOLDER * len(identities):
                raise SourceError(f"Links lead to the folders of {root} by too many paths.", "Keep the source.")
            with os.scandir(path) as listing:
                entries = list(listing)
        except OSError as error:
            tree.others.append(_unreadable(own_name, error))
            continue
        if not entries and above:
            tree.empty_folders.append(own_name)
        for entry in entries:
            name = folder + entry.name
            try:
                if entry.is_file():
                    tree.files.append(File(entry.inode(), entry.path, name))
                elif stat.S_ISDIR(entry.stat().st_mode):
                    pending.append((entry.path, f"{name}/", above | {identity}))
                else:
                    tree.others.append(Thing(name, problem="it is a FIFO, socket or device, not a regular file"))
            except OSError as error:
                tree.others.append(_unreadable(name, error))
    tree.files.sort(key=attrgetter("inode"))
    return tree


def _leads_above(path: str, real_root: str) -> bool:
    return os.path.islink(path) and real_root.startswith(os.path.join(os.path.realpath(path), ""))


def _unreadable(name: str, error: OSError) -> Thing:
    stop_on_machine_trouble(error, name)
    if isinstance(error, FileNotFoundError):
        return Thing(name, problem="it is a dangling link, or has just vanished")
    return Thing(name, problem=f"it cannot be read ({error.strerror})")


def read_files(paths: list[str]) -> list[tuple[int, int] | str]:
    """Returns the size and checksum of each file, or why it cannot be read. Plain values are quickest to send back."""
    results: dict[str, tuple[int, int] | str] = {}
    for first in range(0, len(paths), _OPEN_AT_ONCE):
        opened = []
        try:
            for path in paths[first : first + _OPEN_AT_ONCE]:
                try:
                    opened.append((path, os.open(path, os.O_RDONLY | os.O_NONBLOCK)))
                except OSError as error:
                    results[path] = _unreadable(path, error).problem
                else:
                    will_need(opened[-1][1], 0, MB)
            for path, descriptor in opened:
                try:
                    results[path] = _size_and_checksum(descriptor)
                except OSError as error:
                    results[path] = _unreadable(path, error).problem
        finally:
            for _, descriptor in opened:
                os.close(descriptor)
    return [results[path] for path in paths]


def _size_and_checksum(descriptor: int) -> tuple[int, int]:
    checksum, size = xxhash.xxh3_64(), 0
    while piece := os.read(descriptor, _PIECE):
        checksum.update(piece)
        size += len(piece)
    return size, checksum.intdigest()


def read_suspected_litter(file: File) -> Thing:
    try:
        with open(file.path, "rb") as opened:
            return read_thing(file.name, [opened.read(HEAD_BYTES)])._replace(content=None)
    except OSError as error:
        return _unreadable(file.name, error)
