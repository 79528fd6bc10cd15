"""Checks that joins, labels and patterns change and lose nothing, and that odd input is refused with a message."""

import errno
import json
import posixpath
import random
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiinfra_data import AiinfraError, Layout, SourceError, StoreError, pack
from aiinfra_data.base.strings import Strings
from aiinfra_data.sources.files.places import Folder
from aiinfra_data.sources.layout import new_fields, wildcards
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from tests.support import cli, packed, samples_of, write_tree

PICTURES = {"1.jpg": "one", "2.jpg": "two"}


def jsonl(**columns):
    rows = zip(PICTURES, *columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(["file_name", *columns], row, strict=True))) + "\n" for row in rows)


def column(samples, name):
    return [sample[name] for _, sample in sorted(samples.items())]


def found_by_looking_at_every_key(keys, splits, path, folder, split):
    for whole in (posixpath.join(folder, path), path):
        if whole in keys:
            return [whole]
    parent, name = posixpath.split(path)
    stems = {key: posixpath.basename(key).rpartition(".")[0] for key in keys}
    found = (
        [key for key in keys if posixpath.basename(key) == name]
        or [key for key in keys if stems[key] == name]
        or [key for key in keys if stems[key] == name.rpartition(".")[0]]
    )
    if parent:
        folders = {key: "/" + posixpath.dirname(key) for key in keys}
        below = [key for key in found if folders[key].endswith(f"/{parent}") or f"/{parent}".endswith(folders[key])]
        is_known = posixpath.basename(parent) in map(posixpath.basename, folders.values())
        found = below or ([] if is_known else found)
    found = [key for key in found if key.startswith(folder + "/")] or found
    return [key for key in found if split and splits[key].startswith(split)] or found


@pytest.mark.parametrize("count", [10, 300])
def test_a_row_finds_what_a_look_at_every_key_finds(count):
    generator = random.Random(count)

    def path(folders, names):
        return "/".join([*generator.choices(folders, k=generator.randrange(5)), generator.choice(names)])

    keys = sorted({path(["a", "b", "ab", "c"], ["1.jpg", "1.png", "2.jpg"]) for _ in range(count)})
    names = ["train2017", "val", "test"]
    numbers = np.array([generator.randrange(3) for _ in keys])
    splits = {key: names[number] for key, number in zip(keys, numbers, strict=True)}
    matcher = NameMatcher(Strings.of(map(str.encode, keys)), names, numbers)
    for _ in range(400):
        cell = path(["a", "b", "ab", "x"], ["1.jpg", "1", "2.png", "3.jpg"])
        folder, split = generator.choice(["", "a", "b/a", "x"]), generator.choice([None, "train", "val", "dev"])
        found = [keys[number] for number in matcher.find(cell, folder, split).samples]
        assert found == found_by_looking_at_every_key(keys, splits, cell, folder, split)


def test_the_search_for_hard_names_captures_what_a_regular_expression_does(monkeypatch):
    monkeypatch.setattr(wildcards, "_MOST_TRIES", 0)
    generator = random.Random(0)
    tokens = {
        "{a}": "(?P<a>[^/]+?)",
        "{b}": "(?P<b>[^/]+?)",
        "{path}": "(?P<path>.+?)",
        "*x": "[^/]*x",
        "**/": "(?:.*/)?",
    }
    matches = 0
    for _ in range(300):
        chosen = generator.sample([*tokens, "_", "/"], 5)
        expression = "".join(tokens.get(token, token) for token in chosen)
        if "{a}" in chosen and generator.random() < 0.5:
            chosen, expression = [*chosen, "{a}"], expression + "(?P=a)"
        pattern = wildcards.Pattern("".join(chosen), anywhere=True)
        for _ in range(10):
            name = "".join(generator.choices("xx_/", k=generator.randrange(12)))
            match = re.fullmatch(f"(?P<_above>.*/)?{expression}", name)
            assert pattern.match(name) == (match and match.groupdict())
            matches += bool(match)
    assert matches > 100


