"""TFRecord files as a source. Stock libraries write them."""

import gzip
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tfrecord.example_pb2 import Example, SequenceExample

from aiinfra_data import Layout, PackedDataset, SourceError, pack, verify
from aiinfra_data.sources.tables import batches
from aiinfra_data.sources.tables.tf_example import parse_example
from tests.formats.records import example, framed
from tests.sources.rows import rows_of
from tests.support import class_names, cli, packed, picture, read_tree, split_sizes, write_tree

JPEG = picture()
NUMBERED = [example(n=("int64_list", [n]), data=("bytes_list", [bytes(100)])) for n in range(3)]


def photo(name):
    return example(**{"image/encoded": ("bytes_list", [JPEG]), "image/class/text": ("bytes_list", [name])})


def plain(rows):
    return [
        {name: (str(value.dtype), value.tolist()) if isinstance(value, np.ndarray) else value for name, value in row}
        for row in map(dict.items, rows)
    ]


@pytest.mark.parametrize(
    ("pattern", "compress"),
    [
        ("{split}_{n}.tfrecords", bytes),
        ("{split}{n}.tfrec", zlib.compress),
        ("{split}-{n:05}-of-00009", gzip.compress),
        ("1.0.0/pets-{split}.tfrecord-{n:05}-of-00009", bytes),
        ("pets_{split}.record-{n:05}-of-00009.gz", gzip.compress),
    ],
)
def test_files_as_people_name_and_compress_them(pattern, compress):
    content = compress(framed(photo(b"cat"))) + compress(framed(photo(b"dog")))
    files = {pattern.format(split=split, n=n): content for split in ("train", "validation") for n in range(9)}
    files |= {pattern.format(split="train", n=0): compress(b""), "dataset_info.json": "{}", "features.json": "{}"}
    pack(write_tree("src", files), "out", layout=Layout(label="image/class/text"))
    assert split_sizes("out") == {"train": 16, "validation": 18}
    dataset = PackedDataset("out", split="train")
    assert dataset.classes == ["cat", "dog"]
    assert {sample["image/encoded"] for sample in dataset} == {JPEG}
    report = verify("out", source="src")
    assert (report.ok, report.values_only) == (True, 18)


@pytest.mark.parametrize("layout", [{}, {"rows": ["*.bin"]}])
def test_content_tells_a_file_of_any_name(layout):
    assert [row["n"] for row in rows_of({"data.bin": zlib.compress(framed(*NUMBERED))}, **layout)] == [0, 1, 2]


def test_other_files_that_are_named_as_parts_stay_samples():
    files = {f"a-{n}-of-2": b"no record here" for n in range(2)}
    assert packed(files).keys() == files.keys()


def test_a_length_that_looks_like_a_compression():
    record = example(data=("bytes_list", [bytes(0x088B1F - 26)]))
    assert framed(record).startswith(b"\x1f\x8b\x08")
    assert len(rows_of({"a.tfrecord": framed(record)})) == 1


@pytest.mark.parametrize("cut", ["nowhere", "into batches", "into files"])
def test_a_feature_has_one_form_wherever_its_values_lie(cut, monkeypatch):
    columns = {
        "count": ("int64_list", [[-1], None, [2**63 - 1]]),
        "score": ("float_list", [[0.5], [0.25], None]),
        "ids": ("int64_list", [[-7], [], [1, 2]]),
        "x/min": ("float_list", [[0.5], None, [1, 2]]),
        "text": ("bytes_list", [["é\n".encode()], [b""], None]),
        "raw": ("bytes_list", [[b"ab"], [b"\0\1"], [b"\xff"]]),
        "words": ("bytes_list", [[b"a"], [], [b"b", b""]]),
        "one or none": ("bytes_list", [[b"\xff"], [], None]),
    }
    records = [
        example(**{name: (kind, lists[n]) for name, (kind, lists) in columns.items() if lists[n] is not None})
        for n in range(3)
    ]
    if cut == "into batches":
        monkeypatch.setattr(batches, "_BATCH_ROWS", 1)
    groups = [[record] for record in records] if cut == "into files" else [records]
    rows = plain(rows_of({f"{n}.tfrecord": framed(*group) for n, group in enumerate(groups)}))
    assert {name: [row.get(name) for row in rows] for name in columns} == {
        "count": [-1, None, 2**63 - 1],
        "score": [0.5, 0.25, None],
        "ids": [("int64", [-7]), ("int64", []), ("int64", [1, 2])],
        "x/min": [("float32", [0.5]), None, ("float32", [1, 2])],
        "text": ["é\n", "", None],
        "raw": [b"ab", b"\0\1", b"\xff"],
        "words": [[b"a"], [], [b"b", b""]],
        "one or none": [[b"\xff"], [], None],
    }


def test_a_feature_can_be_kept_a_list():
    rows = rows_of({"a.tfrecord": framed(NUMBERED[1])}, lists=["data", "n"])
    assert plain(rows) == [{"data": [bytes(100)], "n": ("int64", [1])}]


def test_names_with_slashes_are_unpacked():
    packed({"a.tfrecord": framed(photo(b"cat"), photo(b"dog"))}, format="tfrecord", label="image/class/text")
    assert sorted(class_names("out").values()) == ["cat", "dog"]
    cli("unpack", "out", "back")
    assert list(read_tree("back").values()).count(JPEG) == 2


