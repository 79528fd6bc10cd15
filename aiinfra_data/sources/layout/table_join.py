"""Joins the rows of tables to the samples that they name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.folder_names import split_in_name
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.table_search import Table
from aiinfra_data.sources.tables.cells import parse_cells
from aiinfra_data.sources.tables.delimited import Row, is_number
from aiinfra_data.sources.tables.table_files import (
    Batch,
    batch_length,
    has_text_cells,
    load_json,
    open_text,
    read_table,
    table_kind,
)

FILE_NAME, ROWS = "file_name", "rows"
_NAMES_A_FILE = re.compile(r"file|path|name|image|img|audio|video|(?<![a-z])id", re.I)
_EXAMINED_ROWS = 500


class _Content(NamedTuple):
    files: list[Any]
    """Holds the cell that names each row's file."""
    columns: Batch
    text: bool = False


@dataclass
class Joined:
    columns: dict[str, list[Any]] = field(default_factory=dict)
    """Each column has one value for each sample."""
    splits: dict[int, str] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)


def join_tables(tables: Sequence[Table], matcher: NameMatcher, classes: set[str], scan: Scan) -> Joined:
    """Joins the tables. An unnamed column whose cells are all among `classes` is taken for the label."""
    joined = Joined()
    matched: list[tuple[list[int], _Content]] = []
    for table in tables:
        content = _read_coco(table) or _read_rows(table, matcher, classes, scan)
        samples = _match_rows(table, content.files, matcher, scan) if content else []
        if content and any(sample >= 0 for sample in samples):
            joined.tables.append(table)
            matched.append((samples, content))
            if table.split:
                _assign_split(joined.splits, samples, table.split, matcher.keys)
    _parse_text_columns([content for _, content in matched if content.text])
    # Tables with the same columns, such as one for each split, count as one table.
    alike: defaultdict[frozenset[str], list[tuple[int, dict[str, Any]]]] = defaultdict(list)
    for samples, content in matched:
        for sample, *cells in zip(samples, *content.columns.values(), strict=True):
            if sample >= 0 and cells:
                alike[frozenset(content.columns)].append((sample, dict(zip(content.columns, cells, strict=True))))
    for rows in alike.values():
        _add_columns(joined.columns, rows, matcher.keys)
    return joined


def _assign_split(splits: dict[int, str], samples: list[int], split: str, keys: Sequence[str]) -> None:
    for sample in samples:
        if sample >= 0 and (other := splits.setdefault(sample, split)) != split:
            raise SourceError(
                f"{keys[sample]} is listed for both {other} and {split}.",
                "A sample has one split: remove it from one of the tables.",
            )


def _add_columns(columns: dict[str, list[Any]], rows: list[tuple[int, dict[str, Any]]], keys: Sequence[str]) -> None:
    is_coco = rows[0][1].keys() == {ROWS} and isinstance(rows[0][1][ROWS], list)
    if is_coco or len({sample for sample, _ in rows}) < len(rows):
        lists = columns.setdefault(ROWS, [[] for _ in keys])
        for sample, row in rows:
            lists[sample] += row[ROWS] if is_coco else [row]
        return
    for name in rows[0][1]:
        values = columns.setdefault(name, [None] * len(keys))
        for sample, row in rows:
            if values[sample] is not None and values[sample] != row[name]:
                raise SourceError(
                    f"Two tables give {keys[sample]} different values of {name}: {values[sample]!r} and {row[name]!r}.",
                    "Rename the column in one of them, or join only one.",
                )
            values[sample] = row[name]


def _parse_text_columns(contents: list[_Content]) -> None:
    """Parses the cells in place, so that a column has one type in all tables."""
    for name in {name for content in contents for name in content.columns}:
        columns = [content.columns[name] for content in contents if name in content.columns]
        parsed = iter(parse_cells([cell and (cell.strip() or None) for column in columns for cell in column]))
        for column in columns:
            column[:] = [next(parsed) for _ in column]


def _read_coco(table: Table) -> _Content | None:
    if table_kind(table.name) != "json":
        return None
    with open_text(table.path, table.name) as text:
        content = load_json(text, table.name)
    try:
        images = {image["id"]: image[FILE_NAME] for image in content["images"]}
        categories = {category["id"]: category["name"] for category in content.get("categories", ())}
        annotations = [(annotation["image_id"], annotation) for annotation in content.get("annotations", ())]
    except (KeyError, TypeError):
        return None
    rows: dict[Any, list[dict[str, Any]]] = {image: [] for image in images}
    for image, annotation in annotations:
        if image not in rows:
            raise SourceError(
                f"{table.name} has an annotation for the image id {image!r}, but no such image.", "Mend it."
            )
        category = categories.get(annotation.get("category_id"))
        rows[image].append(annotation if category is None else {**annotation, "category": category})
    return _Content(list(images.values()), {ROWS: list(rows.values())})