def test_a_pattern_with_countless_ways_to_fail_ends():
    pattern = "_".join(f"{{c{number}}}" for number in range(12)) + ".wav"
    samples = packed(["_".join("abcdefghijkl") + ".wav", "x_" * 60 + ".txt"], fields={"audio": pattern})
    assert column(samples, "c11") == ["l"]


@pytest.mark.parametrize("labels", [[2**63, 1], [-(2**63) - 1, 0], [10**30, None], [True, 1]])
def test_labels_that_ids_cannot_hold_come_back_as_they_were(labels):
    assert repr(column(packed(PICTURES | {"metadata.jsonl": jsonl(label=labels)}), "label")) == repr(labels)


def test_a_huge_float_that_is_asked_for_as_the_label_stays_a_float():
    samples = packed(PICTURES | {"metadata.jsonl": jsonl(mass=[1e30, 2.0])}, label="mass")
    assert column(samples, "label") == [1e30, 2.0]


def test_no_label_is_not_the_label_0_and_truth_values_get_a_note():
    write_tree("src", PICTURES | {"metadata.jsonl": jsonl(label=[None, False])})
    assert "became the labels 0 (false) and 1 (true)" in cli("pack", "src", "-o", "out", "--workers", 1).stderr
    assert column(samples_of("out"), "label") == [-1, 0]


def test_no_column_takes_the_place_of_another_field():
    names = ["image", "image_column", "__key__", "label", "original_label", "kind", ""]
    table = jsonl(**{name: [f"{name} 1", f"{name} 2"] for name in names})
    assert packed(PICTURES | {"metadata.jsonl": table}, label="kind")["2.jpg"] == {
        "__key__": "2.jpg",
        "image": b"two",
        "image_column_2": "image 2",
        "image_column": "image_column 2",
        "key_column": "__key__ 2",
        "original_label_2": "label 2",
        "original_label": "original_label 2",
        "_column": " 2",
        "label": 1,
    }


def test_no_sidecar_takes_the_place_of_another_field():
    sample = packed(["1.jpg", "1.image", "1.image_file", "1.__key__"])["1.jpg"]
    assert sample.pop("__key__") == "1.jpg"
    assert sorted(sample.values()) == [b"1.__key__", b"1.image", b"1.image_file", b"1.jpg"]


def test_labels_from_folders_leave_those_of_a_table():
    files = {"cat/1.jpg": "1", "dog/2.jpg": "2", "metadata.jsonl": jsonl(label=[7, 9])}
    samples = packed(files, label="folder")
    assert (column(samples, "label"), column(samples, "original_label")) == ([0, 1], [7, 9])


def test_a_capture_that_differs_from_a_column_is_kept():
    samples = packed(PICTURES | {"metadata.jsonl": jsonl(take=[1, 5])}, fields={"image": "{take}.jpg"})
    assert (column(samples, "take"), column(samples, "take_captured")) == ([1, 5], [1, 2])


@pytest.mark.parametrize("tables", [["a.jsonl", "b.csv"], ["b.csv", "a.jsonl"]])
def test_a_column_called_rows_is_not_mixed_with_several_rows(tables):
    files = {"a.jsonl": jsonl(rows=[3, 4]), "b.csv": "file_name,box\n1.jpg,a\n1.jpg,b\n"}
    with pytest.raises(SourceError, match="a column called rows"):
        packed(PICTURES | files, tables=tables)


def test_a_column_called_rows_may_hold_anything():
    assert column(packed(PICTURES | {"metadata.jsonl": jsonl(rows=[[1], "ab"])}), "rows") == [[1], "ab"]


def test_two_tables_must_agree_on_arrays_too():
    for name, last in (("a", 4), ("b", 4), ("c", 5)):
        table = pa.table({"file_name": list(PICTURES), "box": [[1, 2], [3, last]], name: [0, 0]})
        pq.write_table(table, f"{name}.parquet")
    assert packed(PICTURES, tables=["a.parquet", "b.parquet"])["2.jpg"]["box"].tolist() == [3, 4]
    with pytest.raises(SourceError, match=r"2\.jpg different values of box"):
        packed(PICTURES, tables=["a.parquet", "c.parquet"])


