"""Gives the lines of a text table, without those that its description passes over."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple

from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.tables.limits import LONGEST_JSON_LINE, LONGEST_TEXT_LINE
from aiinfra_data.sources.tables.text import open_text

Row = list[str]
NumberedRows = Iterator[tuple[int, Row]]
"""Each row comes with the number of its line, for messages."""
SAMPLE_LINES = 200
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")


class TextTable(NamedTuple):
    """Is a file that can be read several times, since some guesses take a pass of their own."""

    path: str
    name: str
    table: Table
    is_json: bool = False

    def lines(
        self, lose: Callable[[str], None] = lambda _: None, is_in_cell: Callable[[], bool] = lambda: False
    ) -> Generator[tuple[int, str], None, None]:
        """Yields each line with its number. A line that goes on with a quoted cell, by `is_in_cell`, is no comment."""
        skip, comment = self.table.skip, self.table.comment
        longest_line = LONGEST_JSON_LINE if self.is_json else LONGEST_TEXT_LINE
        with open_text(self.path, self.name, self.table.encoding, longest_line) as text:
            for number, line in enumerate(text, 1):
                if number <= skip:
                    if line.strip():
                        lose("first line" if skip == 1 else f"first {skip:,} lines")
                elif comment and line.startswith(comment) and not is_in_cell():
                    lose("comments")
                else:
                    yield number, line


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Returns the commonest number of cells, and how many rows have it. The greater width wins a tie."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width]
