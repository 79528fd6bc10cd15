"""Reads a table of any kind, a batch of columns at a time."""

import re
from collections.abc import Callable, Collection, Iterator

from aiinfra_data.errors import UsageError, one_line
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.tables.batches import Batch, batch_rows
from aiinfra_data.sources.tables.columns import matching_columns
from aiinfra_data.sources.tables.cutting import with_cuts
from aiinfra_data.sources.tables.delimited import read_delimited
from aiinfra_data.sources.tables.json_rows import is_one_array, json_lines, read_json
from aiinfra_data.sources.tables.lines import Row, TextTable
from aiinfra_data.sources.tables.tfrecord import read_tfrecord

_TABLE = re.compile(
    r"\.(?:(?P<parquet>parquet|parq|pq)(?:\.(?:gzip|gz|snappy|zstd?|bz2|xz))?|(?P<arrow>arrows?|feather)"
    r"|(?P<tfrecord>tfrec(?:ords?)?)(?:[-.]\d+-of-\d+)?(?:\.(?:gz|gzip|zlib|zz?|bz2|xz|zst))?"
    r"|(?:(?P<jsonl>jsonl|ndjson)|(?P<json>json)|(?P<csv>[ct]sv))(?:\.(?:gz|bz2|xz|zst))?)$",
    re.I,
)
_FOR_CELLS = ("delimiter", "quoting", "header", "columns")
_FOR_LINES = ("skip", "comment", *_FOR_CELLS)
_SENSELESS_OPTIONS = {
    "parquet": ("Parquet", ("encoding", *_FOR_LINES)),
    "arrow": ("Arrow", ("encoding", *_FOR_LINES)),
    "tfrecord": ("TFRecord", ("encoding", *_FOR_LINES)),
    "json": ("JSON", _FOR_LINES),
    "jsonl": ("JSON lines", _FOR_CELLS),
}


def table_kind(name: str) -> str | None:
    """Returns `parquet`, `arrow`, `tfrecord`, `jsonl`, `json`, `csv`, or None for what could only be a plain list."""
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
    table: Table | None = None,
    *,
    kind: str | None = None,
    doubt: Callable[[HeaderGuess], None] | None = None,
    lists: Collection[str] = (),
) -> Iterator[Batch]:
    """Yields the table in batches. The cells of a text table come as they were written, or as None if they are empty.

    Args:
        path: Is a local file with the table's content.
        name: Is the table's name in messages, and gives its kind.
        is_data: Tells a first row from a header.
        note: Is given whatever the user should be told.
        lose: Is given the name of each thing that the batches leave out.
        table: Says how to read the file. Applying its `text`, `keep` and `split` is left to the caller.
        kind: Replaces the kind that the name gives.
        doubt: Is told of a first row that could be a header as well as data.
        lists: Names the columns of Parquet, Arrow or TFRecord whose lists of bytes or arrays stay whole.
    """
    table, kind = table or Table(name), kind or table_kind(name)
    _refuse_senseless_options(table, kind, name)
    if kind in ("parquet", "arrow"):
        from aiinfra_data.sources.tables.arrow import read_arrow  # Most packs need not import pyarrow.
        from aiinfra_data.sources.tables.arrow_values import Flattener
        from aiinfra_data.sources.tables.parquet import read_parquet

        read = read_parquet if kind == "parquet" else read_arrow
        batches = read(path, name, Flattener(lose, note, lists))
    elif kind == "tfrecord":
        batches = read_tfrecord(path, name, lists)
    elif kind == "json" or (kind == "jsonl" and not table.skip and is_one_array(path, name, table.encoding)):
        batches = batch_rows(read_json(path, name, table.encoding, lose))
    elif kind == "jsonl":
        batches = batch_rows(json_lines(TextTable(path, name, table, is_json=True).lines(lose), name, lose))
    else:
        batches = batch_rows(read_delimited(TextTable(path, name, table), is_data, note, lose, doubt))
    if table.cut:
        batches = with_cuts(batches, table.cut, name, lose)
    return _requiring_text(batches, table, name) if table.text and kind in _SENSELESS_OPTIONS else batches


def _requiring_text(batches: Iterator[Batch], table: Table, name: str) -> Iterator[Batch]:
    """A file that stores numbers as numbers has no spelling of them that `text` could keep."""
    for batch in batches:
        for column in (column for wanted in table.text for column in matching_columns(wanted, batch)):
            if any(isinstance(cell, int | float) for cell in batch[column]):
                raise UsageError(
                    f"{one_line(name)} stores numbers in {one_line(column)}, so `text` cannot keep them as text.",
                    "Leave that column out of the table's `text`, or save its values as strings.",
                )
        yield batch


def _refuse_senseless_options(table: Table, kind: str | None, name: str) -> None:
    title, options = _SENSELESS_OPTIONS.get(kind or "", ("", ()))
    if given := [option for option in table.to_json() if option in options]:
        raise UsageError(
            f"{one_line(name)} is {title}, so `{given[0]}` does nothing there.", "Leave it out of the table's layout."
        )
