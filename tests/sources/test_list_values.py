"""Lists of bytes or arrays from Python and Parquet are one field, and work with all that a dataset can do."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from aiinfra_data import (
    ImageOptions,
    Layout,
    PackedDataset,
    SourceError,
    UsageError,
    decode,
    pack,
    remove,
    update,
    verify,
)
from aiinfra_data.sources.tables import batches
from tests.support import cli, picture


def stored(source, **options):
    """Returns the samples, without their keys, and the notes."""
    report = pack(source, "out", workers=1, shuffle=False, overwrite=True, **options)
    samples = [{name: value for name, value in each.items() if name != "__key__"} for each in PackedDataset("out")]
    return samples, "\n".join(report.notes)


def plain(arrays):
    return None if arrays is None else [(array.dtype, array.shape, array.tolist()) for array in arrays]


@pytest.fixture(params=[1, 8192])
def any_batches(request, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_ROWS", request.param)


def test_lists_of_bytes_come_back(format_name, any_batches):
    lists = [[], [b"a", b"", b"ccc"], None, (b"d" * 70_000,), [bytearray(b"e"), memoryview(b"f")]]
    samples, _ = stored([{"v": each, "n": 1} for each in lists], format=format_name)
    assert [each["v"] for each in samples] == [[], [b"a", b"", b"ccc"], None, [b"d" * 70_000], [b"e", b"f"]]
    assert verify("out").ok


def test_one_ragged_list_makes_lists_of_all_arrays(any_batches):
    lists = [[np.arange(3), np.arange(3)], [np.zeros((2, 2), "f2"), np.arange(5)], [], None]
    samples, notes = stored([{"v": each, "n": 1} for each in lists])
    assert [plain(each["v"]) for each in samples] == list(map(plain, lists))
    assert type(samples[0]["v"]) is list
    assert "stacked" not in notes


def test_like_arrays_are_stacked_unless_asked_otherwise():
    rows = [{"v": [np.arange(3), np.arange(3)]}]
    assert stored(rows)[0][0]["v"].shape == (2, 3)
    assert type(stored(rows, layout=Layout(lists=["v"]))[0][0]["v"]) is list
    assert "--list names w" in stored(rows, layout=Layout(lists=["w"]))[1]


@pytest.mark.parametrize("other", [b"a", "a", 3, [1], ["a"], [np.zeros(1), np.zeros(2)], np.zeros(2), {}])
def test_other_values_among_lists_of_bytes_are_refused(other, any_batches):
    with pytest.raises(SourceError, match="field v holds"):
        stored([{"v": [b"a"]}, {"v": other}])


def test_a_parquet_list_is_one_field_when_asked():
    media = [[{"bytes": b"a", "path": "a.jpg"}, {"bytes": b"b", "path": None}], [], None]
    columns = {"raw": [[b"x"], None, [b"", b"z"]], "media": media, "boxes": [[[1, 2], [3]], [], [[4]]]}
    pq.write_table(pa.table(columns), "rows.parquet")
    samples, notes = stored("rows.parquet")
    assert samples[2]["raw.1"] == b"z"
    assert "--list raw" in notes

    samples, _ = stored("rows.parquet", layout=Layout(lists=list(columns)))
    assert [each["raw"] for each in samples] == columns["raw"]
    assert [each["media"] for each in samples] == [[b"a", b"b"], [], None]
    assert [each["media_path"] for each in samples] == [["a.jpg", None], [], None]
    assert [[array.tolist() for array in each["boxes"]] for each in samples] == columns["boxes"]
    assert verify("out", source="rows.parquet").ok


def test_a_null_in_a_parquet_list_is_refused():
    pq.write_table(pa.table({"raw": [[b"x", None]]}), "rows.parquet")
    assert "holds a null" in cli("pack", "rows.parquet", "-o", "out", "--list", "raw", status=1).stderr


def test_a_function_takes_and_gives_lists():
    pack([{"parts": [b"ab", b"c"], "rows": [np.arange(2), np.arange(3)]}], "first")
    samples, _ = stored("first", map=lambda each: {"parts": each["parts"][::-1], "rows": each["rows"][:1]})
    assert samples[0]["parts"] == [b"c", b"ab"]
    assert type(samples[0]["rows"]) is list


def test_a_dataset_with_lists_can_be_changed_and_chosen_from(format_name):
    pack([{"__key__": f"k{n}", "v": [bytes([n])] * n} for n in range(4)], "out", format=format_name)
    pack([{"__key__": "k4", "v": [b"new"]}], "out", append=True)
    pack([{"__key__": "k5", "v": []}], "out", append=True)
    remove("out", ["k1"])
    update("out", [{"__key__": "k2", "v": [b"fixed"], "more": [b"1", b"2"]}])
    update("out", pa.table({"__key__": ["k0"], "v": [[b"arrow"]]}))
    expected = {"k0": [b"arrow"], "k2": [b"fixed"], "k3": [b"\3"] * 3, "k4": [b"new"], "k5": []}
    dataset = PackedDataset("out")
    assert {each["__key__"]: each["v"] for each in dataset} == expected
    assert dataset["k2"]["more"] == [b"1", b"2"]
    table = dataset.table(["__key__", "v"])
    assert dict(zip(*table.to_pydict().values(), strict=True)) == expected
    assert verify("out").ok
    with pytest.raises(UsageError, match="lists of bytes"):
        update("out", [{"__key__": "k2", "v": "text"}])


def test_equal_clips_stay_on_one_side_of_a_holdout():
    rows = [{"frames": [picture(colour=(n % 10 * 20, 0, 0))] * 2} for n in range(40)]
    rows += [{"frames": [], "text": str(n)} for n in range(40)]
    pack(rows, "out", layout=Layout(holdout={"val": 0.5}))
    train, val = ({tuple(each["frames"]) for each in PackedDataset("out", split=name)} for name in ("train", "val"))
    assert train & val == {()}


def clip(sizes):
    ids = Image.fromarray(np.indices((40, 60)).sum(axis=0).astype(np.uint8) % 2 * 7)
    mask = io.BytesIO()
    ids.save(mask, "PNG")
    return {"frames": [picture(size) for size in sizes], "ids": [mask.getvalue()], "cover": picture((80, 40))}


def test_each_picture_of_a_list_is_decoded_and_resized():
    rows = [clip([(60, 40), (40, 80)]), clip([])]
    assert [frame.size for frame in decode(stored(rows)[0][0])["frames"]] == [(60, 40), (40, 80)]

    first, second = map(decode, stored(rows, images=ImageOptions(resize=20))[0])
    assert [frame.size for frame in first["frames"]] == [(30, 20), (20, 40)]
    assert (first["cover"].size, second["frames"]) == ((40, 20), [])
    assert set(np.unique(first["ids"][0])) <= {0, 7}

    first, _ = stored(rows, images=ImageOptions(resize=20, pixels=True))[0]
    assert [frame.shape for frame in first["frames"]] == [(20, 30, 3), (40, 20, 3)]


def test_a_broken_picture_in_a_list_is_named():
    row = {"__key__": "clip", "frames": [picture(), picture()[:200], picture()]}
    with pytest.raises(SourceError, match="clip, item 1"):
        pack([row], "out", images=ImageOptions(check=True))
    with pytest.raises(SourceError, match="frames of clip, item 1"):
        decode(row)
