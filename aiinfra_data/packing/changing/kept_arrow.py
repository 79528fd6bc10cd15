"""Writes a kept Parquet or Arrow table again without some rows, with its schema and its metadata."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from aiinfra_data.errors import SourceError
from aiinfra_data.sources.tables.arrow import is_stream, open_arrow
from aiinfra_data.sources.tables.parquet import refuse_joined_parquet


def arrow_rows(path: str, kind: str) -> tuple[list[str], Callable[[set[int]], tuple[bytes, str]]] | None:
    """Returns the text of each row and the function that leaves rows out, or None for a file that is not one table."""
    try:
        table, write = _read_parquet(path) if kind == "parquet" else _read_arrow(path)
        columns = [column.to_pylist() for column in table.columns if _may_hold_text(column.type)]
    except (pa.ArrowException, OSError, ValueError, SourceError):
        return None
    texts = ["\t".join(map(_text, cells)) for cells in zip(*columns, strict=True)] if columns else [""] * len(table)

    def without(gone: set[int]) -> tuple[bytes, str]:
        stays = pa.array([row not in gone for row in range(len(table))])
        sink = pa.BufferOutputStream()
        write(pa.table([_kept(column, stays) for column in table.columns], schema=table.schema), sink)
        return sink.getvalue().to_pybytes(), "\n".join(text for row, text in enumerate(texts) if row not in gone)

    return texts, without


def _kept(column: Any, stays: Any) -> Any:
    # A filter would leave the values of the rows that go in a dictionary, or in the buffer of a view.
    if "dictionary" in str(column.type) or "_view" in str(column.type):
        cells = [cell for cell, keep in zip(column.to_pylist(), stays.to_pylist(), strict=True) if keep]
        return pa.array(cells, column.type)
    return column.filter(stays)


def _may_hold_text(kind: Any) -> bool:
    return "string" in str(kind) or "binary" in str(kind)


def _text(cell: Any) -> str:
    if isinstance(cell, dict | list | tuple):
        return "\t".join(map(_text, cell.values() if isinstance(cell, dict) else cell))
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)


def _read_parquet(path: str) -> tuple[Any, Callable[[Any, Any], None]]:
    with pq.ParquetFile(path) as file:
        refuse_joined_parquet(path, path, file.metadata)
        table = file.read(use_threads=False)
        used = file.metadata.row_group(0).column(0).compression if len(table) else "UNCOMPRESSED"
    compression = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(used, used)
    return table, lambda kept, sink: pq.write_table(kept, sink, compression=compression)


def _read_arrow(path: str) -> tuple[Any, Callable[[Any, Any], None]]:
    with pa.OSFile(path) as file:
        new_writer = pa.ipc.new_stream if is_stream(file) else pa.ipc.new_file
        schema, batches = open_arrow(file, path, path)
        table = pa.Table.from_batches(batches, schema)
    table.validate(full=True)

    def write(kept: Any, sink: Any) -> None:
        with new_writer(sink, kept.schema) as writer:
            writer.write_table(kept)

    return table, write
