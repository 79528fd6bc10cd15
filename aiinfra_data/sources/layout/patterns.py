"""Matches names against `--field NAME=PATTERN`. Names with equal captures form a sample."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.sources.description.table import LIST_MARK
from aiinfra_data.sources.layout.list_patterns import ListPattern
from aiinfra_data.sources.layout.natural_order import natural_key
from aiinfra_data.sources.layout.pairing import NOT_CAPTURED, MatchedFiles, samples_of_files
from aiinfra_data.sources.layout.wildcards import ABOVE, Pattern

UNSTORED_CAPTURES = ("id", "path", "split", "label", ABOVE)
_UNMATCHED = -1


class MatchedList(NamedTuple):
    rows: list[int]
    """Holds the indexes of the names, in natural order."""
    pattern: ListPattern
    """The first name matched this one."""


@dataclass(frozen=True, eq=False)
class Matches:
    rows: dict[str, Ints]
    """Holds for each field the index of each sample's name, or -1 where the sample lacks the field."""
    captures: dict[str, list[str | None]]
    lists: dict[int, MatchedList]
    """Holds each list by its first name, which stands for it in `rows`."""

    @property
    def first_rows(self) -> Ints:
        """Returns for each sample the index of its name in the first field that it has."""
        table = np.stack(list(self.rows.values()))
        return np.asarray(table[(table >= 0).argmax(axis=0), np.arange(table.shape[1])])


class _Rule(NamedTuple):
    field: str
    text: str
    anywhere: bool = False

    @property
    def is_list(self) -> bool:
        return self.field.endswith(LIST_MARK)

    def pattern(self) -> Pattern:
        return (ListPattern if self.is_list else Pattern)(self.text, anywhere=self.anywhere)


class _Found(NamedTuple):
    """Has one item for each name in each array."""

    rule: Ints
    codes: dict[str, Ints]
    """Holds for each capture an index in its `texts`, or NOT_CAPTURED."""
    texts: dict[str, list[str | None]]


def match_patterns(
    names: Sequence[str], patterns: Mapping[str, str | Sequence[str]], optional: Collection[str] = ()
) -> Matches:
    """Groups the names into samples. A field in `optional` is left out if none of its patterns matches."""
    if {KEY, ""} & {name.removesuffix(LIST_MARK) for name in patterns}:
        raise UsageError("A field needs a name of its own.", "Write --field NAME=PATTERN.")
    rules = [
        _Rule(field, text)
        for field, given in patterns.items()
        for text in ([given] if isinstance(given, str) else given)
    ]
    found = _match(names, rules)
    used = _used(rules, found)
    # The whole tree may lie in a folder of its own. If it does not, only the idle patterns are tried further down.
    is_lower = not used or bool(_lacking(rules, used, optional))
    lower = [
        rule._replace(anywhere=is_lower or (rule not in used and not rule.text.startswith("**/"))) for rule in rules
    ]
    if lower != rules:
        del found
        rules, found = lower, _match(names, lower)
        used = _used(rules, found)
    if lacking := _lacking(rules, used, optional if used else ()):
        texts = " or ".join(repr(rule.text) for rule in rules if rule.field == lacking[0])
        raise UsageError(
            f"The pattern {texts} of --field {lacking[0]} matches nothing.",
            f"Names in the source look like this: {some_of(names[:: max(1, len(names) // 3)], 3)}.",
        )
    return _as_samples(names, rules, used, found)


def _used(rules: list[_Rule], found: _Found) -> list[_Rule]:
    return [rule for number, rule in enumerate(rules) if (found.rule == number).any()]


def _lacking(rules: list[_Rule], used: list[_Rule], optional: Collection[str]) -> list[str]:
    satisfied = {*optional, *(name + LIST_MARK for name in optional), *(rule.field for rule in used)}
    return [rule.field for rule in rules if rule.field not in satisfied]


def _match(names: Sequence[str], rules: list[_Rule]) -> _Found:
    """Gives each name to the pattern that spells out most of it."""
    rule_of_name = np.full(len(names), _UNMATCHED)
    codes: dict[str, Ints] = {}
    numberings: defaultdict[str, defaultdict[str | None, int]] = defaultdict(lambda: defaultdict(count().__next__))
    for number, rule in sorted(enumerate(rules), key=lambda item: -Pattern(f"./{item[1].text}").spelled_length):
        pattern = rule.pattern()
        rows = array("q")
        columns = [(capture, numberings[capture], array("q")) for capture in pattern.captures]
        for row in np.flatnonzero(rule_of_name == _UNMATCHED).data:
            if (captures := pattern.match(names[row])) is not None:
                rows.append(row)
                for capture, numbering, column in columns:
                    column.append(numbering[captures[capture]])
        rule_of_name[np.asarray(rows)] = number
        for capture, _, column in columns:
            codes.setdefault(capture, np.full(len(names), NOT_CAPTURED))[np.asarray(rows)] = column
    if ABOVE in codes:  # A pattern that starts at the top has no folders above it.
        codes[ABOVE][codes[ABOVE] == NOT_CAPTURED] = numberings[ABOVE][None]
    return _Found(rule_of_name, codes, {capture: list(numbering) for capture, numbering in numberings.items()})


def _as_samples(names: Sequence[str], rules: list[_Rule], used: list[_Rule], found: _Found) -> Matches:
    fields = list(dict.fromkeys(rule.field for rule in used))
    rows_of_fields = {
        field: np.flatnonzero(np.isin(found.rule, [number for number, rule in enumerate(rules) if rule.field == field]))
        for field in fields
    }
    lists: dict[int, MatchedList] = {}
    list_patterns = {
        number: each for number, rule in enumerate(rules) if isinstance(each := rule.pattern(), ListPattern)
    }
    for field in dict.fromkeys(rule.field for rule in used if rule.is_list):
        groups = _lists_among(rows_of_fields[field], names, found)
        lists |= {group[0]: MatchedList(group, list_patterns[int(found.rule[group[0]])]) for group in groups}
        rows_of_fields[field] = np.sort([group[0] for group in groups])
    sample_of_name, sample_count = samples_of_files(MatchedFiles(names, rows_of_fields, found.codes))
    rows = {field: np.full(sample_count, -1) for field in fields}
    for field, own in rows_of_fields.items():
        rows[field][sample_of_name[own]] = own
    captures = {}
    for capture in dict.fromkeys(capture for rule in used for capture in Pattern(rule.text).captures):
        codes = np.full(sample_count, NOT_CAPTURED)
        for own in reversed(rows_of_fields.values()):  # The first field that has the capture decides.
            having = own[found.codes[capture][own] != NOT_CAPTURED]
            codes[sample_of_name[having]] = found.codes[capture][having]
        captures[capture] = np.array([*found.texts[capture], None], object)[codes].tolist()
    return Matches(rows, captures, lists)


def _lists_among(rows: Ints, names: Sequence[str], found: _Found) -> list[list[int]]:
    """Makes one list of the names that have the same captures."""
    codes = np.stack([column[rows] for column in found.codes.values()])
    order = np.lexsort(codes)
    firsts = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
    return [sorted(group.tolist(), key=lambda row: natural_key(names[row])) for group in np.split(rows[order], firsts)]
