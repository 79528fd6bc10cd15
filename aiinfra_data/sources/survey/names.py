"""Picks a bounded number of names to look at, and cuts each into an id and an ending."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.survey.words import has_role_word

_SEPARATOR = re.compile(r"[-_. ]")
_WORD = re.compile(r"\d?[^\W\d]+(?:\d{1,2}[^\W\d]*)?")
_LONGEST_ENDING = 60
_RARE = 0.02


class FileName(NamedTuple):
    """`a/b/7_mask.png` has the folders `a` and `b`, the id `7` and the ending `_mask.png`."""

    row: int
    folders: tuple[str, ...]
    id: str
    ending: str

    @property
    def extension(self) -> str:
        return self.ending.rpartition(".")[2] if "." in self.ending else ""

    @property
    def suffix(self) -> str:
        return self.ending.rpartition(".")[0] if "." in self.ending else self.ending


def spread(rows: Ints, most: int) -> Ints:
    """Returns some of the rows, evenly spaced from the first to the last."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(np.int64)]


def runs(rows: Ints, count: int, length: int) -> Ints:
    """Returns a few runs of neighbours. Names are sorted, so the files of one sample in one folder are neighbours."""
    if len(rows) <= count * length:
        return rows
    return np.concatenate(
        [rows[first : first + length] for first in np.linspace(0, len(rows) - length, count, dtype=int)]
    )


def firsts_of_groups(listing: Listing, rows: Ints, most: int) -> Ints:
    """Returns the first files of each folder and extension. Folders that mirror each other give the same ids."""
    if len(rows) <= most:
        return rows
    by_group = rows[np.argsort(listing.group[rows], kind="stable")]
    groups = listing.group[by_group]
    rank = np.arange(len(rows)) - np.searchsorted(groups, groups)
    return np.sort(by_group[rank < max(4, most // int((rank == 0).sum()))])


def cut_names(listing: Listing, rows: Ints) -> list[FileName]:
    """An ending is the extension, or a longer tail if that is common and the id before it has other endings too."""
    paths = [name.split("/") for name in listing.files.names.take(rows).texts()]
    tails = [list(_tails(path[-1])) for path in paths]
    counts = Counter(tail for listed in tails for tail in listed)
    common = {tail for tail, count in counts.items() if count >= max(2, _RARE * len(rows)) or has_role_word(tail)}
    # Tails that differ only in a number, as the clips of one video do, are no parts of a sample.
    kinds_of_id = defaultdict(set)
    for path, listed in zip(paths, tails, strict=True):
        for tail in common.intersection(listed):
            kinds_of_id[path[-1].removesuffix(tail)].add(re.sub(r"\d+(?=\.)", "", tail))

    telling = set()
    for path, listed in zip(paths, tails, strict=True):
        paired = [tail for tail in listed if tail in common and len(kinds_of_id[path[-1].removesuffix(tail)]) > 1]
        telling.update(paired[:1])
    names = []
    for row, (*folders, base), listed in zip(rows.tolist(), paths, tails, strict=True):
        ending = next((tail for tail in listed if tail in telling), listed[-1])
        names.append(FileName(row, tuple(folders), base.removesuffix(ending), ending))
    return names


def common_glob(names: Sequence[str]) -> tuple[str, str]:
    """Returns the start and the end that all the names share, which do not overlap."""
    start = _common_start(names)
    return start, _common_start([name[len(start) :][::-1] for name in names])[::-1]


def _common_start(names: Sequence[str]) -> str:
    first, last = min(names), max(names)
    return first[: next((at for at, letter in enumerate(first) if letter != last[at]), len(first))]


def _extension(base: str) -> str:
    return base[base.rindex(".") :] if "." in base[1:] else ""


def _tails(base: str) -> Iterator[str]:
    """Yields what could be the ending, longest first. A number is a part of the id, except in `_mask_1`."""
    extension = _extension(base)
    stem = base.removesuffix(extension)
    for separator in _SEPARATOR.finditer(stem, max(1, len(stem) - _LONGEST_ENDING)):
        words = _SEPARATOR.split(stem[separator.end() :])
        are_words = all(_WORD.fullmatch(word) or has_role_word(word) for word in words)
        if are_words or (has_role_word(words[0]) and len(words) == 2 and len(words[1]) == 1):
            yield base[separator.start() :]
    yield extension
