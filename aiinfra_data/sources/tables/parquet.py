"""Reads the rows of Parquet files that other tools wrote."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.errors import SourceError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.tar import compression_of
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.arrow_values import Flattener, is_list, name_metadata
from aiinfra_data.sources.tables.limits import require_memory_for_rows
from aiinfra_data.sources.tables.seams import refuse_seam

_BATCH_BYTES, _BATCH_ROWS = 16 * MB, 8192
_FEW_BYTES = 500 * MB
_MOST_INFLATION = 10_000
_VALUE_BYTES = 8
_SEAM = b"PAR1PAR1"


def read_parquet(path: str, name: str, flattener: Flattener) -> Iterator[dict[str, list[Any]]]:
    try:
        _refuse_outer_compression(path, name)
        with pq.ParquetFile(path, page_checksum_verification=True, buffer_size=MB, pre_buffer=False) as file:
            require_memory_for_rows(name, file.metadata.num_rows)
            name_metadata(file.schema_arrow, file.metadata.metadata, flattener.lose)
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            file_bytes = os.path.getsize(path)
            refuse_joined_parquet(path, name, file.metadata)
            require_usual_inflation(name, file_bytes, sum(map(_declared_bytes, groups)))
            row_bytes = max((_declared_bytes(group) // max(group.num_rows, 1) for group in groups), default=0)
            rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (row_bytes + 1)))
            rows = max(1, min(rows, _FEW_BYTES // 4 // (_repeated_bytes(path, file, rows) + 1)))
            inflated = 0
            for batch in file.iter_batches(rows, use_threads=False):
                inflated += batch.nbytes
                require_usual_inflation(name, file_bytes, inflated)
                yield flattener.columns(name, batch)
    except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        stop_on_machine_trouble(error, name)
        raise SourceError(f"Cannot read {name} as Parquet: {error}", or_exclude("Fetch it again", name)) from None


def _refuse_outer_compression(path: str, name: str) -> None:
    with open(path, "rb") as file:
        if compression := compression_of(file.read(512)):
            raise SourceError(
                f"{name} is compressed as a whole, and Parquet cannot be read so.",
                or_exclude(f"Decompress it with `{compression} -d`", name),
            )


def refuse_joined_parquet(path: str, name: str, metadata: Any) -> None:
    """The footer describes the last of several joined files, so all before that one is not accounted for."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    stored = sum(group.column(number).total_compressed_size for group in groups for number in range(group.num_columns))
    refuse_seam(path, name, _SEAM, os.path.getsize(path) - metadata.serialized_size - stored)


def _declared_bytes(group: Any) -> int:
    """A run of equal values takes almost no room in the file, so the values are counted too."""
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return int(max(group.total_byte_size, values * _VALUE_BYTES))


def _repeated_bytes(path: str, file: Any, rows: int) -> int:
    """Returns how many bytes one row can take from dictionaries, where a long value is stored only once.

    Dictionaries that are too small to matter in a batch of `rows` rows are not read.
    """
    most = 0
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        paths = [
            chunk.path_in_schema
            for chunk in map(group.column, range(group.num_columns))
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size * min(rows, group.num_rows) > _FEW_BYTES
        ]
        if paths:
            options = {"metadata": file.metadata, "buffer_size": MB, "pre_buffer": False}
            with pq.ParquetFile(path, read_dictionary=paths, **options) as probe:
                first = next(probe.iter_batches(1, row_groups=[number], columns=paths, use_threads=False))
            most = max(most, sum(map(_longest_in_dictionary, first.columns)))
    return most


def _longest_in_dictionary(column: Any) -> int:
    if pa.types.is_struct(column.type):
        return sum(map(_longest_in_dictionary, column.flatten()))
    if is_list(column.type):
        return _longest_in_dictionary(column.values)
    if pa.types.is_dictionary(column.type):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    return 0


def require_usual_inflation(name: str, file_bytes: int, inflated: int) -> None:
    if inflated > max(_FEW_BYTES, _MOST_INFLATION * file_bytes):
        raise SourceError(
            f"{name} has {format_size(file_bytes)}, and inflates to more than {_MOST_INFLATION:,} times that.",
            or_exclude("Write it again with no compression and no dictionary", name),
        )
