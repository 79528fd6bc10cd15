"""Writes planned shards to a file, for a task that runs later and elsewhere."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from aiinfra_data.base.sealing import seal_bytes, unseal_bytes
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index_file import (
    Columns,
    decode_columns,
    encode_columns,
    entries_from_columns,
    entries_to_columns,
    numbers_from_columns,
    numbers_to_columns,
    strings_from_columns,
    strings_to_columns,
)
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.packing.plan import PlannedShard, ShardPath
from aiinfra_data.packing.write import ShardTask
from aiinfra_data.sources.files.place_json import place_from_json, place_to_json
from aiinfra_data.stores import Store

# A task file lives only from the plan to the commit, so one of another version is planned again and not converted.
_VERSION = 2


def encode_tasks(tasks: Sequence[ShardTask]) -> bytes:
    columns: Columns = {task.shard.at.path: np.frombuffer(_encode(task), np.uint8) for task in tasks}
    return seal_bytes(encode_columns(columns, version=_VERSION))


def decode_tasks(
    data: bytes, store: Store, classes: tuple[str, ...], source_at: Callable[[str], Store]
) -> Iterator[ShardTask]:
    """Raises ValueError for a file that is damaged or of another version."""
    columns, header = decode_columns(unseal_bytes(data))
    if header.get("version") != _VERSION:
        raise ValueError("another release planned this task")
    return (_decode(column.tobytes(), store, classes, source_at) for column in columns.values())


def _encode(task: ShardTask) -> bytes:
    samples = task.samples
    columns = strings_to_columns("key", "", samples.keys)
    for name, entries in samples.values.items():
        columns |= entries_to_columns(name, entries)
    for name, numbers in samples.numbers.items():
        columns |= numbers_to_columns(name, numbers)
    return encode_columns(
        columns,
        job=task.job,
        format=task.format,
        shard=task.shard._asdict() | {"rows": None},
        skip_errors=task.skip_errors,
        fields=[field.to_json() for field in samples.fields],
        places={name: list(map(place_to_json, entries.places)) for name, entries in samples.values.items()},
        numbers=list(samples.numbers),
    )


def _decode(data: bytes, store: Store, classes: tuple[str, ...], source_at: Callable[[str], Store]) -> ShardTask:
    columns, header = decode_columns(data)
    fields = {field.name: field for field in map(Field.from_json, header["fields"])}
    samples = Samples(
        keys=strings_from_columns("key", "", columns),
        fields=tuple(fields.values()),
        values={
            name: entries_from_columns(name, [place_from_json(each, source_at) for each in places], columns)
            for name, places in header["places"].items()
        },
        numbers={name: numbers_from_columns(name, fields[name].kind, columns) for name in header["numbers"]},
    )
    shard = PlannedShard(**header["shard"] | {"at": ShardPath(*header["shard"]["at"]), "rows": np.arange(len(samples))})
    return ShardTask(store, header["job"], header["format"], classes, shard, samples, header["skip_errors"])