def _read_rows(table: Table, matcher: NameMatcher, classes: set[str], scan: Scan) -> _Content | None:
    if table.automatic and table_kind(table.name) == "json":
        return None

    def is_data(row: Row) -> bool:
        names_a_file = any(matcher.find(cell) or media_of(cell.strip().rpartition(".")[2]) for cell in row if cell)
        return FILE_NAME not in row and bool(names_a_file or (row[1:] and is_number(row[0])))

    columns: Batch = {}
    length = 0
    for batch in read_table(table.path, table.name, is_data, scan.findings.note):
        for name in {**columns, **batch}:
            columns.setdefault(name, [None] * length).extend(batch.get(name) or [None] * batch_length(batch))
        length += batch_length(batch)
    if table.automatic and FILE_NAME not in columns:
        return None
    if not length:
        raise SourceError(f"The table {table.name} has no rows.", "Check that it is the right file.")
    files = columns.pop(_key_column(table, columns, matcher))
    if list(columns) == ["column2"]:  # This is the classic list of a name and a label.
        cells = {cell.strip() for cell in columns["column2"] if cell}
        if cells <= classes or all(cell.removeprefix("-").isdecimal() and cell == str(int(cell)) for cell in cells):
            columns = {LABEL: columns["column2"]} if scan.layout.label is None else columns
    return _Content(files, columns, has_text_cells(table.name))


def _key_column(table: Table, columns: Batch, matcher: NameMatcher) -> str:
    if FILE_NAME in columns:
        return FILE_NAME
    examined = {name: cells[:_EXAMINED_ROWS] for name, cells in columns.items()}
    found = {name: [tuple(matcher.find(cell)) for cell in cells] for name, cells in examined.items()}
    scores = {
        name: (
            any(match and not is_number(str(cell)) for cell, match in zip(examined[name], found[name], strict=True)),
            len(set(found[name]) - {()}),
            bool(_NAMES_A_FILE.search(name)),
        )
        for name in columns
    }
    # A column of names that are mostly found is surer than one of numbers, which may match by chance.
    most = max(score[1] for score in scores.values())
    best, *others = sorted(columns, key=lambda name: (2 * scores[name][1] >= most, scores[name]), reverse=True)
    if not most:
        first_row = some_of([repr(cells[0]) for cells in columns.values()])
        raise SourceError(
            f"No column of {table.name} names a sample. Its first row is {first_row}; a sample is {matcher.keys[0]}.",
            "Rows are matched by a file's path, name or stem.",
        )
    for other in others:
        if scores[other] == scores[best] and found[other] != found[best] and other != "column2":
            raise SourceError(
                f"In {table.name}, both {best} and {other} could name the samples.",
                f"Rename the right column to {FILE_NAME}.",
            )
    return best


def _match_rows(table: Table, cells: list[Any], matcher: NameMatcher, scan: Scan) -> list[int]:
    """Returns each row's sample, or -1 for a row that names none."""
    folder = "" if table.row is None else posixpath.dirname(table.name)
    split = table.split or split_in_name(posixpath.basename(table.name))
    found = [matcher.find(cell, folder, split) for cell in cells]
    for cell, samples in zip(cells, found, strict=True):
        if len(samples) > 1:
            candidates = some_of([matcher.keys[sample] for sample in samples], 2)
            raise SourceError(
                f"The row {cell!r} of {table.name} could be {candidates}.",
                "Write paths in the table, so that each row names one file.",
            )
    lost = [repr(cell) for cell, samples in zip(cells, found, strict=True) if not samples]
    if table.automatic and len(lost) == len(cells):
        scan.findings.note(f"{table.name} was not joined: none of the files that it names is here.")
    elif lost:
        problem = f"{len(lost):,} of the {len(cells):,} rows of {table.name} name no sample: {some_of(lost)}."
        if not scan.skip_errors:
            raise SourceError(
                problem, "Add the files or remove the rows, or add --on-error skip to go on without them."
            )
        scan.findings.note(problem)
    return [samples[0] if samples else -1 for samples in found]