def test_our_own_shards_are_a_source_without_their_manifest():
    pack([{"__key__": "k", "n": -3, "frames": [b"\0", b""]}], "ours", format="tfrecord")
    shard = read_tree("ours")["part-00000.tfrecord"]
    assert rows_of({"a.tfrecord": shard}) == [{"original_key": "k", "n": -3, "frames": [b"\0", b""]}]


def as_protobuf_reads(record):
    features = Example.FromString(record).features.feature.items()
    return {name: list(each.ListFields()[0][1].value) if each.ListFields() else None for name, each in features}


def as_we_read(record):
    return {name: None if values is None else list(values) for name, values in parse_example(record).items()}


FEATURES = st.one_of(
    st.tuples(st.just("int64_list"), st.lists(st.integers(-(2**63), 2**63 - 1))),
    st.tuples(st.just("float_list"), st.lists(st.floats(width=32, allow_nan=False))),
    st.tuples(st.just("bytes_list"), st.lists(st.binary())),
)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(st.sampled_from(["", "a", "é" * 90]), FEATURES), max_size=3))
def test_examples_are_parsed_as_protobuf_does(parts):
    record = b"".join(example(**features) for features in parts)
    assert as_we_read(record) == as_protobuf_reads(record)


def test_unpacked_numbers_and_a_feature_with_no_list():
    def part(tag, body):
        return bytes([tag, len(body)]) + body

    integers = part(0x1A, b"\x08\x01\x08" + b"\xff" * 9 + b"\x01" + part(0x0A, b"\x02\x03"))
    floats = part(0x12, b"\x0d" + struct.pack("<f", 0.5) + b"\x0d" + struct.pack("<f", 2))
    entries = [part(0x12, body) + part(0x0A, name) for name, body in {b"i": integers, b"f": floats, b"n": b""}.items()]
    record = part(0x0A, b"".join(part(0x0A, entry) for entry in entries))
    assert as_we_read(record) == as_protobuf_reads(record) == {"i": [1, -1, 2, 3], "f": [0.5, 2], "n": None}


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


WHOLE, FIRST = framed(*NUMBERED), len(framed(NUMBERED[0]))
SEQUENCE = SequenceExample(feature_lists={"feature_list": {"steps": {"feature": [{"int64_list": {"value": [1]}}]}}})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WHOLE[:-1], "cut short in record 2"),
        (WHOLE[: FIRST + 5], "cut short in record 1"),
        (flipped(WHOLE, FIRST + 50), "record 1 fails its checksum"),
        (flipped(WHOLE, FIRST), "length of record 1 fails"),
        (flipped(WHOLE, 0), "does not start with a record"),
        (gzip.compress(WHOLE)[:-4], "ended before"),
        (zlib.compress(WHOLE)[:-4], "stream is cut short"),
        (framed(NUMBERED[0] + SEQUENCE.SerializeToString()), "SequenceExample"),
        (framed(NUMBERED[0], b"a line of text"), "Record 1 of .* is no tf.train.Example"),
        (framed(NUMBERED[0][:-1]), "no tf.train.Example"),
        (framed(NUMBERED[0] + b"\x18\x01"), "no tf.train.Example"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, cause):
    source = write_tree("src", {"a-00000-of-00002": content, "a-00001-of-00002": WHOLE})
    with pytest.raises(SourceError, match=f"(?s){cause}.*--exclude a-00000-of-00002"):
        pack(source, "out")
    report = pack(source, "out", on_error="skip")
    assert ([skip.name for skip in report.skipped], report.samples) == (["a-00000-of-00002"], 3)


def test_a_damaged_file_belongs_to_those_with_its_ending():
    with pytest.raises(SourceError, match=r"train\.record as TFRecord"):
        pack(write_tree("src", {"train.record": bytes(100), "test.record": WHOLE}), "out")


@pytest.mark.parametrize("names", [["train.tf_record"], [f"part-r-{n:05}" for n in range(20)]])
def test_the_names_of_bert_and_spark(names):
    assert pack(write_tree("src", dict.fromkeys(names, WHOLE) | {"_SUCCESS": ""}), "out").samples == 3 * len(names)


@pytest.mark.parametrize("stray", [{"preview.jpg": JPEG}, {"sample_submission.csv": "id,label\na,1\n"}])
def test_a_stray_file_never_replaces_the_records(stray):
    write_tree("src", {"train0.tfrec": WHOLE, "train1.tfrec": WHOLE} | stray)
    assert "--rows train0.tfrec --rows train1.tfrec" in cli("pack", "src", "-o", "out", status=2).stderr


def test_missing_and_empty_parts_are_noted():
    notes = pack(write_tree("src", {"a-00000-of-00004": WHOLE, "a-00002-of-00004": b""}), "out").notes
    assert notes == [
        "Only 2 of the 4 files a-*-of-00004 are in the source.",
        "These files have 0 bytes, as a failed download may: a-00002-of-00004.",
    ]


def test_each_split_of_tfds_stays_apart():
    splits = ("train", "validation_matched", "validation_mismatched", "unsupervised")
    pack(write_tree("src", {f"glue-{split}.tfrecord-00000-of-00001": WHOLE for split in splits}), "out")
    assert split_sizes("out") == dict.fromkeys(splits, 3)


def test_arrays_that_tensorflow_gets_as_bytes_are_noted():
    rows = [{"ids": np.arange(3), "pose": np.zeros(3, np.float32)}]
    assert "the arrays in ids as bytes" in pack(rows, "out", format="tfrecord").notes[0]
