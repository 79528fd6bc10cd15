"""Cuts new columns out of the cells of a table, as `Table.cut` says."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from aiinfra_data.errors import SourceError, UsageError, one_line
from aiinfra_data.sources.tables.batches import Batch, batch_length
from aiinfra_data.sources.tables.columns import find_column, matching_columns

_TOKEN = re.compile(r"(\{\w*(?:=[^{}]*)?\}|\*+)")
_CHARACTER_CODE = re.compile(r"\{0x([0-7][0-9a-fA-F])\}")


class _Step(NamedTuple):
    """Is one wildcard and the fixed text that follows it."""

    expression: re.Pattern[str]
    last_place: re.Pattern[str]
    """Its first group is the last place of the fixed text."""
    least: int
    """The wildcard takes at least this many characters."""


class CellPattern:
    """Matches as a pattern of paths does, but `{name}` and `*` take any characters.

    One regular expression would try every way to share a cell among the wildcards, which can take years. So each
    wildcard has its own, and is first told how far it may reach and still leave room for the others.
    """

    def __init__(self, pattern: str) -> None:
        self.text = pattern
        self.captures: list[str] = []
        wildcards, fixed = [""], [""]
        for token in filter(None, _TOKEN.split(pattern)):
            if code := _CHARACTER_CODE.fullmatch(token):
                fixed[-1] += re.escape(chr(int(code[1], 16)))
            elif not _TOKEN.fullmatch(token):
                fixed[-1] += re.escape(token)
            elif "=" in token:
                name, _, choices = token[1:-1].partition("=")
                fixed[-1] += self._capture(name, "|".join(map(re.escape, choices.split("|"))))
            else:
                wildcards.append(".*" if token.startswith("*") else self._capture(token[1:-1], ".+?"))
                fixed.append("")
        if not self.captures:
            raise UsageError(f"The pattern {pattern!r} of `cut` captures nothing.", "Add a capture, such as {name}.")
        fixed[-1] += r"\Z"
        self._steps = [
            _Step(re.compile(wildcard + text, re.DOTALL), re.compile(f".*({text})", re.DOTALL), int("+" in wildcard))
            for wildcard, text in zip(wildcards, fixed, strict=True)
        ]

    def _capture(self, name: str, expression: str) -> str:
        if not name.isidentifier() or name in self.captures:
            raise UsageError(
                f"The pattern {self.text!r} of `cut` has a capture with no usable name of its own.",
                "Write each like {name}. For a plain brace, write {0x7b}.",
            )
        self.captures.append(name)
        return f"(?P<{name}>{expression})"

    def match(self, cell: str) -> dict[str, str] | None:
        """Returns the captures if the whole cell matches."""
        limits = [len(cell)]
        for step in reversed(self._steps[1:]):
            place = step.last_place.match(cell, 0, limits[-1])
            if not place or place.start(1) < step.least:
                return None
            limits.append(place.start(1) - step.least)
        captures: dict[str, str] = {}
        start = 0
        for step, limit in zip(self._steps, reversed(limits), strict=True):
            if not (match := step.expression.match(cell, start, limit)):
                return None
            captures |= match.groupdict()
            start = match.end()
        return captures


def captured_columns(cut: Mapping[str, str]) -> list[str]:
    """Names the columns that the patterns make. Their cells are text, whatever the kind of the table."""
    return [name for pattern in cut.values() for name in CellPattern(pattern).captures]


def with_cuts(
    batches: Iterable[Batch], cut: Mapping[str, str], name: str, lose: Callable[[str], None]
) -> Iterator[Batch]:
    """Applies the patterns in their order, so a later one may cut what an earlier one captured."""
    patterns = {column: CellPattern(pattern) for column, pattern in cut.items()}
    seen: dict[str, None] = {}
    rows_before = 0
    for batch in batches:
        for wanted, pattern in patterns.items():
            seen |= dict.fromkeys(batch)
            # In JSON, a whole batch of rows may lack a column.
            if matching_columns(wanted, batch):
                column = find_column(wanted, batch, name)
                captured = _cut_cells(batch[column], pattern, f"{column} of {name}", rows_before)
                _put_captures(batch, column, captured, lose)
        rows_before += batch_length(batch)
        yield batch
    for wanted in patterns if rows_before else ():
        find_column(wanted, seen, name)


def _cut_cells(cells: list[Any], pattern: CellPattern, place: str, rows_before: int) -> Batch:
    captured: Batch = {name: [] for name in pattern.captures}
    for number, cell in enumerate(cells, rows_before + 1):
        text = "" if cell is None else str(cell).strip()
        captures = pattern.match(text) if text else {}
        if captures is None or not isinstance(cell, str | int | float | None):
            raise SourceError(
                f"In the column {one_line(place)}, row {number:,} holds {cell!r:.200}, "
                f"which does not match {pattern.text!r}.",
                "Mend the row, or the pattern of `cut`.",
            )
        for name, column in captured.items():
            column.append(captures.get(name) or None)
    return captured


def _put_captures(batch: Batch, source: str, captured: Batch, lose: Callable[[str], None]) -> None:
    for name, cells in captured.items():
        for replaced in matching_columns(name, batch):
            if batch[replaced] != cells:
                lose(f"uncut cells of {source}" if replaced == source else f"column {replaced}")
            if replaced != name:
                del batch[replaced]
        batch[name] = cells
