"""Files of arrays other than plain HDF5, and files that are joined by row."""

import bz2
import gzip
import io
import lzma
import struct
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pytest
import zarr

from aiinfra_data import AmbiguousSourceError, Layout, SourceError, UsageError, pack
from aiinfra_data.sources.kinds import arrays
from aiinfra_data.sources.layout import array_search
from tests.support import cli, flip, picture, read_tree, samples_of, split_sizes, tar_bytes, write_tree, zip_bytes

X = np.random.default_rng(0).integers(1, 256, (12, 4, 5), np.uint8)
Y = np.arange(12) % 3


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(*unnamed, save=np.savez, **named):
    file = io.BytesIO()
    save(file, *unnamed, **named)
    return file.getvalue()


def idx(array, code=8, dtype="u1"):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.astype(dtype).tobytes()


def hdf5(**named):
    data = io.BytesIO()
    with h5py.File(data, "w") as file:
        file.update(named)
    return data.getvalue()


def matlab(**variables):
    """Takes arrays as MATLAB shows them, and stores them as it does."""
    data = io.BytesIO()
    with h5py.File(data, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if isinstance(value, list):
                cells = [file.create_dataset(f"#refs#/{name}{n}", data=cell) for n, cell in enumerate(value)]
                file.create_dataset(name, data=[[cell.ref for cell in cells]], dtype=h5py.ref_dtype)
                kind = "cell"
            elif isinstance(value, str):
                file[name], kind = np.array([[ord(letter)] for letter in value], np.uint16), "char"
            else:
                file[name], kind = value.T, value.dtype.name
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + data.getvalue()[128:]


def zarr_files(version, **named):
    files = {}
    group = zarr.create_group(files, zarr_format=version)
    for name, array in named.items():
        group.create_array(name, data=array, chunks=(5, *array.shape[1:]))
    return {name: data.to_bytes() for name, data in files.items()}


def table(header, cells):
    return "".join(f"{cell}\n" for cell in (header, *cells)).encode()


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def packed(files, **layout):
    pack(write_tree("src", files), "out", layout=Layout(**layout), overwrite=True)
    return samples_of("out")


def assert_rows(samples, start, field, x=X, y=Y):
    for row in range(len(x)):
        sample = samples[f"{start}{row}"]
        assert (sample[field].dtype, sample[field].tolist(), sample["label"]) == (x.dtype, x[row].tolist(), y[row])


SOURCES = {
    "npy": ({"x_train.npy": npy(X), "y_train.npy": npy(Y)}, "x_train.npy/", "x"),
    "run together": ({"Xtrain.npy": npy(X), "ytrain.npy": npy(Y[:, None])}, "Xtrain.npy/", "X"),
    "fortran": ({"x.npy": npy(np.asfortranarray(X)), "y.npy": npy(Y.astype(">i4"))}, "x.npy/", "x"),
    "folders": ({"train/images.npy": npy(X), "train/labels.npy": npy(Y)}, "train/images.npy/", "images"),
    "role folders": ({"images/train.npy": npy(X), "labels/train.npy": npy(Y)}, "images/train.npy/", "images"),
    "any name": ({"spectra.npy": npy(X), "labels.npy": npy(Y)}, "spectra.npy/", "spectra"),
    "in a tar": ({"a.tar": tar_bytes({"x.npy": npy(X), "y.npy": npy(Y)})}, "a/x.npy/", "x"),
    "in a zip": ({"a.zip": zip_bytes({"x.npy": npy(X), "y.npy": npy(Y)})}, "a/x.npy/", "x"),
    "a zip each": (
        {"X.npy.zip": zip_bytes({"X.npy": npy(X)}), "Y.npy.zip": zip_bytes({"Y.npy": npy(Y)})},
        "X.npy/X.npy/",
        "X",
    ),
    "an archive each": (
        {"x.zip": zip_bytes({"x_train.npy": npy(X)}), "y.tar.gz": tar_bytes({"y_train.npy": npy(Y)}, "gz")},
        "x/x_train.npy/",
        "x",
    ),
    "xz and bzip2": ({"a.npy.xz": lzma.compress(npy(X)), "y.npy.bz2": bz2.compress(npy(Y))}, "a.npy.xz/", "a"),
    "zstd": (
        {"a.npy.zst": pyarrow.compress(npy(X), "zstd", asbytes=True), "y.npy": npy(Y)},
        "a.npy.zst/",
        "a",
    ),
    "labels in a table": ({"x.npy": npy(X), "labels.csv": table("label", Y)}, "x.npy/", "x"),
    "labels with no header": ({"x_train.h5": hdf5(x=X), "y_train.csv": table(*Y[:1], Y[1:])}, "x_train.h5/", "x"),
    "npz": ({"a.npz": npz(train_images=X, train_labels=Y[:, None])}, "a.npz/train/", "images"),
    "compressed npz": ({"a.npz": npz(x=X, y=Y, save=np.savez_compressed)}, "a.npz/", "x"),
    "unnamed npz": ({"k9-train-imgs.npz": npz(X), "k9-train-labels.npz": npz(Y)}, "k9-train-imgs.npz/", "imgs"),
    "idx by content": ({"images": idx(X), "labels.gz": gzip.compress(idx(Y))}, "images/", "images"),
    "gzipped hdf5": (
        {
            "p_2_train_x.h5.gz": gzip.compress(hdf5(x=X)),
            "p_2_train_y.h5.gz": gzip.compress(hdf5(y=Y.reshape(-1, 1, 1, 1))),
        },
        "p_2_train_x.h5.gz/",
        "x",
    ),
    "hdf5 with one name": ({"x.h5": hdf5(data=X), "y.h5": hdf5(data=Y)}, "x.h5/", "x"),
    "matlab stack": ({"a.mat": matlab(X=np.moveaxis(X, 0, -1), y=Y[:, None])}, "a.mat/", "X"),
    "matlab rows": ({"a.mat": matlab(X=X, y=Y[None])}, "a.mat/", "X"),
    "zarr 2": (under("a.zarr", zarr_files(2, x=X, y=Y)), "a.zarr/", "x"),
    "zarr 3 as the source": (zarr_files(3, x=X, y=Y), "", "x"),
    "zarr in a zip": ({"a.zarr.zip": zip_bytes(zarr_files(2, x=X, y=Y))}, "a.zarr/", "x"),
}


@pytest.mark.parametrize("case", SOURCES)
def test_each_row_is_a_sample(case):
    files, start, field = SOURCES[case]
    samples = packed(files)
    assert len(samples) == len(X)
    assert_rows(samples, start, field)
    cli("verify", "out", "--source", "src")
    cli("unpack", "out", "back")
    back = read_tree("back")
    assert sorted(data for name, data in back.items() if name.endswith(".npy")) == sorted(map(npy, X))
    assert not any(name.endswith((".gz", ".npz", ".h5", ".mat")) for name in back)


def test_idx_files_give_what_torchvision_reads_and_their_gzipped_copies_give_nothing():
    from torchvision.datasets.mnist import read_image_file, read_label_file

    files = {}
    for split, rows in (("train", slice(8)), ("t10k", slice(8, 12))):
        files |= {f"{split}-images-idx3-ubyte": idx(X[rows]), f"{split}-labels-idx1-ubyte": idx(Y[rows])}
    samples = packed(files | {f"{name}.gz": gzip.compress(data) for name, data in files.items()})
    assert split_sizes("out") == {"train": 8, "test": 4}
    x, y = read_image_file("src/t10k-images-idx3-ubyte"), read_label_file("src/t10k-labels-idx1-ubyte")
    assert_rows(samples, "t10k-images-idx3-ubyte/", "images", x.numpy(), y.numpy())


def test_big_endian_numbers_and_text():
    wide = X.astype(np.float32) / 3
    samples = packed({"x.npy": npy(wide.astype(">f4")), "y.npy": npy(np.array(["cat", "dog", "é"])[Y])}, label="y")
    assert_rows(samples, "x.npy/", "x", wide)
    pack(write_tree("other", {"x": idx(wide, 0x0D, ">f4"), "y": idx(Y, 0x0C, ">i4")}), "idx")
    assert_rows(samples_of("idx"), "x/", "x", wide)


@pytest.mark.parametrize("files", [{"a.npy": npy(X)}, {"a.npz": npz(x=X)}, {"a-idx3-ubyte": idx(X)}])
def test_rows_that_lie_verbatim_are_not_copied(files):
    Path("file").touch()
    assert pack(write_tree("src", files), "out", scratch="file/no-folder").samples == len(X)


def test_shards_are_joined_and_stacked_and_a_split_may_lack_labels():
    files = {
        f"train/{name}_{n:03}.npy": npy(each[6 * n : 6 * n + 6]) for name, each in (("x", X), ("y", Y)) for n in (0, 1)
    }
    samples = packed(files | {"test/x_000.npy": npy(X[:2]), "mean.npy": npy(np.ones(1, np.uint8))})
    assert split_sizes("out") == {"train": 12, "test": 2}
    assert_rows(samples, "train/x_001.npy/", "x", X[6:], Y[6:])
    assert samples["test/x_000.npy/1"]["label"] == -1
    cli("verify", "out", "--source", "src")


@pytest.mark.parametrize(
    ("files", "fields", "start"),
    [
        ({"train_x.h5": hdf5(x=X), "train_y.h5": hdf5(y=Y)}, {"a": "/x", "y": "/y"}, "train_x.h5/"),
        ({"train_x.h5": hdf5(x=X), "train_y.npy": npy(Y)}, {"a": "/x", "y": "/train_y"}, "train_x.h5/"),
        ({"a.npz": npz(train_p=X, train_q=Y)}, {"a": "/{split}_p", "y": "/{split}_q"}, "a.npz/train/"),
        ({"p_train.npy": npy(X), "q_train.npy": npy(Y)}, {"a": "/p_{split}", "y": "/q_{split}"}, "p_train.npy/"),
        ({"p/0.npy": npy(X), "q/0.npy": npy(Y)}, {"a": "/p/*", "y": "/q/*"}, "p/0.npy/"),
        (under("s", zarr_files(3, p=X, q=Y)), {"a": ["/other", "/p"], "y": "/q"}, "s/"),
    ],
)
def test_patterns_choose_the_arrays(files, fields, start):
    assert_rows(packed(files, fields=fields), start, "a")
    cli("verify", "out", "--source", "src")
    with pytest.raises(UsageError, match="'/nothing' of --field z matches nothing"):
        packed(files, fields=fields | {"z": "/nothing"})


def test_a_file_of_rows_for_each_class():
    samples = packed({"cat.npy": npy(X[:5]), "dog.npy": npy(X[5:])}, fields={"x": "/{label}"})
    assert_rows(samples, "dog.npy/", "x", X[5:], [1] * 7)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x_train.npy": npy(X), "y_train.npy": npy(Y[1:])}, "has 12 rows and y_train.npy has 11"),
        ({"x_0.npy": npy(X), "y_0.npy": npy(Y), "x_1.npy": npy(X)}, "No file gives y for the rows of x_1.npy"),
        ({"x_valid.npy": npy(X), "y_val.npy": npy(Y)}, "half empty"),
        ({"x_0.h5": hdf5(x=X), "y_1.h5": hdf5(y=Y)}, "unclear"),
        ({"a.h5": hdf5(x=X), "b.h5": hdf5(x=X), "c.h5": hdf5(y=Y)}, "No file gives|unclear"),
        ({f"{a}-{b}-idx1-ubyte": idx(Y) for a in ("digits", "letters") for b in ("images", "labels")}, "unclear"),
        ({"a.h5": hdf5(images=np.ones((32, 32, 20)), labels=np.arange(20))}, r"fit axis 2 .*\n.*moveaxis"),
        ({f"{a}_{b}.npy": npy(X) for a in ("cat", "dog") for b in ("train", "test")}, "unclear"),
        ({"x.npy": npy(X), "y.npy": npy(Y[:5])}, "moveaxis"),
        ({"train_32x32.mat": b"MATLAB 5.0 MAT-file", "test_32x32.mat": b"MATLAB 5.0 MAT-file"}, "before 7.3"),
        ({"x.npy": npy(X), "y.csv": table("y", Y[1:])}, "has 12 rows and y.csv has 11"),
        ({"a.mat": matlab(cells=[X, X])}, "cells"),
        ({"a.npz": npz(data=Y, indices=Y, indptr=[0, 12], format="csr", shape=[1, 12])}, "sparse"),
    ],
)
def test_what_would_give_wrong_samples_stops(files, cause):
    with pytest.raises(UsageError, match=cause):
        packed(files)


