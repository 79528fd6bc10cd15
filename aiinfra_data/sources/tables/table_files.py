"""Reads a table of any kind, a batch of columns at a time."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.tar import DECOMPRESSION_ERRORS, open_decompressed
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.cells import is_in_float_range
from aiinfra_data.sources.tables.delimited import Row, read_delimited
from aiinfra_data.sources.tables.limits import LONGEST_JSON_LINE, LONGEST_TEXT_LINE, require_filled
from aiinfra_data.sources.tables.text import HEAD_SIZE, encoding_of

Batch = dict[str, list[Any]]
_TABLE = re.compile(
    r"\.(?:(?P<parquet>parquet)|(?:(?P<jsonl>jsonl|ndjson)|(?P<json>json)|(?P<csv>[ct]sv))(?:\.(?:gz|bz2|xz|zst))?)$",
    re.I,
)
_BATCH_ROWS, _BATCH_BYTES = 8192, 16 * MB
_READ_ERRORS: Any = (UnicodeError, MemoryError, *DECOMPRESSION_ERRORS)


def table_kind(name: str) -> str | None:
    """Returns `parquet`, `jsonl`, `json`, `csv`, or None for what could only be a plain list."""
    match = _TABLE.search(name)
    return match.lastgroup if match else None


def has_text_cells(name: str) -> bool:
    return table_kind(name) in ("csv", None)


def read_table(
    path: str,
    name: str,
    is_data: Callable[[Row], bool],
    note: Callable[[str], None],
    lose: Callable[[str], None] = lambda _: None,
) -> Iterator[Batch]:
    """Yields the table in batches. The cells of a text table come as they were written, or as None if they are empty.

    `is_data` tells a first row from a header, and `note` is given whatever the user should be told. `lose` is given
    the name of each thing that the batches leave out.
    """
    kind = table_kind(name)
    if kind == "parquet":
        from aiinfra_data.sources.tables.parquet import read_parquet

        yield from read_parquet(path, name, lose)
        return
    with open_text(path, name) as text:
        if kind == "json":
            yield from batch_rows(_records(load_json(text, name), name))
        elif kind == "jsonl":
            yield from batch_rows(_json_lines(text, name, lose))
        else:
            header, rows = read_delimited(text, name, is_data, note, lose)
            yield from batch_rows(
                {column: cell or None for column, cell in zip(header, row, strict=True)} for row in rows
            )


class _TableText(io.TextIOWrapper):
    """Explains every failure to read the text, and never reads a line past its limit."""

    def __init__(self, file: IO[bytes], encoding: str, table_name: str) -> None:
        super().__init__(file, encoding, newline="")
        self._table_name = table_name
        self._longest_line = LONGEST_TEXT_LINE if has_text_cells(table_name) else LONGEST_JSON_LINE

    def read(self, size: int | None = -1, /) -> str:
        try:
            return super().read(size)
        except _READ_ERRORS as error:
            raise _unreadable(self._table_name, error) from None

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        try:
            line = super().readline(self._longest_line + 1 if size < 0 else size)
        except _READ_ERRORS as error:
            raise _unreadable(self._table_name, error) from None
        if len(line) > self._longest_line:
            raise SourceError(
                f"{self._table_name} has a line of more than {self._longest_line:,} characters.",
                or_exclude("Save it with one row a line", self._table_name),
            )
        return line


def open_text(path: str, name: str) -> IO[str]:
    """Opens a text file that may be compressed. Whatever is wrong with it, now or later, gives a SourceError."""
    try:
        with open_decompressed(path) as file:
            head = file.read(HEAD_SIZE)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise SourceError(f"{name} is a spreadsheet or an archive, not a text table.", "Save the sheet as CSV.")
        return _TableText(open_decompressed(path), encoding_of(head), name)
    except _READ_ERRORS as error:
        raise _unreadable(name, error) from None


def load_json(text: IO[str], name: str) -> Any:
    try:
        return json.load(text)
    except _READ_ERRORS as error:
        raise _unreadable(name, error) from None
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{name} is not valid JSON: {_json_fault(error)}.", or_exclude("Mend it", name)) from None


def _unreadable(name: str, error: BaseException) -> SourceError:
    stop_on_machine_trouble(error, name)
    if isinstance(error, UnicodeError):
        return SourceError(
            f"{name} is not UTF-8 or UTF-16 text ({error}).",
            "Save it as UTF-8, for example with `iconv -f cp1252 -t utf-8`.",
        )
    return SourceError(f"Cannot read the table {name}: {error}.", "Check that it is there and whole.")


def _json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deep"
    return str(error).partition("; use sys.")[0]  # Python's advice on very long integers is for programmers.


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
    names = dict.fromkeys(name for row in rows for name in row)
    require_filled(len(names), len(rows), sum(map(len, rows)))
    # Rows that are all empty still count, so they get a column with no values.
    return {name: [row.get(name) for row in rows] for name in names or [KEY]}


def _json_lines(lines: Iterable[str], name: str, lose: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made = dict(pairs)
        if len(made) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            lose(f"earlier values of the repeated key {one_line(key)}")
        return made

    def make_float(text: str) -> float:
        value = float(text)
        if math.isinf(value) or (value == 0 and not is_in_float_range(text)):
            lose(f"numbers that no float can hold, which became {value}")
        return value

    decode = json.JSONDecoder(object_pairs_hook=make_object, parse_float=make_float).decode
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                row = decode(line)
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{name}, line {number}, is not valid JSON: {_json_fault(error)}.", "Mend or remove that line."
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
