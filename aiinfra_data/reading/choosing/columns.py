"""Gives a view's samples as pyarrow columns, and tests them against an expression."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

from aiinfra_data.dataset.fields import KEY, NUMBER_TYPES, Field
from aiinfra_data.errors import UsageError, first_line, some_of
from aiinfra_data.formats.parquet import number_array, string_array
from aiinfra_data.reading.fetch.sweep import Piece, Result, gather, sweep
from aiinfra_data.reading.rows import Mask
from aiinfra_data.reading.view import View

_MOST_NAMES = 40


class _Column(NamedTuple):
    field: Field | None
    """The keys have none."""
    is_size: bool = False

    @property
    def is_indexed(self) -> bool:
        return self.field is None or self.is_size or self.field.is_number


Columns = dict[str, _Column]


def table(view: View, names: Sequence[str] | None) -> Any:
    known = _all_columns(view)
    if names is None:
        names = [name for name, column in known.items() if column.is_indexed and column.field in view.fields]
    wanted = [KEY, *([names] if isinstance(names, str) else names)]
    if unknown := [name for name in wanted if name not in known]:
        raise UsageError(f"The dataset has no field {unknown[0]!r}.", _listing(known))
    columns = {name: known[name] for name in wanted}
    tables = [_schema(columns).empty_table(), *_sweep_tables(view, columns, lambda piece_table: piece_table)]
    try:
        return pa.concat_tables(tables[1:] or tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise _unlike_arrays(error) from None


def mask_of_expression(view: View, expression: Any) -> Mask:
    """Says of each sample whether the expression is true. It reads only the columns that the expression names."""

    def test(piece_table: Any) -> Any:
        try:
            return pc.fill_null(_evaluate(expression, piece_table), False).to_numpy()
        except pa.ArrowException as error:
            raise UsageError(f"The expression fails on some samples: {first_line(error)}", "Mend it.") from None

    columns = _columns_of(expression, _all_columns(view))
    return gather(_sweep_tables(view, columns, test), view.rows.size, bool)


def _all_columns(view: View) -> Columns:
    fields = view.dataset.manifest.fields
    columns = {KEY: _Column(None)} | {field.name: _Column(field) for field in fields}
    for field in fields:
        if not field.is_number:
            name = f"{field.name}.bytes"
            while name in columns:  # A field keeps its own name.
                name += "_"
            columns[name] = _Column(field, is_size=True)
    return columns


def _columns_of(expression: Any, known: Columns) -> Columns:
    """Finds the columns without which the expression cannot be worked out. pyarrow has no call that lists them."""
    text = str(expression)
    if "FieldPath(" in text:
        raise UsageError("The expression names a column by its number.", f"Use its name. {_listing(known)}")
    columns = {name: column for name, column in known.items() if name in text}
    try:
        result = _evaluate(expression, _schema(columns).empty_table())
    except pa.ArrowException as error:
        cause = first_line(error).partition(" in ")[0] if "No match for" in str(error) else first_line(error)
        raise UsageError(f"The expression {text:.200} does not fit the dataset: {cause}", _listing(known)) from None
    if not pa.types.is_boolean(result.type):
        raise UsageError(f"The expression {text:.200} gives {result.type}, not true or false.", "Compare it.")
    for name in list(columns):
        others = {other: column for other, column in columns.items() if other != name}
        try:
            _evaluate(expression, _schema(others).empty_table())
        except pa.ArrowException:
            continue
        columns = others
    return columns or {KEY: known[KEY]}  # A table with no columns would have no rows.


def _evaluate(expression: Any, columns: Any) -> Any:
    steps = [
        acero.Declaration("table_source", acero.TableSourceNodeOptions(columns)),
        acero.Declaration("project", acero.ProjectNodeOptions([expression])),
    ]
    return acero.Declaration.from_sequence(steps).to_table(use_threads=False).column(0)  # Threads would reorder rows.


def _listing(known: Columns) -> str:
    return f"Its columns are: {some_of(list(known), _MOST_NAMES)}."


def _sweep_tables(view: View, columns: Columns, work: Callable[[Any], Result]) -> Iterator[Result]:
    def visit(piece: Piece) -> Result:
        arrays = [_array(column, piece) for column in columns.values()]
        return work(pa.Table.from_arrays(arrays, list(columns)))

    indexed = [column.field for column in columns.values() if column.field and column.is_indexed]
    read = [column.field for column in columns.values() if column.field and not column.is_indexed]
    return sweep(view.dataset, view.rows, visit, indexed=indexed, read=read)


def _schema(columns: Columns) -> Any:
    return pa.schema([(name, _type(column)) for name, column in columns.items()])


def _type(column: _Column) -> Any:
    field = column.field
    if column.is_size:
        return pa.int64()
    if field is None or field.kind in ("str", "json"):
        return pa.string()
    if field.is_number:
        return pa.from_numpy_dtype(NUMBER_TYPES[field.kind])
    if field.items == "bytes":
        return pa.list_(pa.large_binary())
    return pa.large_binary() if field.kind == "bytes" else pa.list_(pa.null())


def _array(column: _Column, piece: Piece) -> Any:
    field = column.field
    if field is None:
        return string_array(piece.keys)
    if column.is_size:
        sizes = piece.index.values[field.name].size[piece.rows].astype(np.int64)
        return number_array(pa.int64(), np.ma.MaskedArray(sizes, sizes < 0))
    if field.is_number:
        return number_array(_type(column), piece.index.numbers[field.name][piece.rows])
    values = piece.values[field.name]
    if field.kind not in ("array", "list") or not (parse := field.parser()):
        return pa.array(values, _type(column))
    parsed = [None if value is None else parse(value) for value in values]
    if field.items == "bytes":
        return pa.array(parsed, _type(column))
    try:
        return pa.array(list(map(_as_lists, parsed)))
    except (pa.ArrowException, OverflowError) as error:
        raise _unlike_arrays(error) from None


def _as_lists(value: Any) -> Any:
    if isinstance(value, list):
        return [array.tolist() for array in value]
    return None if value is None else value.tolist()


def _unlike_arrays(error: Exception) -> UsageError:
    return UsageError(
        f"The arrays of a field do not fit one column of a table: {first_line(error)}",
        "Leave that field out, and read it from the samples.",
    )
