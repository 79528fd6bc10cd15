"""Walks and reads a tree of files. It shares no code with pack's listing, so that a fault there cannot hide."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.errors import SourceError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.read_ahead import will_need
from aiinfra_data.tools.compare.things import Thing, read_thing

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
    tree.files.sort()
    return tree


def _leads_above(path: str, real_root: str) -> bool:
    return os.path.islink(path) and real_root.startswith(os.path.join(os.path.realpath(path), ""))


def _unreadable(name: str, error: OSError) -> Thing:
    stop_on_machine_trouble(error, name)
    if isinstance(error, FileNotFoundError):
        return Thing(name, problem="it is a dangling link, or has just vanished")
    return Thing(name, problem=f"it cannot be read ({error.strerror})")


def read_files(files: list[File]) -> list[Thing]:
    things = []
    for first in range(0, len(files), _OPEN_AT_ONCE):
        opened = []
        try:
            for file in files[first : first + _OPEN_AT_ONCE]:
                try:
                    opened.append((file.name, os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)))
                except OSError as error:
                    things.append(_unreadable(file.name, error))
                else:
                    will_need(opened[-1][1], 0, MB)
            for name, descriptor in opened:
                try:
                    things.append(read_thing(name, _pieces(descriptor)))
                except OSError as error:
                    things.append(_unreadable(name, error))
        finally:
            for _, descriptor in opened:
                os.close(descriptor)
    return things


def _pieces(descriptor: int) -> Iterator[bytes]:
    while piece := os.read(descriptor, _PIECE):
        yield piece
