"""Turns the members of a zip, a tar or an LMDB file into what unpacking it would give."""

import posixpath
import re
from dataclasses import dataclass, field, replace

import numpy as np

from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries

_UNTIDY = re.compile(rb"(?:^|[/\0])\.{0,2}(?:[/\0]|$)|(?:^|\0)[A-Za-z]:/")
_MOST_LINK_HOPS = 16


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
    files, problems, replaced = members.files, list(members.problems), []
    names = files.names.tolist()
    joined = b"\0".join(names)
    plain = joined.count(b"\0") == len(names) - 1 and not _UNTIDY.search(joined) and len(set(names)) == len(names)
    if plain and not members.links:
        return members
    rows: dict[bytes, int] = {}
    for row, raw in enumerate(names):
        name = _tidy(raw)
        if not _stays_inside(name):
            problems.append(Skip(to_text(raw), "its name leads outside the archive"))
            continue
        if name in rows:
            replaced.append(Skip(to_text(name), "replaced by a later member of the same name"))
        rows[name] = row
    links = {_tidy(name): posixpath.normpath(target) for name, target in members.links.items()}
    for name, target in links.items():
        for _ in range(_MOST_LINK_HOPS):
            target = links.get(target, target)
        if target in rows and _stays_inside(name):
            rows[name] = rows[target]
        else:
            problems.append(Skip(to_text(name), "it is a link that leads to no file in the archive"))
    files = replace(files.take(np.array(list(rows.values()), np.int64)), names=Strings.of(rows))
    return Members(files, {}, problems, replaced, members.notes)


def _tidy(name: bytes) -> bytes:
    return posixpath.normpath(re.sub(rb"^(?:[A-Za-z]:)?/+", b"", name))


def _stays_inside(name: bytes) -> bool:
    return name.split(b"/")[0] not in (b".", b"..") and b"\0" not in name
