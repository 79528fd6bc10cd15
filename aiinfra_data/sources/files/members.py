"""Turns the members of a zip, a tar or an LMDB file into what unpacking it would give."""

import hashlib
import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.files.lost import SourceGoneError
from aiinfra_data.sources.files.values import stream_value

_UNTIDY = re.compile(rb"(?:^|[/\0])\.{0,2}(?:[/\0]|$)|(?:^|\0)[A-Za-z]:/")
_MOST_LINK_HOPS = 16
_LONGEST_NAME = 4096
REPLACED = "replaced by a later member of the same name"
REPEATED = "repeated by a later member of the same name and content"


class DamagedArchiveError(Exception):
    """The message completes "NAME: ..."."""


@dataclass
class Members:
    files: Entries
    links: dict[bytes, bytes] = field(default_factory=dict)
    """Maps the name of each link to its target. Both are relative to the archive's root."""
    problems: list[Skip] = field(default_factory=list)
    replaced: list[Skip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def as_folder(members: Members) -> Members:
    """Puts the names in normal form, keeps the last member of each name, and follows links."""
    files, problems = members.files, list(members.problems)
    names = files.names.tolist()
    joined = b"\0".join(names)
    plain = joined.count(b"\0") == len(names) - 1 and not _UNTIDY.search(joined) and len(set(names)) == len(names)
    if plain and not members.links and files.names.lengths.max() <= _LONGEST_NAME:
        return members
    rows: dict[bytes, int] = {}
    earlier: list[tuple[bytes, int]] = []

    def add(name: bytes, row: int) -> None:
        if len(name) > _LONGEST_NAME:
            shortened = to_text(name[:100].rstrip(b"/")) + "..."
            problems.append(Skip(shortened, f"its name has more than {_LONGEST_NAME:,} bytes"))
            return
        if name in rows:
            earlier.append((name, rows[name]))
        rows[name] = row

    for row, raw in enumerate(names):
        if _stays_inside(name := tidy(raw)):
            add(name, row)
        else:
            problems.append(Skip(to_text(raw), "its name leads outside the archive"))
    links = {tidy(name): posixpath.normpath(target) for name, target in members.links.items()}
    for name, target in links.items():
        for _ in range(_MOST_LINK_HOPS):
            target = links.get(target, target)
        if target in rows and _stays_inside(name):
            add(name, rows[target])
        else:
            problems.append(Skip(to_text(name), "it is a link that leads to no file in the archive"))
    same = _have_same_content(files, [(row, rows[name]) for name, row in earlier])
    replaced = [
        Skip(to_text(name), REPEATED if is_same else REPLACED) for (name, _), is_same in zip(earlier, same, strict=True)
    ]
    files = replace(files.take(np.array(list(rows.values()), np.int64)), names=Strings.of(rows))
    return Members(files, {}, problems, replaced, members.notes)


def tidy(name: bytes) -> bytes:
    return posixpath.normpath(re.sub(rb"^(?:[A-Za-z]:)?/+", b"", name))


def _have_same_content(files: Entries, pairs: list[tuple[int, int]]) -> list[bool]:
    @cache
    def content(row: int) -> bytes | int:
        """Returns a hash of the member. One that cannot be read gives its row, which equals no other."""
        hashed = hashlib.sha256()
        try:
            for piece in stream_value(files, row):
                hashed.update(piece)
        except SourceGoneError:
            raise
        except SourceError:
            return row
        return hashed.digest()

    crcs = files.detail("crc")
    return [
        bool(files.size[one] == files.size[other] and crcs[one] == crcs[other] and content(one) == content(other))
        for one, other in pairs
    ]


def _stays_inside(name: bytes) -> bool:
    return name.split(b"/")[0] not in (b".", b"..") and b"\0" not in name
