"""Reads the rows of Parquet files that other tools wrote."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import SourceError

_BATCH_BYTES = 16 * MB


def read_parquet(path: str, name: str) -> Iterator[dict[str, list[Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, buffer_size=MB, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
            for batch in file.iter_batches(max(1, min(8192, _BATCH_BYTES // (row_bytes + 1))), use_threads=False):
                columns = zip(batch.schema.names, batch.columns, strict=True)
                yield {field: values for column in columns for field, values in _flatten(*column)}
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise SourceError(f"Cannot read {name} as Parquet: {error}", "Fetch it again, or --exclude it.") from None


def class_names(path: str, column: str) -> tuple[str, ...]:
    """Returns the names that Hugging Face's metadata gives to the integers of a column."""
    try:
        features = json.loads(pq.read_schema(path).metadata[b"huggingface"])["info"]["features"]
        return tuple(map(str, features[column]["names"]))
    except (KeyError, TypeError, ValueError):
        return ()


def _flatten(name: str, column: Any) -> Iterator[tuple[str, list[Any]]]:
    """JSON has no bytes, so bytes inside a struct or a list become fields of their own."""
    kind = column.type
    if pa.types.is_struct(kind) and _holds_bytes(kind):
        children = dict(zip((child.name for child in kind), column.flatten(), strict=True))
        if children.keys() == {"bytes", "path"}:  # Hugging Face stores media this way.
            yield name, children["bytes"].to_pylist()
            if children["path"].null_count < len(column):
                yield f"{name}_path", children["path"].to_pylist()
        else:
            for child, values in children.items():
                yield from _flatten(f"{name}.{child}", values)
    elif _is_list(kind) and _holds_bytes(kind):
        rows = column.to_pylist()
        for position in range(pc.max(pc.list_value_length(column)).as_py() or 0):
            items = [row[position] if row and position < len(row) else None for row in rows]
            yield from _flatten(f"{name}.{position}", pa.array(items, kind.value_type))
    elif _is_list(kind) and _is_number(kind.value_type) and not column.flatten().null_count:
        yield name, [np.asarray(row.values) if row.is_valid else None for row in column]
    else:
        yield name, column.to_pylist()


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _holds_bytes(kind: Any) -> bool:
    own = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    return own or any(_holds_bytes(kind.field(child).type) for child in range(kind.num_fields))