def test_the_coordinates_of_a_grid_are_not_labels():
    assert len(packed({"a.nc": hdf5(heat=np.ones((9, 40, 50)), y=np.arange(40), x=np.arange(50))})) == 9


def test_hdf5_files_that_share_an_array_are_stacked():
    samples = packed({"a.h5": hdf5(x=X, y=Y), "b.h5": hdf5(x=X)})
    assert (len(samples), samples["b.h5/0"]["label"]) == (24, -1)


def test_what_a_matlab_file_loses_is_named():
    assert_rows(packed({"a.mat": matlab(X=X, y=Y[None], title="twelve chars", names=[Y[:1]])}), "a.mat/", "X")
    assert "lacks its /title, references /names" in cli("verify", "out", "--source", "src", status=1).output


def with_flipped_byte(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


PICKLED_ZARR = b'{"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "|O", "filters": [{"id": "pickle"}]}'


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.npy": npy(X)[:-1]}, "cut short"),
        ({"a.npy": npy(X)[:20]}, "damaged"),
        ({"a.npy": npy(X) * 2}, "more follows"),
        ({"a": idx(X)[:-1]}, "cut short"),
        ({"a-idx3-ubyte.gz": gzip.compress(idx(X))[:-9]}, "cut short"),
        ({"a.npy.xz": lzma.compress(npy(X))[:-9]}, "cut short"),
        ({"a.h5.gz": gzip.compress(hdf5(x=X)[:-100])}, "damaged"),
        ({"a.npz": npz(x=X)[:-30]}, "damaged"),
        ({"a.npz": with_flipped_byte(npz(x=np.ones((99, 99))), 60_000)}, "CRC"),
        (zarr_files(3, x=X) | {"x/c/0/0/0": b"cut"}, "damaged"),
        (zarr_files(3, x=X) | {"x/zarr.json": b"[]"}, "damaged"),
        ({"a.npy": npy(np.array([{}, {}]))}, "pickled"),
        ({"a.npz": npz(x=np.array([{}, {}]))}, "pickled"),
        ({"a/.zarray": PICKLED_ZARR, "a/0": b"."}, "pickled"),
    ],
)
def test_bad_files(files, cause):
    with pytest.raises(SourceError, match=cause):
        packed(files)