def test_a_blank_line_among_the_classes_takes_no_id_and_is_noted_unless_it_is_at_the_end(caplog):
    write_tree(".", {"gap.txt": "dog\n\ncat\n", "end.txt": "dog\ncat\n\n \n"})
    assert column(packed(["cat/1.jpg", "dog/1.jpg"], classes="end.txt"), "label") == [1, 0]
    assert "blank" not in caplog.text
    assert column(packed(["cat/1.jpg", "dog/1.jpg"], classes="gap.txt"), "label") == [1, 0]
    assert "Line 2 of gap.txt is blank" in caplog.text


def test_labels_from_folders_do_not_replace_a_column_of_rows():
    samples = packed({"cat/a.jsonl": '{"label": 7}', "dog/a.jsonl": '{"label": 8}'}, label="folder")
    assert (column(samples, "label"), column(samples, "original_label")) == ([0, 1], [7, 8])


@pytest.mark.parametrize(
    "others",
    [
        {f"{number}.ending{number}": "x" for number in range(9)},
        {"metadata.jsonl": "".join(json.dumps({"file_name": f"{n}.jpg", f"key{n}": 1}) + "\n" for n in range(9))},
    ],
)
def test_ever_new_fields_are_refused_past_the_limit(others, monkeypatch):
    monkeypatch.setattr(new_fields, "_FREE_PLACES", 20)
    monkeypatch.setattr(new_fields, "_PLACES_FOR_EACH_VALUE", 1)
    with pytest.raises(SourceError, match="nearly all of them empty"):
        packed({f"{number}.jpg": "x" for number in range(9)} | others)


def coco(**changes):
    content = {
        "images": [{"id": 1, "file_name": "1.jpg"}, {"id": 2, "file_name": "2.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 5}],
        "categories": [{"id": 5, "name": "cat"}],
    }
    return PICTURES | {"coco.json": json.dumps(content | changes)}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (coco(images=[{"id": 1, "file_name": name} for name in PICTURES]), "two images have the id 1"),
        (coco(categories=[{"id": 5, "name": name} for name in "ab"]), "two categories have the id 5"),
        (coco(annotations=[{"image_id": [1]}]), r"image id \[1\], but no such image"),
        (PICTURES | {"coco.json": b'{"images": [], "info": "caf\xe9"}'}, r"coco\.json"),
        (PICTURES | {"coco.json": '{"images": [' + "9" * 5000 + "]}"}, r"coco\.json"),
    ],
)
def test_doubtful_coco_is_refused(files, cause):
    with pytest.raises(SourceError, match=cause):
        packed(files)


@pytest.mark.parametrize("annotations", [[{"id": 1}], ["text"], None])
def test_malformed_coco_gets_a_note_and_no_offer_that_would_fail(annotations):
    notes = cli("pack", write_tree("src", coco(annotations=annotations)), "--dry-run", "--workers", 1).stderr
    assert "Its annotations were not joined" in notes
    assert "--table" not in notes


def test_an_annotation_keeps_its_own_category():
    own = {"image_id": 1, "category_id": 5, "category": "pet"}
    assert packed(coco(annotations=[own]))["1.jpg"]["rows"] == [own | {"category_name": "cat"}]


ODD = st.sampled_from([1, 5, "1.jpg", None, True, 1.5, [1], {"id": 1}, "\ud800", 10**30])
ENTRIES = st.lists(
    st.fixed_dictionaries({"id": ODD, "image_id": ODD}, optional={"file_name": ODD, "name": ODD, "category_id": ODD})
    | ODD,
    max_size=2,
)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(["images", "annotations", "categories"]), ENTRIES | ODD), st.booleans())
def test_any_json_is_joined_or_refused_without_a_crash(changes, asked):
    layout = Layout(tables=["coco.json"] if asked else [])
    with suppress(AiinfraError):
        assert pack(write_tree("src", coco(**changes)), "out", layout=layout, workers=1, dry_run=True).samples == 2


def test_trouble_of_the_machine_does_not_hide_a_coco_file(monkeypatch):
    def stream(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(Folder, "stream", stream)
    with pytest.raises(StoreError, match="ulimit"):
        pack(write_tree("src", coco()), "out", workers=1, on_error="skip")
