"""Files that were joined, padded or added to give all of their rows, or an error."""

import bz2
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiinfra_data import SourceError, pack, remove, unpack, verify
from aiinfra_data.sources.tables import seams
from tests.support import flip, packed, picture, read_tree, tar_bytes, write_tree

COMPRESSIONS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
ROW = b'{"text": "a"}\n'


@pytest.fixture(params=COMPRESSIONS)
def ending(request):
    return request.param


@pytest.mark.parametrize("padding", [0, 4, 200_000])
def test_every_stream_is_read(ending, padding):
    texts = ["first", random.Random(0).randbytes(150_000).hex(), "last"]
    parts = [b"", *(json.dumps({"text": text}).encode() + b"\n" for text in texts)]
    data = b"".join(COMPRESSIONS[ending](part) + bytes(padding) for part in parts)
    samples = packed({f"a.jsonl.{ending}": data})
    assert [samples[key]["text"] for key in sorted(samples)] == texts


@pytest.mark.parametrize("tail", [b"x", ROW, bytes(8) + ROW])
def test_plain_bytes_after_the_last_stream_stop_pack_and_fail_verify(ending, tail):
    name, data = f"a.jsonl.{ending}", COMPRESSIONS[ending](ROW)
    packed({name: data})
    write_tree("src", {name: data + tail})
    assert not verify("out", source="src").ok
    with pytest.raises(SourceError, match=name):
        pack("src", "other")


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", ROW), ("a.tar", tar_bytes({"a.bin": b"a"}))])
def test_a_damaged_second_stream_is_an_error(ending, name, content):
    stream = COMPRESSIONS[ending](content)
    write_tree("src", {f"{name}.{ending}": stream * 2})
    flip(f"src/{name}.{ending}", len(stream))
    with pytest.raises(SourceError, match=name):
        pack("src", "out")


def table_bytes(ending, values):
    table, file = pa.table({"value": values}), io.BytesIO()
    if ending == "parquet":
        pq.write_table(table, file, compression="none", write_statistics=False)
    else:
        with (pa.ipc.new_file if ending == "arrow" else pa.ipc.new_stream)(file, table.schema) as writer:
            writer.write_table(table)
    return file.getvalue()


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows"])
@pytest.mark.parametrize("step", [7, 2**20])
@pytest.mark.parametrize(("first", "second"), [(["a"], ["b"]), (["a"], []), ([], ["b"]), (["a"], ["b", "c"] * 500)])
def test_joined_tables_are_refused(ending, first, second, step, monkeypatch):
    monkeypatch.setattr(seams, "MB", step)
    data = b"".join(table_bytes(ending, pa.array(values, pa.string())) for values in (first, second))
    with pytest.raises(SourceError, match="several files were joined"):
        packed({f"a.{ending}": data})


def test_the_marks_of_parquet_files_may_be_part_of_a_value():
    value = "Two joined files have PAR1PAR1 in their middle."
    assert packed({"a.parquet": table_bytes("parquet", [value])})["a.parquet/0"]["value"] == value


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows"])
def test_remove_never_rewrites_an_extra_of_joined_tables(ending):
    name, data = f"notes.{ending}", table_bytes(ending, ["a.jpg", "b.jpg"]) + table_bytes(ending, ["c.jpg", "d.jpg"])
    packed({f"{letter}.jpg": picture(colour=(2 * ord(letter), 0, 0)) for letter in "abcd"} | {name: data})
    assert any(name in note for note in remove("out", ["a.jpg"]).notes)
    unpack("out", "back")
    assert read_tree("back")[name] == data
