"""Chooses the columns of a joined table that become fields, as its description says."""

import re
from collections.abc import Collection
from typing import Any

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.table_contents import ROWS, UNNAMED, Content, Matched
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.layout.wildcards import Pattern
from aiinfra_data.sources.tables.columns import find_column
from aiinfra_data.sources.tables.table_files import has_text_cells

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def table_fields(table: FoundTable, content: Content, samples: Ints, classes: Collection[str], scan: Scan) -> Matched:
    """An unnamed column whose cells are all among `classes` is taken for the label."""
    description, names = table.description, list(content.columns)

    def spelled(wanted: Collection[str]) -> set[str]:
        return {find_column(name, names, table.name) for name in wanted}

    if description.keep is None:
        kept = set(names) - {content.key} - spelled(description.files.values())
    else:
        kept = spelled(description.keep)
    columns = {name: cells for name, cells in content.columns.items() if name in kept}
    cut = {name for pattern in description.cut.values() for name in Pattern(pattern).captures}
    unparsed = (kept if has_text_cells(table.name) else kept & cut) - spelled(description.text)
    unnamed = tuple(name for name in columns if UNNAMED.fullmatch(name) and not description.columns)
    matched = Matched(table.name, samples, columns, description.into, unparsed=unparsed, unnamed=unnamed)
    if list(columns) == [ROWS] and not description.into:
        matched.holds_lists = all(isinstance(cell, list) for _, cell in matched.cells(ROWS))
    # This is the classic list of a name and a label.
    is_mentioned = description.keep or description.into or (scan.layout.split_column or "").lower() == "column2"
    may_guess = list(columns) == ["column2"] and scan.layout.label in (None, LABEL) and not is_mentioned
    if may_guess and _are_labels(columns["column2"], classes):
        matched.rename("column2", LABEL)
        matched.unnamed = (LABEL,)
    return matched


def _are_labels(cells: list[Any], classes: Collection[str]) -> bool:
    if not all(cell is None or isinstance(cell, str) for cell in cells):
        return False
    texts = {cell.strip() for cell in cells if cell}
    return all(text in classes for text in texts) or all(map(_PLAIN_INTEGER.fullmatch, texts))
