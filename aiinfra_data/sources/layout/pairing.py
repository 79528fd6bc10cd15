"""Decides by their captures which of the files that patterns matched form one sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.description.table import LIST_MARK

NOT_CAPTURED = -1
_ADVICE = "Samples are told apart by the captures that all patterns share: add one to each."


class MatchedFiles(NamedTuple):
    names: Sequence[str]
    rows: dict[str, Ints]
    """Holds the indexes of each field's names."""
    codes: dict[str, Ints]
    """Holds for each capture a number for each name's text, or NOT_CAPTURED."""


@dataclass(eq=False)
class _Sample:
    captures: dict[str, int]
    files: dict[str, int]


def samples_of_files(files: MatchedFiles) -> tuple[Ints, int]:
    """Returns the sample of each name, and the number of samples. They follow the order of the first field's files."""
    rows = np.concatenate(list(files.rows.values()))
    groups = np.arange(len(rows))
    if len(files.rows) > 1:
        shared = [name for name, codes in files.codes.items() if (codes[rows] != NOT_CAPTURED).all()]
        groups = np.zeros(len(rows), np.int64)
        for name in shared:
            groups = np.unique(groups * (len(files.names) + 1) + files.codes[name][rows], return_inverse=True)[1]
        groups = _with_crowds_parted(files, rows, groups, [name for name in files.codes if name not in shared])
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    sample_of_name = np.full(len(files.names), -1)
    sample_of_name[rows] = np.argsort(np.argsort(firsts))[numbers]
    return sample_of_name, len(firsts)


def _with_crowds_parted(files: MatchedFiles, rows: Ints, groups: Ints, further: list[str]) -> Ints:
    """Parts each group that holds several files of one field, or files of several splits, into samples."""
    fields = list(files.rows)
    field_of = np.repeat(np.arange(len(fields)), [len(own) for own in files.rows.values()])
    slots, counts = np.unique(groups * len(fields) + field_of, return_counts=True)
    crowds = slots[counts > 1] // len(fields)
    if "split" in further:
        splits = files.codes["split"][rows]
        stated = splits != NOT_CAPTURED
        some_split = np.zeros(len(rows), np.int64)
        some_split[groups[stated]] = splits[stated]
        crowds = np.concatenate([crowds, groups[stated & (splits != some_split[groups])]])
    crowded = np.flatnonzero(np.isin(groups, crowds))
    codes = {name: files.codes[name].data for name in further}
    parted = np.zeros(len(files.names), np.int64)
    number = len(rows)
    for _, members in groupby(crowded[np.argsort(groups[crowded], kind="stable")].data, groups.data.__getitem__):
        samples: list[_Sample] = []
        for field, own in groupby(members, field_of.data.__getitem__):
            captures = {
                row: {name: column[row] for name, column in codes.items() if column[row] != NOT_CAPTURED}
                for row in map(rows.data.__getitem__, own)
            }
            samples += _add_field(samples, fields[field], captures, files.names)
        for sample in samples:
            number += 1
            for row in sample.files.values():
                parted[row] = number
    return np.where(parted[rows] > 0, parted[rows], groups)


def _add_field(
    samples: list[_Sample], field: str, captures: dict[int, dict[str, int]], names: Sequence[str]
) -> list[_Sample]:
    """Gives each file to the sample whose captures agree with its own. Returns new samples for the other files."""
    new: dict[tuple[tuple[str, int], ...], _Sample] = {}
    for row, agreeing in list(_agreeing_samples(samples, captures)):
        if len(agreeing) > 1:
            both = " and ".join(one_line(names[next(iter(sample.files.values()))]) for sample in agreeing[:2])
            raise SourceError(f"{one_line(names[row])} could be the field {field} of both {both}.", _ADVICE)
        sample = agreeing[0] if agreeing else new.setdefault(tuple(captures[row].items()), _Sample({}, {}))
        if (other := sample.files.setdefault(field, row)) != row:
            both = f"{one_line(names[other])} and {one_line(names[row])}"
            as_list = f" To make one list of such files, write {field}{LIST_MARK}=PATTERN."
            advice = _ADVICE if field.endswith(LIST_MARK) else _ADVICE + as_list
            raise SourceError(f"{both} would both be the field {field} of one sample.", advice)
        sample.captures |= captures[row]
    return list(new.values())


def _agreeing_samples(
    samples: list[_Sample], captures: dict[int, dict[str, int]]
) -> Iterator[tuple[int, list[_Sample]]]:
    """Yields up to two samples for each file. Those that have just its captures win, and then those with most."""
    indexes: dict[tuple[str, ...], dict[tuple[str, ...], dict[tuple[int, ...], list[_Sample]]]] = {}
    for row, own in captures.items():
        if tuple(own) not in indexes:
            index = indexes[tuple(own)] = defaultdict(lambda: defaultdict(list))
            for sample in samples:
                common = tuple(name for name in own if name in sample.captures)
                index[common][tuple(sample.captures[name] for name in common)].append(sample)
            for by_codes in index.values():
                for alike in by_codes.values():
                    alike[:] = [sample for sample in alike if sample.captures.keys() == own.keys()] or alike
        by_closeness: defaultdict[int, list[_Sample]] = defaultdict(list)
        for common, by_codes in indexes[tuple(own)].items():
            if alike := by_codes.get(tuple(own[name] for name in common), []):
                by_closeness[len(common)] += alike[:2]
        yield row, by_closeness[max(by_closeness, default=0)]