def test_zarr_that_is_only_declared_or_lacks_chunks():
    zarr.create_array("huge.zarr", shape=(10**10, 4), chunks=(1000, 4), dtype="u1")
    with pytest.raises(SourceError, match="ever written"):
        pack("huge.zarr", "out")
    zarr.create_array("x.zarr", shape=X.shape, chunks=(2, 4, 5), shards=(4, 4, 5), dtype="u1")[:8] = X[:8]
    assert any("fill value" in note for note in pack("x.zarr", "out").notes)
    assert [samples_of("out")[row]["data"].tolist() for row in "78"] == [X[7].tolist(), (0 * X[8]).tolist()]


def test_each_file_of_a_zarr_store_is_counted_once():
    printed = cli("pack", write_tree("src", zarr_files(3, x=X)), "-o", "out").output
    assert "5 found = 3 packed + 2 extras" in printed


def test_zarr_must_be_installed(monkeypatch):
    files = zarr_files(3, x=X)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(UsageError, match=r"aiinfra-data\[zarr\]"):
        packed(files)


@pytest.mark.parametrize(
    ("files", "changed"),
    [(SOURCES["npy"][0], "x_train.npy"), (SOURCES["npy"][0], "y_train.npy"), (zarr_files(3, x=X, y=Y), "x/c/1/0/0")],
)
def test_verify_finds_a_change_to_any_file_of_a_row(files, changed):
    packed(files)
    flip(f"src/{changed}", -8)
    assert changed in cli("verify", "out", "--source", "src", status=1).output
    Path("src", changed).unlink()
    cli("verify", "out", "--source", "src", status=1)


