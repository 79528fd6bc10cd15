"""Reads the rows of Arrow files and streams, which include Feather and what Hugging Face saves to disk."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import SourceError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.arrow_values import Flattener, class_lists, name_metadata
from aiinfra_data.sources.tables.batches import Batch
from aiinfra_data.sources.tables.limits import require_memory_for_rows
from aiinfra_data.sources.tables.parquet import require_usual_inflation
from aiinfra_data.sources.tables.seams import more_follows, refuse_seam

_FILE_MARK = b"ARROW1"
_SEAM = _FILE_MARK + _FILE_MARK + b"\0\0"
_BATCH_BYTES, _BATCH_ROWS = 16 * MB, 8192


def read_arrow(path: str, name: str, flattener: Flattener) -> Iterator[Batch]:
    try:
        with pa.OSFile(path) as file:
            schema, batches = open_arrow(file, path, name)
            name_metadata(schema, schema.metadata, flattener.lose)
            rows = inflated = 0
            for batch in batches:
                rows += batch.num_rows
                require_memory_for_rows(name, rows)
                # Arrow trusts the offsets in a file, so a damaged one could crash the process.
                batch.validate(full=True)
                inflated += batch.nbytes
                require_usual_inflation(name, os.path.getsize(path), inflated)
                step = max(1, min(_BATCH_ROWS, _BATCH_BYTES * batch.num_rows // (batch.nbytes + 1)))
                for start in range(0, batch.num_rows, step):
                    yield flattener.columns(name, batch.slice(start, step))
    except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        stop_on_machine_trouble(error, name)
        raise SourceError(f"Cannot read {name} as Arrow: {error}", or_exclude("Fetch it again", name)) from None


def classes_in_file(path: str, kind: str) -> dict[str, tuple[str, ...]]:
    """Returns the class names, by column, of a Parquet or Arrow file that has been read without fault."""
    if kind == "parquet":
        return class_lists(pq.read_schema(path))
    with pa.OSFile(path) as file:
        return class_lists(open_arrow(file, path, path)[0])


def is_stream(file: Any) -> bool:
    head = file.read(len(_FILE_MARK))
    file.seek(0)
    return bool(head != _FILE_MARK)


def open_arrow(file: Any, path: str, name: str) -> tuple[Any, Iterator[Any]]:
    """Returns the schema and the record batches. Reading those fails if the file holds more than one table."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if is_stream(file):
        stream = pa.ipc.open_stream(file, options=options)
        return stream.schema, _batches_of_stream(stream, file, name)
    reader = pa.ipc.open_file(file, options=options)
    return reader.schema, _batches_of_file(reader, path, name)


def _batches_of_stream(stream: Any, file: Any, name: str) -> Iterator[Any]:
    yield from stream
    while rest := file.read(MB):
        if rest.strip(b"\0"):
            raise more_follows(name)


def _batches_of_file(reader: Any, path: str, name: str) -> Iterator[Any]:
    refuse_seam(path, name, _SEAM, os.path.getsize(path))
    yield from map(reader.get_batch, range(reader.num_record_batches))
