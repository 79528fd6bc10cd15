"""Tables and HDF5 files. The oracles are `csv`, `json`, pyarrow and h5py, which read the source."""

import copy
import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
from hypothesis import event, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from aiinfra_data import info, verify
from tests.properties.harness import (
    assert_verify_fails,
    empty_folder,
    examples,
    formats,
    pack_and_unpack,
    read_samples,
    write_source,
)

NEW = "new"  # No generated text has these letters.
words = st.text("abé猫 ,\"'\n\t", max_size=5).map(lambda text: f"x{text}x")
CSV_COLUMNS = {
    "count": st.integers(-(10**15), 10**15) | st.just(0),
    "weight": st.floats(-1e6, 1e6, width=32),
    "text": words,
    "label": st.sampled_from(["cat", "dog", "é"]),
}
PARQUET_COLUMNS = CSV_COLUMNS | {
    "count": st.integers(-(2**63), 2**63 - 1) | st.just(0),
    "weight": st.floats(),
    "flag": st.booleans(),
    "text": st.text(max_size=3),
    "blob": st.binary(max_size=4),
}
JSONL_COLUMNS = {name: cells for name, cells in PARQUET_COLUMNS.items() if name != "blob"} | {
    "mixed": st.integers(-(2**70), 2**70) | st.floats(),
    "nested": st.lists(st.none() | st.integers() | st.dictionaries(words, words, max_size=1), max_size=2),
}
COLUMNS = {"csv": CSV_COLUMNS, "parquet": PARQUET_COLUMNS, "jsonl": JSONL_COLUMNS}
OTHER_CELLS = {"count": 12, "weight": 1.5, "text": NEW, "blob": b"other", "mixed": 12, "nested": [NEW], "label": NEW}


@st.composite
def tables(draw):
    """Draws files of one kind, each as a list of rows."""
    kind = draw(st.sampled_from(list(COLUMNS)))
    names = draw(st.lists(st.sampled_from(list(COLUMNS[kind])), min_size=1, unique=True))
    cells = {name: COLUMNS[kind][name] | st.none() for name in names}
    rows = st.lists(st.fixed_dictionaries({"number": st.integers(0, 9), **cells}), max_size=3)
    # Each file has one full row, since pack leaves out a column that is empty, and verify then fails in any case.
    full_row = st.fixed_dictionaries({"number": st.integers(0, 9), **{name: COLUMNS[kind][name] for name in names}})
    return {f"{stem}.{kind}": [*draw(rows), draw(full_row)] for stem in "ab"[: draw(st.integers(1, 2))]}


def write_tables(files):
    for name, rows in files.items():
        path = Path("src", name)
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        elif name.endswith(".jsonl"):
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]) if rows else ["number"])
                writer.writeheader()
                writer.writerows(rows)