@pytest.mark.parametrize(
    "names",
    [
        ["a.npy", "b.npy", "c.npy"],
        ["train/cat/1.npy", "train/dog/1.npy", "test/cat/1.npy", "test/dog/1.npy"],
        ["train/0.npz", "test/0.npz"],
        ["train/a.npy", "train/b.npy", "test/a.npy", "test/b.npy"],
        ["train_0.npy", "train_1.npy", "train_2.npy"],
        ["image_0.mat", "image_1.mat"],
        ["cat/image.npy", "dog/image.npy"],
        ["cat/x.npy", "cat/y.npy", "dog/x.npy", "dog/y.npy"],
        [f"{n}.npy" for n in range(70)],
    ],
)
def test_one_array_a_file_stays_one_sample_a_file(names):
    samples = packed(dict.fromkeys(names, npy(X)))
    assert {key: sample["data"] for key, sample in samples.items()} == dict.fromkeys(names, npy(X))


def test_arrays_beside_other_data_are_not_the_samples():
    assert packed({"1.jpg": picture(), "1.npy": npy(X)})["1.jpg"]["npy"] == npy(X)
    pack(write_tree("rows", {"a.csv": b"a,b\n1,2\n", "vectors.npy": npy(X)}), "table")
    assert list(samples_of("table")) == ["a.csv/0"]


