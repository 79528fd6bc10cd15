"""Parquet, written by pyarrow with no compression and one page a column chunk, so that values lie verbatim."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import KEY, LABEL, Field
from aiinfra_data.dataset.lists import LENGTHS, Framing
from aiinfra_data.dataset.sample_table import Entries, Numbers, Samples
from aiinfra_data.formats.base import Encoded, Fill, zero
from aiinfra_data.formats.parquet_estimate import LEAST_ROW, LENGTH_PREFIX, ROW_GROUP

_CHUNK_OVERHEAD = 224  # This is more than a page header and a footer entry take, less the column's name.
_LIST_CHUNK_OVERHEAD = 64  # A list's chunk has a longer path, a second kind of levels, and counts of both kinds.
_TRAILER = 8
_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_(), "str": pa.string(), "json": pa.string()}
_MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_LIST = pa.list_(pa.binary())
_staging = ReusedBuffer()


class ParquetFormat:
    suffix = "parquet"
    framing: Framing = LENGTHS
    largest_value = 2**31 - 2 * ROW_GROUP  # A page holds under 2 GB.
    can_pad = True

    def __init__(self, fields: tuple[Field, ...], classes: tuple[str, ...]) -> None:
        self._fields = fields
        self._schema = pa.schema([(KEY, pa.string()), *((field.name, _column_type(field)) for field in fields)])
        self._metadata = {
            "huggingface": json.dumps({"info": {"features": _hugging_face_features(fields, classes)}}),
            "aiinfra": json.dumps({"fields": [field.to_json() for field in fields]}),
        }
        empty = pa.BufferOutputStream()
        self._open_writer(empty).close()
        self._file_overhead = empty.getvalue().size + _CHUNK_OVERHEAD
        leaves = [KEY, *(field.name for field in fields), *(field.name for field in fields if field.media)]
        self._group_overhead = sum(_CHUNK_OVERHEAD + len(name.encode()) for name in leaves)
        self._group_overhead += sum(_LIST_CHUNK_OVERHEAD for field in fields if field.kind == "list")

    def running_size(self, samples: Samples) -> Ints:
        costs = self._row_costs(samples)
        groups = np.minimum(_weights(costs).cumsum() // ROW_GROUP + 1, np.arange(1, len(costs) + 1))
        return np.asarray(
            self._file_overhead + np.ceil(costs.cumsum()).astype(np.int64) + groups * self._group_overhead
        )

    def encode(self, samples: Samples, first: int, fill: Fill, buffer: memoryview) -> Encoded:
        weights = _weights(self._row_costs(samples))
        firsts = np.unique((weights.cumsum() - weights) // ROW_GROUP, return_index=True)[1]
        groups = [slice(start, stop) for start, stop in pairwise([*firsts.tolist(), len(samples)])]
        staging, staged = _staging.view(int(samples.payload().sum())), {}
        used = 0
        for field in samples.value_fields:
            lengths = samples.values[field.name].lengths
            staged[field.name] = used + lengths.cumsum() - lengths
            fill(field, staging, staged[field.name])
            used += int(lengths.sum())

        sink = pa.FixedSizeBufferWriter(pa.py_buffer(buffer))
        with self._open_writer(sink) as writer:
            for group in groups:
                starts = {name: int(offsets[group.start]) for name, offsets in staged.items()}
                writer.write_batch(self._batch(samples.take(group), staging, starts))
        size = sink.tell()
        values = {name: staging[offsets[0] :] for name, offsets in staged.items()}
        return Encoded(size, self._locate(samples, groups, buffer[:size], values))

    def pad(self, buffer: memoryview, size: int) -> None:
        """Puts the zeros before the footer, where no reader looks."""
        footer_start = size - _TRAILER - int.from_bytes(buffer[size - _TRAILER : size - 4], "little")
        footer = bytes(buffer[footer_start:size])
        zero(buffer[footer_start:])
        buffer[-len(footer) :] = footer

    def _open_writer(self, sink: Any) -> Any:
        writer = pq.ParquetWriter(
            sink,
            self._schema,
            compression="none",
            use_dictionary=False,
            write_statistics=[field.name for field in self._fields if field.is_number],
            data_page_size=2**31 - 1,
            store_schema=False,
        )
        writer.add_key_value_metadata(self._metadata)
        return writer

    def _row_costs(self, samples: Samples) -> Any:
        costs = (LENGTH_PREFIX + _as_utf8(samples.keys).lengths).astype(np.float64)
        for field in samples.fields:
            if field.kind == "list":
                costs += _list_costs(samples.values[field.name])
                continue
            if field.is_number:
                present = ~np.ma.getmaskarray(samples.numbers[field.name])
                costs += present * (1 / 8 if field.kind == "bool" else 8)
            else:
                entries = samples.values[field.name]
                present = entries.present
                costs += present * LENGTH_PREFIX + entries.lengths
                if field.media:
                    costs += present * LENGTH_PREFIX + _as_utf8(entries.names).lengths
            # Definition levels cost a few bytes where a run of present values breaks, and nothing within one.
            costs += ~present * (12 if field.media else 6)
        return costs

    def _batch(self, samples: Samples, staging: memoryview, starts: dict[str, int]) -> Any:
        keys = _as_utf8(samples.keys)
        columns = [_binary_array(pa.string(), keys.blob, keys.lengths, np.ones(len(keys), bool))]
        for field in samples.fields:
            if field.is_number:
                columns.append(number_array(_TYPES[field.kind], samples.numbers[field.name]))
                continue
            entries = samples.values[field.name]
            if field.kind == "list":
                columns.append(_list_array(staging[starts[field.name] :], entries))
                continue
            kind = _TYPES.get(field.kind, pa.binary())
            column = _binary_array(kind, staging[starts[field.name] :], entries.lengths, entries.present)
            if field.media:
                children = [column, string_array(entries.names)]
                column = pa.Array.from_buffers(_MEDIA, len(samples), [_bitmap(entries.present)], children=children)
            columns.append(column)
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _locate(
        self, samples: Samples, groups: list[slice], shard: memoryview, values: dict[str, memoryview]
    ) -> dict[str, Ints]:
        """Finds each value by counting back, since a chunk ends with its values, each led by its length.

        A list has no length before it, since it holds those of its items. `values` has each field's values end to end.
        """
        metadata = pq.read_metadata(pa.BufferReader(pa.py_buffer(shard)))
        leaves = np.cumsum([1, *(2 if field.media else 1 for field in self._fields)]).tolist()
        offsets = {}
        for field, leaf in zip(self._fields, leaves, strict=False):
            if field.is_number:
                continue
            entries, found = samples.values[field.name], []
            is_list = field.kind == "list"
            costs = entries.lengths if is_list else entries.present * LENGTH_PREFIX + entries.lengths
            for number, group in enumerate(groups):
                chunk = metadata.row_group(number).column(leaf)
                first = chunk.data_page_offset + chunk.total_compressed_size - costs[group].sum()
                found.append(first + costs[group].cumsum() - entries.lengths[group])
            offsets[field.name] = np.concatenate(found)
            if is_list:
                is_plain = _lists_lie_at(offsets[field.name], entries, groups, shard, values[field.name])
            else:
                is_plain = _lengths_lie_before(offsets[field.name], entries, shard)
            if not is_plain:
                raise RuntimeError(f"pyarrow {pa.__version__} did not write {field.name} as one plain page")
        return offsets


def _lengths_lie_before(offsets: Ints, entries: Entries, shard: memoryview) -> bool:
    prefixes = offsets[entries.present, None] - np.arange(LENGTH_PREFIX, 0, -1)
    lengths = np.ascontiguousarray(np.frombuffer(shard, np.uint8)[prefixes]).view("<u4").ravel()
    return np.array_equal(lengths, entries.size[entries.present])


def _lists_lie_at(offsets: Ints, entries: Entries, groups: list[slice], shard: memoryview, lists: memoryview) -> bool:
    """Compares every byte, because pyarrow took the lists apart and joined them anew."""
    for group in groups:
        start, size = int(offsets[group.start]), int(entries.lengths[group].sum())
        if not pa.py_buffer(shard[start : start + size]).equals(pa.py_buffer(lists[:size])):
            return False
        lists = lists[size:]
    return True


def _column_type(field: Field) -> Any:
    if field.kind == "list":
        return _LIST
    return _MEDIA if field.media else _TYPES.get(field.kind, pa.binary())


def _list_costs(entries: Entries) -> Any:
    """Bounds the bytes of each list with its levels, from its size alone.

    Levels are stored as runs of equal ones, in up to 6 bytes, and as packed groups of eight, in 2 or 3 bytes.
    """
    # Each list breaks the run of repetition levels once. Short lists share groups, at two bits an item at most.
    most_items = np.maximum(entries.lengths // LENGTH_PREFIX, 1)
    repetition = np.minimum(most_items / 4, 2 + 6)
    # Only an empty or a missing list breaks the run of definition levels.
    definition = (entries.lengths == 0) * (3 + 6)
    return entries.lengths + repetition + definition


def _hugging_face_features(fields: tuple[Field, ...], classes: tuple[str, ...]) -> dict[str, Any]:
    features: dict[str, Any] = {field.name: {"_type": field.media.title()} for field in fields if field.media}
    if classes and Field(LABEL, "int") in fields:
        features[LABEL] = {"_type": "ClassLabel", "names": classes}
    return features


def _weights(costs: Any) -> Ints:
    return np.asarray(np.maximum(costs, LEAST_ROW), np.int64)


def _as_utf8(names: Strings) -> Strings:
    """Escapes bytes that are not UTF-8, which Parquet's strings cannot hold. The index keeps the exact name."""
    names = names.packed()
    if names.blob.isascii():
        return names
    return Strings.of(name.decode("utf-8", "backslashreplace").encode() for name in names)


