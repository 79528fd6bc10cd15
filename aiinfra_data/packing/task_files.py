"""Planned shards as a file, for a task that runs later and elsewhere."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aiinfra_data.base.sealing import seal_bytes, unseal_bytes
from aiinfra_data.dataset.fields import NUMBER_TYPES, Field
from aiinfra_data.dataset.index_file import (
    Columns,
    decode_columns,
    encode_columns,
    strings_from_columns,
    strings_to_columns,
)
from aiinfra_data.dataset.sample_table import Entries, Place, Samples
from aiinfra_data.packing.plan import PlannedShard, ShardPath
from aiinfra_data.packing.write import ShardTask
from aiinfra_data.stores import Store

_WHEREABOUTS: dict[str, Any] = {
    "place": np.int64,
    "size": np.int64,
    "offset": np.int64,
    "check": np.uint64,
    "stored_size": np.int64,
}


def encode_tasks(tasks: Sequence[ShardTask]) -> bytes:
    data = encode_columns({task.shard.at.path: np.frombuffer(_encode(task), np.uint8) for task in tasks})
    return seal_bytes(data)


def decode_tasks(data: bytes, store: Store, classes: tuple[str, ...]) -> Iterator[ShardTask]:
    """Raises ValueError for a damaged file."""
    columns, _ = decode_columns(unseal_bytes(data))
    return (_decode(*decode_columns(column.tobytes()), store, classes) for column in columns.values())


def _encode(task: ShardTask) -> bytes:
    samples = task.samples
    columns = strings_to_columns("key", "", samples.keys)
    for name, entries in samples.values.items():
        columns |= strings_to_columns("name", name, entries.names)
        columns |= {f"{role}:{name}": getattr(entries, role) for role in _WHEREABOUTS}
    for name, numbers in samples.numbers.items():
        columns |= {f"value:{name}": numbers.filled(0), f"missing:{name}": np.ma.getmaskarray(numbers)}
    return encode_columns(
        columns,
        job=task.job,
        format=task.format,
        shard=task.shard._asdict() | {"rows": None},
        skip_errors=task.skip_errors,
        fields=[field.to_json() for field in samples.fields],
        places={name: entries.places for name, entries in samples.values.items()},
        numbers=list(samples.numbers),
    )


def _decode(columns: Columns, header: dict[str, Any], store: Store, classes: tuple[str, ...]) -> ShardTask:
    fields = {field.name: field for field in map(Field.from_json, header["fields"])}
    values = {
        name: Entries(
            tuple(Place(*place) for place in places),
            strings_from_columns("name", name, columns),
            *(columns[f"{role}:{name}"].astype(dtype) for role, dtype in _WHEREABOUTS.items()),
        )
        for name, places in header["places"].items()
    }
    numbers = {
        name: np.ma.MaskedArray(columns[f"value:{name}"], columns[f"missing:{name}"], NUMBER_TYPES[fields[name].kind])
        for name in header["numbers"]
    }
    samples = Samples(strings_from_columns("key", "", columns), tuple(fields.values()), values, numbers)
    shard = PlannedShard(**header["shard"] | {"at": ShardPath(*header["shard"]["at"]), "rows": np.arange(len(samples))})
    return ShardTask(store, header["job"], header["format"], classes, shard, samples, header["skip_errors"])
