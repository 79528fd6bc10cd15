"""Each format writes a list so that it lies verbatim, within the planned size, and stock readers get a list."""

import random
from pathlib import Path

import duckdb
import lmdb
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.sample_table import MISSING, Entries, Samples
from aiinfra_data.formats import format_named
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.files.values import load_values

LISTS = [
    [b"one", b"", b"three"],
    [],
    None,
    [b""],
    [b"%d" % n for n in range(30_000)],
    [bytes(range(256)) * 40] * 2,
    None,
]


def write_shard(format_name, lists):
    """Writes the lists as two fields, into a buffer of the planned size. Returns the file and that size."""
    framing = format_named(format_name).framing
    values = [None if items is None else framing.join(items) for items in lists]
    Path("values").write_bytes(b"".join(filter(None, values)))
    sizes = np.array([MISSING if value is None else len(value) for value in values])
    lengths = np.maximum(sizes, 0)
    entries = Entries.within(FileRanges("values"), None, sizes, offset=lengths.cumsum() - lengths)
    fields = [Field.list_of(Field(name, "bytes", "jpg"), framing.name) for name in ("frames", "again")]
    samples = Samples.of(Strings.of(b"k%d" % n for n in range(len(lists))), [(field, entries) for field in fields])

    shard_format = format_named(format_name)(samples.fields, ())
    buffer = memoryview(bytearray(b"\xaa") * int(shard_format.running_size(samples)[-1]))
    size, offsets = shard_format.encode(samples, 0, lambda _, target, at: load_values(entries, target, at), buffer)
    for starts in offsets.values():
        for start, value in zip(starts.tolist(), values, strict=True):
            assert value is None or bytes(buffer[start : start + len(value)]) == value
    path = Path(f"shard.{shard_format.suffix}")
    path.write_bytes(buffer[:size])
    return str(path), len(buffer)


def test_pyarrow_and_duckdb_get_a_list_column():
    path, _ = write_shard("parquet", LISTS)
    column = pq.read_table(path)["frames"]
    assert (column.type, column.to_pylist()) == (pa.list_(pa.binary()), LISTS)
    assert [cell for (cell,) in duckdb.sql(f"select again from '{path}'").fetchall()] == LISTS


def test_webdataset_decodes_a_list():
    path, _ = write_shard("wds", LISTS)
    decoded = [sample["frames.mp"] for sample in webdataset.WebDataset(path, shardshuffle=False).decode()]
    # webdataset takes None to mean that nothing was decoded, and so gives the bytes of msgpack's nil.
    assert decoded == [msgpack.packb(None) if items is None else items for items in LISTS]


def test_lmdb_and_msgpack_give_a_list():
    path, _ = write_shard("lmdb", LISTS)
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as database, database.begin() as reading:
        values = [reading.get(b"%010d/frames" % row) for row in range(len(LISTS))]
    assert [value and msgpack.unpackb(value) for value in values] == LISTS


@pytest.mark.parametrize(
    "counts", [[None], [0], [1], [None, 0], [9], [16], [17, 0], [16, None, 1], [70], [None, 0, *range(1, 26)]], ids=str
)
@pytest.mark.parametrize("rows", [1, 600])
def test_the_plan_bounds_the_levels_of_parquet(counts, rows):
    """Empty items leave no slack, and these lengths break the runs of levels as often as they can."""
    chosen = random.Random(0).choices(counts, k=rows)
    lists = [None if count is None else [b""] * count for count in chosen]
    path, _ = write_shard("parquet", lists)
    assert pq.read_table(path)["frames"].to_pylist() == lists


def test_lists_span_row_groups_and_the_plan_is_close():
    lists = [[random.Random(n).randbytes(3000)] * (n % 4) if n % 7 else None for n in range(1500)]
    path, planned = write_shard("parquet", lists)
    assert pq.read_metadata(path).num_row_groups > 1
    assert pq.read_table(path)["again"].to_pylist() == lists
    assert Path(path).stat().st_size > 0.99 * planned