@pytest.mark.parametrize("content", [npy(X), npz(x=X, y=Y)], ids=["npy", "npz"])
def test_a_few_large_files_could_be_either(content, monkeypatch):
    monkeypatch.setattr(array_search, "LARGE_FILE", 100)
    with pytest.raises(AmbiguousSourceError) as raised:
        packed({f"{n}.{'npz' if content.startswith(b'PK') else 'npy'}": content for n in range(2)})
    counts = []
    for reading in raised.value.readings:
        cli("pack", "src", "-o", "out", "--overwrite", *reading.flags)
        counts.append(len(samples_of("out")))
    assert sorted(counts) == [2, 24]


def test_a_lone_file_may_be_one_sample():
    assert packed({"a.npy": npy(X)}, fields={"data": "{path}"})["a.npy"]["data"] == npy(X)


def test_another_layout_in_the_same_scan_reads_no_file_again(monkeypatch):
    read, results = [], []
    read_arrays, choose = arrays.read_arrays, arrays.files_of_rows

    def try_another_layout_first(source, scan):
        monkeypatch.setattr(arrays, "files_of_rows", choose)
        results.append(arrays.as_arrays(source, replace(scan, layout=Layout(fields={"a": "/x_train", "b": "/y*"}))))
        return choose(source, scan)

    monkeypatch.setattr(arrays, "read_arrays", lambda task: read.append(task[0].name) or read_arrays(task))
    monkeypatch.setattr(arrays, "files_of_rows", try_another_layout_first)
    packed(SOURCES["npy"][0])
    assert read == ["x_train.npy", "y_train.npy"]
    assert (len(results[0].origin.unused), len(results[0].extras)) == (0, 0)
    assert results[0].origin.pieces == [("x_train.npy", ("a", "b"), 12, "train")]
