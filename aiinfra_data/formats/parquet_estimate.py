"""Estimates what samples would take as Parquet, for a pack in another format.

`ParquetFormat` gives an upper bound, which is loose for small shards and for fields with gaps. It also needs pyarrow,
whose import would cost such a pack time and memory.
"""

import json
import math
from typing import Any

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import FRAMINGS
from aiinfra_data.dataset.sample_table import Samples

ROW_GROUP = 8 * MB  # Readers that fetch whole groups get one in a single range.
LEAST_ROW = 512  # This keeps a group under the 20,000 rows at which pyarrow starts another page.
LENGTH_PREFIX = 4
# pyarrow was measured to write about this much for a file, and for a column in each row group.
_FILE, _CHUNK, _CHUNK_WITH_STATISTICS = 150, 95, 180


def estimate_parquet(samples: Samples, classes: tuple[str, ...], counts: list[int], cap: int) -> int:
    """Returns about how many bytes the shards take unpadded. `counts` has the number of samples in each split."""
    columns = sum(_column_size(samples, field) for field in samples.fields)
    row = (int(samples.keys.lengths.sum()) + columns) / len(samples) + LENGTH_PREFIX
    file = _FILE + len(json.dumps([field.to_json() for field in samples.fields])) + len(json.dumps(classes))
    group = _CHUNK + sum(map(_chunk_overhead, samples.fields))
    rows_in_group = ROW_GROUP / max(row, LEAST_ROW)
    rows_in_shard = max(1, int((cap - file - group) / row))

    def shard_size(rows: int) -> float:
        return file + rows * row + min(rows, math.ceil(rows / rows_in_group)) * group

    total = 0.0
    for count in counts:
        full = ceil_div(count, rows_in_shard) - 1
        total += full * shard_size(rows_in_shard) + shard_size(count - full * rows_in_shard)
    return round(total)


def _chunk_overhead(field: Field) -> int:
    if field.is_number:
        return _CHUNK_WITH_STATISTICS + 2 * len(field.name)
    return (2 if field.media else 1) * (_CHUNK + 2 * len(field.name))


def _column_size(samples: Samples, field: Field) -> float:
    if field.is_number:
        present = ~np.ma.getmaskarray(samples.numbers[field.name])
        return int(present.sum()) * (1 / 8 if field.kind == "bool" else 8) + _levels(present, bits=1)
    entries = samples.values[field.name]
    count, size = int(entries.present.sum()), int(entries.lengths.sum())
    if field.kind == "list":
        # The number of items is not known. Their heads are counted as they are, which about pays for the levels.
        return size - count * FRAMINGS[field.framing].head_size + _levels(entries.present, bits=2)
    if field.media:
        named = entries.names.lengths > 0
        names = int(entries.names.lengths.sum()) + int(named.sum()) * LENGTH_PREFIX
        return size + count * LENGTH_PREFIX + names + 2 * _levels(entries.present, bits=2)
    return size + count * LENGTH_PREFIX + _levels(entries.present, bits=1)


def _levels(present: Any, bits: int) -> float:
    """Levels say which values are there. They take some bits for each row, or a few bytes for each rare exception."""
    count = int(present.sum())
    return min(len(present) * bits / 8, 5 * min(count, len(present) - count))
