"""Finds the signs that a pattern's lists are not those that the user means."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from aiinfra_data.dataset.media import usual_spelling
from aiinfra_data.errors import UsageError, one_line, shell_command, some_of
from aiinfra_data.sources.layout.patterns import MatchedList

_DECIMAL = re.compile(r"(?<![\d.])(\d+\.\d+)\.[a-z]\w*$", re.I)


def refuse_near_misses(field: str, matched: Sequence[MatchedList], unmatched: Sequence[str]) -> None:
    """A list of `*.dcm` would have a hole where a slice is called `2.DCM`."""
    for pattern in dict.fromkeys(each.pattern for each in matched):
        start, _, extension = pattern.text.rpartition(".")
        near = [
            name
            for name in unmatched
            if usual_spelling(name.rpartition(".")[2]) == usual_spelling(extension)
            and pattern.match(f"{name.rpartition('.')[0]}.{extension}") is not None
        ]
        if near:
            flag = shell_command(["--field", f"{field}[]={start}.{near[0].rpartition('.')[2]}"])
            raise UsageError(
                f"The lists of {field} would lack {len(near):,} files whose extension is spelled in another way: "
                f"{some_of(near)}.",
                f"Add {flag}, or leave them out with --exclude.",
            )


def notes_on_lists(field: str, matched: Sequence[MatchedList], names: Sequence[str]) -> Iterator[str]:
    if len(matched) > 1 and all(len(rows) == 1 for rows, _ in matched):
        yield f"Each list of {field} has one file. In its pattern, write * for what differs within a sample."
    for check in (_joined_samples, _divided_sample, _decimals_out_of_order):
        if note := next(check(field, matched, names), None):
            yield note


def _joined_samples(field: str, matched: Sequence[MatchedList], names: Sequence[str]) -> Iterator[str]:
    for rows, pattern in matched:
        first, last = names[rows[0]], names[rows[-1]]
        if pattern.has_wild_tail and pattern.match(last) and pattern.key_of(first) != pattern.key_of(last):
            yield (
                f"{one_line(first)} and {one_line(last)} are in one list of {field}. If they belong to two samples, "
                "capture what tells them apart, as {path} does."
            )


def _divided_sample(field: str, matched: Sequence[MatchedList], names: Sequence[str]) -> Iterator[str]:
    """A large download comes in several archives, and a clip may begin in one and end in the next."""
    earlier: dict[tuple[str | None, ...], MatchedList] = {}
    for each in matched:
        first = names[each.rows[0]]
        captures = each.pattern.match(first) or {}
        other = earlier.setdefault(tuple(text for name, text in captures.items() if name in each.pattern.named), each)
        if other is not each and _bases(other, names).isdisjoint(_bases(each, names)):
            yield (
                f"{one_line(names[other.rows[0]])} and {one_line(first)} have equal captures, but are in two lists of "
                f"{field}. If they belong to one sample, start the pattern with */ for each folder or archive above it."
            )


def _bases(matched: MatchedList, names: Sequence[str]) -> set[str]:
    return {posixpath.basename(names[row]) for row in matched.rows}


def _decimals_out_of_order(field: str, matched: Sequence[MatchedList], names: Sequence[str]) -> Iterator[str]:
    for rows, _ in matched:
        if _DECIMAL.search(names[rows[0]]):
            times = [float(match[1]) for row in rows if (match := _DECIMAL.search(names[row]))]
            if times != sorted(times):
                yield (
                    f"The files beside {one_line(names[rows[0]])} are named by decimals, but {field} sorts the digits "
                    "after the point as a whole number, so 1.5 comes before 1.25. Pad them with zeros, or list the "
                    "files in a table."
                )