# Arrays are made from buffers because that copies nothing, and `pa.array` would import pandas.
def _bitmap(flags: Any) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _binary_array(kind: Any, data: Any, lengths: Ints, present: Any = None) -> Any:
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    buffers = [None if present is None else _bitmap(present), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(lengths), buffers)


def _list_array(data: memoryview, entries: Entries) -> Any:
    """Takes apart the lists that lie end to end in `data`. Raises ValueError if a value is no list."""
    items = bytearray()
    item_ends, list_ends = [0], [0]
    for size in entries.lengths.tolist():
        for start, end in LENGTHS.spans(data[:size]):
            items += data[start:end]
            item_ends.append(len(items))
        list_ends.append(len(item_ends) - 1)
        data = data[size:]
    children = [_binary_array(pa.binary(), items, np.diff(item_ends))]
    buffers = [_bitmap(entries.present), pa.py_buffer(np.array(list_ends, np.int32))]
    return pa.Array.from_buffers(_LIST, len(entries), buffers, children=children)


def string_array(names: Strings) -> Any:
    names = _as_utf8(names)
    return _binary_array(pa.string(), names.blob, names.lengths, names.lengths > 0)


def number_array(kind: Any, numbers: Numbers) -> Any:
    values = np.ascontiguousarray(numbers.filled(0))
    data = _bitmap(values) if kind == pa.bool_() else pa.py_buffer(values)
    return pa.Array.from_buffers(kind, len(values), [_bitmap(~np.ma.getmaskarray(numbers)), data])
