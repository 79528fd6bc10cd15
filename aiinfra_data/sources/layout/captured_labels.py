"""Merges what `{label}` captured with the label column of a table."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.labels import (
    classes_of_ids,
    label_choice,
)
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.spelling import are_equal, as_name, column_called

Columns = dict[str, Sequence[Any]]


def with_captured_labels(columns: Columns, captured: Sequence[Any], scan: Scan) -> Columns:
    """Adds what `{label}` captured to the tables' columns. It and the label's column fill each other's gaps."""
    choice, _ = label_choice(scan.layout, columns)
    name = (choice and column_called(choice, columns)) or (LABEL if LABEL in columns else None)
    if name is None:
        return {LABEL: captured, **columns}
    merged, do_agree = _merged_labels(columns[name], captured, scan)
    if name != LABEL:
        # A column of another name may tell of something else. It is the same label only if it agrees and is needed.
        has_gaps = any(cell is None for cell in (columns[name] if choice else captured))
        if do_agree and has_gaps:
            return {**columns, name: merged}
        if LABEL not in columns:
            return {LABEL: captured, **columns}
        name, (merged, do_agree) = LABEL, _merged_labels(columns[LABEL], captured, scan)
    columns = {LABEL: merged} | {other: cells for other, cells in columns.items() if other != name}
    if not do_agree:
        new_name = free_name("label_captured", columns)
        scan.findings.note(f"A table and a pattern give different values of label. The pattern's are {new_name}.")
        columns[new_name] = captured
    return columns


def _merged_labels(column: Sequence[Any], captured: Sequence[Any], scan: Scan) -> tuple[Sequence[Any], bool]:
    """Returns the column with its gaps filled, and whether the two agree wherever both have a label."""
    if any(cell is not None and as_name(cell) is None for cell in chain(column, captured)):
        # Fractions and lists are no classes, so they can only be equal or not.
        pairs = list(zip(column, captured, strict=True))
        if all(cell is None or other is None or are_equal(cell, other) for cell, other in pairs):
            return [other if cell is None else cell for cell, other in pairs], True
        return column, False
    renames = scan.layout.label_names
    sides = [column, captured]
    names = [_renamed_cells(cells, scan) for cells in sides]
    has_text = [any(isinstance(cell, str) for cell in cells) for cells in sides]
    is_mixed = has_text[0] != has_text[1]
    if is_mixed:
        numeric = has_text.index(False)
        numbers = {as_name(cell) for cell in sides[numeric] if cell is not None} - {*renames, *names[1 - numeric]}
        if numbers and not scan.layout.classes and any(own and other for own, other in zip(*names, strict=True)):
            return column, False
        if ids := sorted(int(number) for number in numbers - {"true", "false", str(NO_LABEL)} if number):
            classes = dict(zip(ids, classes_of_ids(ids, None, scan), strict=True))
            sides[numeric] = [None if cell is None else classes.get(int(cell), cell) for cell in sides[numeric]]
            names[numeric] = _renamed_cells(sides[numeric], scan)
    do_agree = all(own == other for own, other in zip(*names, strict=True) if own and other)
    merged = [
        other if cell is None or (other is not None and not own) else cell
        for cell, other, own in zip(*sides, names[0], strict=True)
    ]
    if is_mixed:
        merged = [None if cell == NO_LABEL else as_name(cell) for cell in merged]
    return merged, do_agree


def _renamed_cells(cells: Sequence[Any], scan: Scan) -> list[str]:
    """Returns the name that each cell will have as a label, or "" if it gives none."""
    renames = {str(NO_LABEL): "", **scan.layout.label_names}
    return [renames.get(name, name) for name in (as_name(cell) or "" for cell in cells)]
