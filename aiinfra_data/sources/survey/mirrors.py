"""Finds folders that mirror each other, name for name, and so hold the parts of each sample.

Class folders often number their files alike, so equal ids alone say nothing.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import head_of
from aiinfra_data.sources.survey.families import Family, families_of
from aiinfra_data.sources.survey.names import FileName, cut_names, firsts_of_groups, spread
from aiinfra_data.sources.survey.words import has_role_word, has_version_word, role_of_folder, without_split

_MOST_PARTS, _FEW_PARTS = 8, 4
_LEAST_IDS = 4
_EXAMINED = 1200
_GREY_OR_PALETTE_PNG = re.compile(rb"\x89PNG.{21}[\0\3]", re.DOTALL)


class Mirror(NamedTuple):
    pair: Sequence[FileName]
    """These files would form one sample."""
    level: int | None
    """The folders at this level are the parts. It is None if the usual words name them."""
    is_sure: bool
    """Otherwise only the ids agree, as they also do where the same speakers say each of a few words."""


def find_mirror(files: Listing) -> Mirror | None:
    folders = [tuple(folder.split("/")) for folder in {group.folder for group in files.counts()}]
    levels = list(_levels_of_few_names(folders))
    if any(map(role_of_folder, {name for folder in folders for name in folder})):
        levels.append(None)
    if len(folders) < 2 or not levels:
        return None
    rows = firsts_of_groups(files, np.arange(len(files)), min(_EXAMINED, 25 * len(folders)))
    names = cut_names(files, rows if len(rows) < 4 * _EXAMINED else spread(rows, 4 * _EXAMINED))
    unsure = None
    for level in levels:
        main, *others = families_of(names, level)
        for family in others:
            if _differ_at(level, main, family) and family.pairs_with(main):
                pairs = _first_pairs(main, family)
                is_named_so = _are_named_as_parts(main, family, are_few=level is not None and len(others) < _FEW_PARTS)
                are_same = len(main.ids & family.ids) >= 0.95 * len(main.ids) and _are_unlikely_by_chance(family.ids)
                has_word = has_version_word(f"{main.role} {family.role}")
                if is_named_so or (are_same and has_word) or differ_in_kind(pairs, files):
                    return Mirror(pairs[0], level, is_sure=True)
                if are_same:
                    unsure = Mirror(pairs[0], level, is_sure=False)
    return unsure


def differ_in_kind(pairs: Sequence[Sequence[FileName]], files: Listing) -> bool:
    """Says whether each pair is two media, or a picture in colour with one that could be its mask."""
    return all(len({_kind(file, files) for file in pair}) > 1 for pair in pairs)


def _levels_of_few_names(folders: Sequence[tuple[str, ...]]) -> Iterator[int | None]:
    for level in reversed(range(min(map(len, folders)))):
        names = {folder[level] for folder in folders}
        if len(names) <= 4 * _MOST_PARTS and 2 <= len(set(map(without_split, names))) <= _MOST_PARTS:
            yield level


def _differ_at(level: int | None, main: Family, other: Family) -> bool:
    if level is None or len(main.roles) != len(other.roles):
        return level is None and main.roles != other.roles
    return [at for at, role in enumerate(main.roles) if role != other.roles[at]] == [level]


def _are_named_as_parts(main: Family, other: Family, *, are_few: bool) -> bool:
    own, others = _own_words(main, other), _own_words(other, main)
    if has_version_word(own) and has_version_word(others):
        return True
    # Among many classes, one may be called `mask`.
    return has_role_word(others) and (are_few or has_role_word(own) or len(main.roles) != len(other.roles))


def _own_words(family: Family, other: Family) -> str:
    """Returns the words that set a family apart from the other. Between `mask` and `no_mask`, that is only `no`."""
    own, others = (
        re.split(r"[-_. ]", " ".join([*each.roles, each.files[0].suffix]).lower()) for each in (family, other)
    )
    return " ".join(word for word in own if word not in others)


def _are_unlikely_by_chance(ids: set[str]) -> bool:
    """Says whether the ids are more than a count from 0 or 1, which each class could have made for itself."""
    if len(ids) < _LEAST_IDS:
        return False
    numbers = [re.findall(r"\d{1,18}", each) for each in sorted(ids)]
    if all(len(found) == 1 for found in numbers):
        widest = max(len(found[0]) for found in numbers)
        counted = sorted({int(found[0]) for found in numbers if len(found[0]) == widest})
        return int(numbers[0][0]) > 1 and any(after - before > 1 for before, after in pairwise(counted))
    return min(map(len, ids)) >= 8 and (not numbers[0] or max(map(int, numbers[0])) > 1)


def _first_pairs(main: Family, other: Family) -> list[list[FileName]]:
    ids = sorted(main.ids & other.ids)[:3]
    return [[next(file for file in family.files if file.id == each) for family in (main, other)] for each in ids]


def _kind(file: FileName, files: Listing) -> tuple[str | None, bool]:
    head = head_of(files.files, file.row) if file.extension.lower() == "png" else b""
    return media_of(file.extension), bool(_GREY_OR_PALETTE_PNG.match(head))
