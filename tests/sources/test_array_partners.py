"""What lies beside a file of arrays: other columns, tables, previews and bad files."""

import numpy as np
import pytest

from aiinfra_data import pack
from tests.sources.test_arrays import X, Y, assert_rows, hdf5, npy, npz, table
from tests.support import class_names, cli, flip, packed, picture, samples_of, suggested_commands, write_tree, zip_bytes


def offered_counts(files):
    counts = set()
    for command in suggested_commands(cli("pack", write_tree("src", files), "-o", "out", "--overwrite", status=2)):
        cli(*command)
        counts.add(len(samples_of("out")))
    return counts


def test_files_with_any_names_are_columns_if_one_is_a_vector():
    samples = packed(
        {f"{split}_{name}.npy": npy(each) for split in ("train", "test") for name, each in (("emb", X), ("ids", Y))}
    )
    assert len(samples) == 24
    assert (samples["test_emb.npy/5"]["emb"].tolist(), samples["test_emb.npy/5"]["ids"]) == (X[5].tolist(), Y[5])


@pytest.mark.parametrize(
    "files",
    [
        {name: npy(np.ones((80, 50 + len(name)))) for name in ("bark.npy", "mew.npy", "tweet.npy")},
        {"colour.npy": npy(np.ones((8, 8, 3))), "grey.npy": npy(np.ones((8, 8)))},
        {"1.npy": npy(X), "2.npy": npy(Y)},
    ],
)
def test_equal_first_axes_alone_make_no_columns(files):
    assert {key: sample["data"] for key, sample in packed(files).items()} == files


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        ({"a.zip": zip_bytes({"x_train.npy": npy(X)}), "b.zip": zip_bytes({"y_train.npy": npy(Y)})}, {2, 12}),
        ({"words.npy": npy(np.ones((2000, 2), "u1")), "sounds.npy": npy(np.ones((2000, 3), "u1"))}, {2, 2000}),
        ({"x.npy": npy(X), "y.npy": npy(Y), "preview.png": picture()}, {1, 12}),
        ({"a.h5": hdf5(x=X, y=Y), "preview.png": picture()}, {1, 12}),
    ],
)
def test_both_readings_are_offered(files, counts):
    assert offered_counts(files) == counts


def test_arrays_that_describe_a_few_pictures_leave_them_the_samples():
    pictures = {f"{n}.jpg": picture() for n in range(12)}
    assert packed(pictures | {"features.npy": npy(X), "labels.npy": npy(Y)}).keys() == pictures.keys()


def test_letter_case_may_differ_between_splits():
    assert_rows(
        packed({"a.npz": npz(x_train=X, y_train=Y, X_test=X[:2], Y_test=Y[:2])}, "one"), "a.npz/test/", "x", X[:2]
    )


def test_letter_case_may_differ_between_files():
    files = {"X_train.npy": npy(X), "y_train.npy": npy(Y), "x_test.npy": npy(X[:2]), "Y_test.npy": npy(Y[:2])}
    assert_rows(packed(files), "x_test.npy/", "X", X[:2])


def test_a_table_names_the_classes_and_verify_watches_it():
    names = np.array(["cat", "dog", "eel"])[Y]
    packed({"x_train.npy": npy(X), "x_test.npy": npy(X[:2]), "y_train.csv": table("label", names)})
    assert [class_names("out")[key] for key in ("x_train.npy/1", "x_train.npy/5", "x_test.npy/1")] == [
        "dog",
        "eel",
        None,
    ]
    cli("verify", "out", "--source", "src")
    flip("src/y_train.csv", -2)
    assert "y_train.csv" in cli("verify", "out", "--source", "src", status=1).output


def test_another_table_is_joined_on_request():
    source = write_tree("src", {"vectors.npy": npy(X), "meta.csv": table("age,height", (f"{n},2" for n in Y))})
    assert any("--table meta.csv" in note for note in pack(source, "rows").notes)
    assert "meta.csv/0" in samples_of("rows")
    cli("pack", source, "-o", "out", "--table", "meta.csv")
    sample = samples_of("out")["vectors.npy/5"]
    assert (sample["vectors"].tolist(), sample["age"]) == (X[5].tolist(), Y[5])
    cli("verify", "out", "--source", "src")


def test_a_plain_list_of_labels_is_joined_on_request():
    source = write_tree("src", {"x.npy": npy(X), "labels.txt": table(Y[0], Y[1:])})
    assert any("--table labels.txt" in note for note in pack(source, "bare").notes)
    cli("pack", source, "-o", "out", "--table", "labels.txt")
    assert_rows(samples_of("out"), "x.npy/", "x")


def test_shuffled_ids_are_joined_only_on_request():
    rows = (f"{11 - row},{label}" for row, label in enumerate(Y))
    source = write_tree("src", {"x.npy": npy(X), "labels.csv": table("id,label", rows)})
    assert "--table labels.csv" in cli("pack", source, "-o", "out", status=2).stderr
    cli("pack", source, "-o", "out", "--table", "labels.csv")
    assert_rows(samples_of("out"), "x.npy/", "x")


def test_a_list_of_classes_is_not_joined():
    result = pack(write_tree("src", {"a.h5": hdf5(x=X), "labels.csv": table("id,name", ["0,cat", "1,dog"])}), "out")
    assert any("nothing from labels.csv" in note for note in result.notes)
    assert samples_of("out")["a.h5/0"].keys() == {"__key__", "x"}


@pytest.mark.parametrize(
    ("good", "bad", "partner", "flags"),
    [
        (("x_train.npy", "y_train.npy"), "x_test.npy", "y_test.npy", ()),
        (("x_0.npy", "y_0.npy"), "x_1.npy", "y_1.npy", ()),
        (("x_0.npy", "y_0.npy"), "y_1.npy", "x_1.npy", ()),
        (("x_train.h5", "y_train.h5"), "x_test.h5", "y_test.h5", ()),
        (("x_train.npy", "y_train.csv"), "x_test.npy", "y_test.csv", ()),
        (("p/0.npy", "q/0.npy"), "p/1.npy", "q/1.npy", ("--field", "x=/p/*", "--field", "y=/q/*")),
    ],
)
def test_a_skipped_file_takes_its_partner_with_it(good, bad, partner, flags):
    def content(name):
        field, array = ("x", X) if name[0] in "xp" else ("y", Y)
        return npy(array) if name.endswith("npy") else hdf5(**{field: array}) if name.endswith("h5") else table("y", Y)

    files = {name: content(name) for name in (*good, partner)} | {bad: content(bad)[:-9]}
    printed = cli("pack", write_tree("src", files), "-o", "out", "--on-error", "skip", *flags, status=None).output
    assert "2 packed + 0 extras + 2 skipped" in printed
    assert len(samples_of("out")) == len(X)
    assert_rows(samples_of("out"), f"{good[0]}/", "x")
    assert partner in cli("verify", "out", "--source", "src", status=1).output


def test_a_bad_stray_takes_nothing_with_it():
    source = write_tree("src", {"x.npy": npy(X), "y.npy": npy(Y), "mean.npy": npy(X[0])[:-1]})
    cli("pack", source, "-o", "out", "--on-error", "skip", status=None)
    assert_rows(samples_of("out"), "x.npy/", "x")


def test_a_bad_x_leaves_no_dataset_of_labels():
    source = write_tree("src", {"x.npy": npy(X)[:-1], "y.npy": npy(Y)})
    assert "x.npy" in cli("pack", source, "-o", "out", "--on-error", "skip", status=1).stderr
