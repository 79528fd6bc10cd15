"""What an HDF5 file holds besides its samples, and the limits on what it declares."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from aiinfra_data import SourceError, pack
from tests.support import cli, dataset_bytes, samples_of


def packed_notes(output="out"):
    return "\n".join(pack("a.h5", output, workers=1).notes)


def test_attributes_enum_names_and_links_come_back():
    odd = np.array([np.nan, -np.inf], ">f4")
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = np.ones((3, 2))
        file.create_dataset("g/kind", data=[0, 1, 0], dtype=h5py.enum_dtype({"cat": 0, "dog": 1}, "i1"))
        file["z"], file["soft"], file["dangling"] = file["g/x"], h5py.SoftLink("/g"), h5py.SoftLink("/gone")
        file.attrs.update(title="é", count=2**62 + 1, scale=np.float32(0.1), odd=odd, names=["a", "b"])
        file["g"].attrs.update(empty=h5py.Empty("f4"), to=file["g/x"].ref, fixed=np.bytes_(b"ab"))
        file["g/x"].attrs["pair"] = np.array([(1, 0.5)], [("n", "u8"), ("w", "f8")])
    assert "a.h5.attributes.json" in packed_notes()
    cli("unpack", "out", "back")
    found = json.loads(next(Path("back").rglob("a.h5.attributes.json")).read_text())
    assert found["/"] == {
        "title": "é",
        "count": 2**62 + 1,
        "scale": {"dtype": "<f4", "shape": [], "value": float(np.float32(0.1))},
        "odd": {"dtype": ">f4", "shape": [2], "hex": odd.tobytes().hex()},
        "names": {"dtype": "|O", "shape": [2], "value": ["a", "b"]},
    }
    assert found["/g"] == {"empty": {"dtype": "<f4", "shape": None}, "to": {"reference": "/g/x"}, "fixed": "ab"}
    assert found["/g/x"]["pair"]["members"]["n"] == {"dtype": "<u8", "shape": [1], "value": [1]}
    assert found["enums"] == {"/g/kind": {"cat": 0, "dog": 1}}
    assert found["links"] == {"/z": "/g/x", "/soft": "/g", "/dangling": "/gone"}
    packed_notes("again")
    assert dataset_bytes("again") == dataset_bytes("out")


def test_what_is_not_carried_is_named():
    with h5py.File("a.h5", "w") as file:
        file["x"] = np.ones((3, 2))
        file["null"], file["type"], file["far"] = h5py.Empty("f4"), np.dtype("i2"), h5py.ExternalLink("b.h5", "/")
        file.create_dataset("refs", data=[file["x"].ref], dtype=h5py.ref_dtype)
        file.attrs["region"] = file["x"].regionref[:1]
    notes = packed_notes()
    for name in ("/null", "/type", "/far", "/refs", "attribute region of /"):
        assert name in notes
    assert "attributes.json" not in notes


def test_sibling_groups_may_lack_an_array_and_have_any_names():
    with h5py.File("a.h5", "w") as file:
        file["train/g0/a{1}"], file["train/g1/a{1}"], file["train/g1/b*"], file["test/g2/b*"] = 1, 2, 3, 4
    packed_notes()
    found = {key: (sample["a{1}"], sample["b*"]) for key, sample in samples_of("out").items()}
    assert found == {"a.h5/train/g0": (1, None), "a.h5/train/g1": (2, 3), "a.h5/test/g2": (None, 4)}


def test_a_name_that_is_not_utf8_is_refused():
    with h5py.File("a.h5", "w") as file:
        file[b"\xff"] = [1, 2]
    with pytest.raises(SourceError, match="is not UTF-8"):
        packed_notes()


def test_a_virtual_dataset_needs_its_files():
    with h5py.File("part.h5", "w") as file:
        file["x"] = np.full((3, 2), 7)
    layout = h5py.VirtualLayout((3, 2), "i8")
    layout[:] = h5py.VirtualSource("part.h5", "x", (3, 2))
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    packed_notes()
    assert samples_of("out")["a.h5/2"]["x"].tolist() == [7, 7]
    Path("part.h5").unlink()
    with pytest.raises(SourceError, match=r"part\.h5 is missing"):
        packed_notes("again")


@pytest.mark.parametrize(
    ("shape", "chunks", "cause"),
    [
        ((10**11, 4), (1024, 4), "ever written"),
        ((10**7,), None, "ever written"),
        ((2, 10**6, 10**5), (1, 100, 100), "the limit is"),
    ],
)
def test_sizes_that_are_only_declared_are_refused(shape, chunks, cause):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=chunks)
    with pytest.raises(SourceError, match=cause):
        packed_notes()
