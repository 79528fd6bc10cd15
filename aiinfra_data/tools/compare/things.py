"""Describes what a walk of the source finds."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

HEAD_BYTES = 64
# Each name is followed by the bytes that such a file starts with.
_SYSTEM_FILES = {
    ".ds_store": re.compile(rb"\0\0\0\x01Bud1"),
    "thumbs.db": re.compile(rb"\xd0\xcf\x11\xe0"),
    "desktop.ini": re.compile(rb"(?:\xff\xfe|\xef\xbb\xbf)?[\s\0]*\["),
    "lock.mdb": re.compile(rb"\xde\xc0\xef\xbe|\0{64}"),
}
_APPLE_DOUBLE = b"\0\x05\x16\x07"


class Thing(NamedTuple):
    """Stands for a file or a member of an archive, or for anything else that could hold data."""

    name: str
    content: tuple[int, int] | None = None
    """Holds the size and the checksum. It is None if the thing was not read."""
    problem: str = ""
    """Says why the thing cannot be in the dataset, whatever the dataset holds."""
    is_litter: bool = False
    is_renamed: bool = False
    """The source knows it by an LMDB key that cannot be a file's name."""


def read_thing(name: str, pieces: Iterable[bytes]) -> Thing:
    checksum, size, head = xxhash.xxh3_64(), 0, b""
    for piece in pieces:
        if size < HEAD_BYTES:
            head += piece[: HEAD_BYTES - size]
        checksum.update(piece)
        size += len(piece)
    return Thing(name, (size, checksum.intdigest()), is_litter=has_litter_name(name) and _is_litter(name, head))


def has_litter_name(name: str) -> bool:
    base = name.rpartition("/")[2]
    return base.startswith("._") or base.lower() in _SYSTEM_FILES


def _is_litter(name: str, head: bytes) -> bool:
    """A name is not enough, since anyone may call a file `._notes`. A stub under a system's own name is litter too."""
    is_stub = len(head) < HEAD_BYTES
    if start := _SYSTEM_FILES.get(name.rpartition("/")[2].lower()):
        return is_stub or bool(start.match(head))
    return head.startswith(_APPLE_DOUBLE) or not head or (is_stub and "__MACOSX" in name.split("/"))