def stock_rows(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    with path.open(newline="") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        types = {"number": int, "count": int, "weight": float}
        return [
            {name: types.get(name, str)(cell) if cell else None for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]


def comparable(row):
    """A missing cell equals None, and NaN equals itself. Python compares an integer and a float exactly."""
    cells = {name: "NaN" if isinstance(cell, float) and np.isnan(cell) else cell for name, cell in row.items()}
    return {name: cell for name, cell in cells.items() if cell is not None}


def unpacked_rows():
    return [json.loads(line) for path in Path("back/rows").rglob("*.jsonl") for line in path.read_text().splitlines()]


def changed_tables(files, draw):
    files = copy.deepcopy(files)
    name = draw(st.sampled_from(list(files)))
    rows = files[name]
    row = draw(st.sampled_from(rows))
    choices = ["add a row", "remove a row", "alter a cell", "add a file", "add a hidden file", "remove", "rename"]
    if row.get("label"):
        choices.append("rename a class")
    event(change := draw(st.sampled_from(choices)))
    if change == "add a row":
        rows.append(row)
    elif change == "remove a row":
        rows.remove(row)
    elif change == "alter a cell":
        column = draw(st.sampled_from(list(row)))
        if row[column] is None:
            row[column] = 0 if column == "count" else OTHER_CELLS.get(column, False)
        else:
            row[column] = None
    elif change == "rename a class":
        old = row["label"]
        for each in (each for rows in files.values() for each in rows if each["label"] == old):
            each["label"] = old + NEW  # The classes keep their order, and so their numbers.
    elif change in ("add a file", "add a hidden file"):
        files[("." if "hidden" in change else NEW) + name] = rows
    elif change == "rename":
        files[NEW + name] = files.pop(name)
    else:
        del files[name]
    return files


@examples
@given(tables(), formats, st.data())
def test_tables_come_back_and_any_change_is_found(files, format_name, data):
    with empty_folder():
        write_source(write_tables, files)
        if not pack_and_unpack(format_name):
            return
        expected = {
            f"{name}/{number}": comparable(row)
            for name in files
            for number, row in enumerate(stock_rows(Path("src", name)))
        }
        read, unpacked, classes = read_samples(), unpacked_rows(), info("out").classes
        for sample in read:
            if classes:
                sample["label"] = classes[sample["label"]] if sample["label"] >= 0 else None
        for row in unpacked:
            if classes:
                row["label"] = row.pop("__class_name__")
            if row.get("blob"):
                row["blob"] = Path("back", row["blob"]).read_bytes()
        for rows in (read, unpacked):
            assert len(rows) == len(expected)
            assert {row.pop("__key__"): comparable(row) for row in rows} == expected
        report = verify("out", source="src")
        assert (report.problems, report.values_only, report.can_delete_source) == ([], len(files), False)

        write_source(write_tables, changed_tables(files, data.draw))
        assert_verify_fails()


attribute_values = st.integers(-(2**63), 2**63 - 1) | words | st.floats(allow_nan=False, allow_infinity=False)


@st.composite
def hdf5_files(draw):
    rows = draw(st.integers(2, 4))
    shapes = st.sampled_from([(rows,), (rows, 2), (rows, 2, 3)])
    dtypes = st.sampled_from(["u1", "<i2", ">i4", "<i8", "<u8", "<f2", "<f4", ">f8", "?"])
    found = draw(st.dictionaries(st.sampled_from(["a", "b", "é c"]), arrays(dtypes, shapes), min_size=1))
    owners = st.sampled_from(["/", *(f"/{name}" for name in found)])
    attributes = draw(st.dictionaries(st.tuples(owners, words), attribute_values, max_size=3))
    return {"arrays": found, "attributes": attributes, "compression": draw(st.sampled_from([None, "gzip"]))}


def write_hdf5(model):
    with h5py.File("src/d.h5", "w") as file:
        for name, array in model["arrays"].items():
            file.create_dataset(name, data=array, compression=model["compression"])
        for (owner, name), value in model["attributes"].items():
            file[owner].attrs[name] = value


def changed_hdf5(model, draw):
    model = copy.deepcopy(model)
    found, attributes = model["arrays"], model["attributes"]
    name = draw(st.sampled_from(list(found)))
    choices = ["alter a cell", "add a row", "remove a row", "add an array", "add a scalar", "add an attribute"]
    if attributes:
        choices += ["alter an attribute", "remove an attribute"]
    event(change := draw(st.sampled_from(choices)))
    if change == "alter a cell":
        position = draw(st.integers(0, found[name].size - 1))
        found[name].flat[position] = found[name].flat[position] == 0
    elif change == "add a row":
        model["arrays"] = {name: np.concatenate([array, array[:1]]) for name, array in found.items()}
    elif change == "remove a row":
        model["arrays"] = {name: array[:-1] for name, array in found.items()}
    elif change == "add an array":
        found[NEW] = found[name]
    elif change == "add a scalar":
        found[NEW], model["compression"] = np.array(7), None
    elif change == "add an attribute":
        attributes[f"/{name}", NEW] = 0
    elif change == "alter an attribute":
        attributes[draw(st.sampled_from(list(attributes)))] = NEW
    else:
        del attributes[draw(st.sampled_from(list(attributes)))]
    return model


def assert_same_values(found, expected):
    if expected.ndim:
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    else:
        assert comparable({"cell": found}) == comparable({"cell": expected.item()})


@examples
@given(hdf5_files(), formats, st.data())
def test_hdf5_comes_back_and_any_change_is_found(model, format_name, data):
    with empty_folder():
        write_source(write_hdf5, model)
        if not pack_and_unpack(format_name):
            return
        with h5py.File("src/d.h5") as file:
            expected = {name: file[name][...] for name in file}
            attributes = {item.name: dict(item.attrs) for item in (file, *file.values()) if item.attrs}
        for rows in (read_samples(), unpacked_rows()):
            by_key = {row.pop("__key__"): row for row in rows}
            for name, array in expected.items():
                assert len(rows) == len(array)
                for number in range(len(array)):
                    cell = by_key[f"d.h5/{number}"][name]
                    assert_same_values(np.load(Path("back", cell)) if isinstance(cell, str) else cell, array[number])
        described = Path("back/d.h5.attributes.json")
        assert (json.loads(described.read_text()) if described.exists() else {}) == attributes
        report = verify("out", source="src")
        assert (report.problems, report.values_only, report.can_delete_source) == ([], 1, False)

        write_source(write_hdf5, changed_hdf5(model, data.draw))
        assert_verify_fails()
