"""Reads a table of any kind, a batch of columns at a time."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.files.tar import DECOMPRESSION_ERRORS, open_decompressed
from aiinfra_data.sources.tables.delimited import Row, read_delimited
from aiinfra_data.sources.tables.text import HEAD_SIZE, encoding_of

Batch = dict[str, list[Any]]
_TABLE = re.compile(
    r"\.(?:(?P<parquet>parquet)|(?:(?P<jsonl>jsonl|ndjson)|(?P<json>json)|(?P<csv>[ct]sv))(?:\.(?:gz|bz2|xz|zst))?)$",
    re.I,
)
_BATCH_ROWS, _BATCH_BYTES = 8192, 16 * MB


def table_kind(name: str) -> str | None:
    """Returns `parquet`, `jsonl`, `json`, `csv`, or None for what could only be a plain list."""
    match = _TABLE.search(name)
    return match.lastgroup if match else None


def has_text_cells(name: str) -> bool:
    return table_kind(name) in ("csv", None)


def read_table(path: str, name: str, is_data: Callable[[Row], bool], note: Callable[[str], None]) -> Iterator[Batch]:
    """Yields the table in batches. The cells of a text table come as they were written, or as None if they are empty.

    `is_data` tells a first row from a header, and `note` is given whatever the user should be told.
    """
    kind = table_kind(name)
    try:
        if kind == "parquet":
            from aiinfra_data.sources.tables.parquet import read_parquet

            yield from read_parquet(path, name)
            return
        with open_text(path, name) as text:
            if kind == "json":
                yield from batch_rows(_records(load_json(text, name), name))
            elif kind == "jsonl":
                yield from batch_rows(_json_lines(text, name))
            else:
                header, rows = read_delimited(text, name, is_data, note)
                yield from batch_rows(
                    {column: cell or None for column, cell in zip(header, row, strict=True)} for row in rows
                )
    except UnicodeError as error:
        raise SourceError(
            f"{name} is not UTF-8 or UTF-16 text ({error}).",
            "Save it as UTF-8, for example with `iconv -f cp1252 -t utf-8`.",
        ) from None
    except DECOMPRESSION_ERRORS as error:
        raise SourceError(f"Cannot read the table {name}: {error}.", "Check that it is there and whole.") from None


def open_text(path: str, name: str) -> IO[str]:
    with open_decompressed(path) as file:
        head = file.read(HEAD_SIZE)
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise SourceError(f"{name} is a spreadsheet or an archive, not a text table.", "Save the sheet as CSV.")
    return io.TextIOWrapper(open_decompressed(path), encoding_of(head), newline="")


def load_json(text: IO[str], name: str) -> Any:
    try:
        return json.load(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise SourceError(f"{name} is not valid JSON: {error}.", "Mend it, or leave it out with --exclude.") from None


def batch_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[Batch]:
    batch: list[Mapping[str, Any]] = []
    held = 0
    for row in rows:
        batch.append(row)
        held += sum(
            len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 0) for value in row.values()
        )
        if len(batch) == _BATCH_ROWS or held > _BATCH_BYTES:
            yield _columns(batch)
            batch, held = [], 0
    if batch:
        yield _columns(batch)


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


def _columns(rows: list[Mapping[str, Any]]) -> Batch:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def _json_lines(lines: Iterable[str], name: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{name}, line {number}, is not valid JSON: {error}.", "Mend or remove that line."
                ) from None
            yield row if isinstance(row, dict) else {"value": row}


def _records(content: Any, name: str) -> list[dict[str, Any]]:
    """Returns the list of objects that the JSON is, or the only such list in its top object."""
    lists = [
        value for value in (content.values() if isinstance(content, dict) else [content]) if isinstance(value, list)
    ]
    tables = [value for value in lists if value and all(isinstance(row, dict) for row in value)]
    if len(tables) != 1:
        raise SourceError(f"{name} is neither COCO nor one list of objects.", "Save it as JSONL, with one row a line.")
    return tables[0]
