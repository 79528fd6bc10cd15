import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from aiinfra_data import SourceError, pack
from tests.support import AIINFRA, cli, dataset_bytes, picture, run, samples_of, split_sizes, suggested_commands

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)


def write_hdf5(arrays, name="a.h5", **options):
    with h5py.File(name, "w") as file:
        for path, array in arrays.items():
            file.create_dataset(path, data=array, **options)
    return name


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}, dict(hdf5plugin.LZ4())])
def test_rows_of_arrays(options, format_name):
    write_hdf5({"images": PIXELS, "y": np.arange(20) * 2}, **options)
    Path("a.h5").chmod(0o444)
    pack("a.h5", "out", format=format_name)
    samples = samples_of("out")
    assert all(np.array_equal(samples[f"a.h5/{n}"]["images"], PIXELS[n]) for n in range(20))
    assert (samples["a.h5/7"]["label"], samples["a.h5/7"]["images"].dtype) == (14, np.uint8)
    cli("verify", "out", "--source", "a.h5")


@pytest.mark.parametrize(
    "names", [("train/x", "train/y", "test/x", "test/y"), ("x_train", "y_train", "x_test", "y_test")]
)
def test_splits_from_names(names):
    pack(write_hdf5(dict(zip(names, (PIXELS[:15], range(15), PIXELS[15:], range(5)), strict=True))), "out")
    assert split_sizes("out") == {"train": 15, "test": 5}
    assert np.array_equal(samples_of("out")["a.h5/test/1"]["x"], PIXELS[16])


@pytest.mark.workers
def test_many_files_are_joined_to_the_same_bytes_by_any_workers():
    Path("src").mkdir()
    for number in range(4):
        write_hdf5({"x": PIXELS[5 * number : 5 * number + 5]}, f"src/{number}.h5", compression="gzip")
    with h5py.File("src/0.h5"):
        for workers in (1, 4):
            pack("src", f"by{workers}", workers=workers)
    assert dataset_bytes("by1") == dataset_bytes("by4")
    assert np.array_equal(samples_of("by4")["2.h5/1"]["x"], PIXELS[11])


def test_sibling_groups_are_samples():
    pack(write_hdf5({f"data/demo_{n}/{name}": np.ones((n + 1, 2)) for n in range(3) for name in ("obs", "act")}), "out")
    assert {key: sample["obs"].shape for key, sample in samples_of("out").items()} == {
        f"a.h5/data/demo_{n}": (n + 1, 2) for n in range(3)
    }


@pytest.mark.workers
def test_strings_encoded_pictures_and_compound_types():
    pictures = [picture((n + 1, 4)) for n in range(2)]
    with h5py.File("a.h5", "w") as file:
        encoded = file.create_dataset("jpeg", (2,), h5py.vlen_dtype(np.uint8))
        encoded[0], encoded[1] = (np.frombuffer(each, np.uint8) for each in pictures)
        file["name"], file["code"] = ["é", ""], np.array([b"ab", b"c"])
        file["box"] = np.array([(1, 0.5), (2, 1.5)], [("x", "i4"), ("w", "f4")])
    pack("a.h5", "out")
    expected = {"__key__": "a.h5/0", "jpeg": pictures[0], "name": "é", "code": "ab", "box.x": 1, "box.w": 0.5}
    assert samples_of("out")["a.h5/0"] == expected


@pytest.mark.workers
def test_arrays_that_do_not_line_up_are_ambiguous():
    write_hdf5({"a": PIXELS, "b": PIXELS[:7]})
    commands = suggested_commands(cli("pack", "a.h5", "-o", "out", "--overwrite", status=2))
    assert [cli(*command) and len(samples_of("out")) for command in commands] == [20, 7, 2]


def test_the_offered_readings_work_whatever_the_arrays_are_called():
    write_hdf5({"it's a=b": PIXELS, "{x}": PIXELS[:7]})
    commands = suggested_commands(cli("pack", "a.h5", "-o", "out", "--overwrite", "--workers", 1, status=2))
    assert [cli(*command) and len(samples_of("out")) for command in commands] == [20, 2]


@pytest.mark.workers
def test_a_cut_file():
    write_hdf5({"x": PIXELS})
    Path("a.h5").write_bytes(Path("a.h5").read_bytes()[:3000])
    message = run([*AIINFRA, "pack", "a.h5"], status=1).stderr
    assert "a.h5 is damaged" in message
    assert len(message.splitlines()) == 2


def test_a_missing_filter():
    write_hdf5({"x": PIXELS}, **hdf5plugin.LZ4())
    script = "import sys; sys.modules['hdf5plugin'] = None; from aiinfra_data.cli import main; main()"
    assert "pip install hdf5plugin" in run([sys.executable, "-c", script, "pack", "a.h5"], status=1).stderr


def test_a_file_that_is_being_written():
    script = f"import h5py; file = h5py.File({write_hdf5({'x': PIXELS})!r}, 'a'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(SourceError, match="is locked"):
            pack("a.h5", "out")
        writer.communicate(b"\n")
