"""Tests how a layout is given: by name, as a file, in braces, and with flags."""

import pytest

from aiinfra_data import Layout, Table, UsageError, layouts, load_layout, pack
from aiinfra_data.sources.description.flags import flags_of, layout_of_flags
from tests.datasets.registry import MINIATURES, check
from tests.support import class_names, cli, cli_json, samples_of, split_sizes, write_tree

PACK = ["pack", "src", "-o", "out", "--workers", "1"]
FILES = ["trainA/1.jpg", "trainB/1.jpg", "testA/2.jpg"]


def test_a_printed_layout_packs_as_its_name_does():
    write_tree("src", FILES)
    assert "cyclegan " in cli("layouts").stdout
    write_tree(".", {"mine.toml": "\ufeff" + cli("layouts", "cyclegan").stdout.replace("\n", "\r\n")})
    cli(*PACK, "--layout", "mine.toml")
    assert split_sizes("out") == {"train": 2, "test": 1}
    assert pack("src", "out", layout="cyclegan", workers=1).status == "up to date"
    assert [each["name"] for each in cli_json("layouts")["layouts"]] == [each.name for each in layouts()]


def test_flags_add_to_a_layout_and_win_over_it():
    write_tree("src", [*FILES, "trainA/bad.jpg"])
    cli(*PACK, "--exclude", "bad.jpg", "--other-split", "x", "--layout", "cyclegan", "--layout", '{other_split = "y"}')
    assert samples_of("out").keys() == set(FILES)
    assert layout_of_flags(["--label", "a", "--layout", '{label = "b"}']).label == "a"


def test_paths_start_at_the_source_at_the_file_or_beside_the_source():
    write_tree("data/src", ["1.jpg", "2.jpg"])
    write_tree("data/src", {"a.csv": "file,a\n1.jpg,in\n", "names.txt": "dog\ncat\n"})
    write_tree(".", {"a.csv": "file,a\n1.jpg,shadow\n", "data/c.csv": "file,label\n1.jpg,cat\n2.jpg,dog\n"})
    layout = 'classes = "names.txt"\ntables = ["a.csv", "./b.csv", "{source}/../c.csv"]'
    write_tree("conf", {"b.csv": "file,b\n1.jpg,near\n", "l.toml": layout})
    pack("data/src", "out", layout="conf/l.toml", workers=1)
    assert [samples_of("out")["1.jpg"][name] for name in ("a", "b", "label")] == ["in", "near", 1]
    cli("verify", "out", "--source", "data/src")


def test_classes_may_be_listed():
    pack(write_tree("src", ["a/1.jpg", "b/1.jpg"]), "out", layout=Layout(classes=["b", "x", "a"]), workers=1)
    assert (samples_of("out")["a/1.jpg"]["label"], class_names("out")["b/1.jpg"]) == (2, "b")
    cli("verify", "out", "--source", "src")


def test_a_layout_survives_the_trip_through_flags():
    layout = Layout(
        fields={"a=b": "x/{id}", "c": ["{id}.1", "{id}.2"]},
        tables=[Table("t\x7f'\".csv", header=False, keep=[], cut={"a b": "{c} *"}, delimiter="\t"), "plain.csv"],
        classes=["é", "\n"],
        split_names={"0": "train"},
        splits="part",
    )
    assert layout_of_flags(flags_of(layout)).to_json() == layout.to_json()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lable = 'x'", "Did you mean label"),
        ("label = 3", "label is 3"),
        ("label = ", "not valid TOML"),
        ("fields = 'x'", "a pattern for each field"),
        ("[fields]\nimage = 1", "the field image"),
        ("[[tables]]\nkey = 'a'", "no path"),
        ("[[tables]]\npath = 'a'\nheaders = true", "Did you mean header"),
        ("[[tables]]\npath = 'a'\nheader = 'no'", "true or false"),
        ("[[tables]]\npath = 'a'\ndelimiter = '\\t'", "double quotes"),
        ("[[tables]]\npath = 'a'\nencoding = 'rot13'", "no encoding"),
        ("[[rows]]\npath = 'a'\nkey = 'b'", "join nothing"),
        ("tables = 3", "a list of tables"),
        ("splits = 1.5", "folder level"),
        ("split_names = {0 = 1}", "a text for each"),
        ("classes = ['a', 'a']", "each class once"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, words):
    write_tree(".", {"l.toml": text})
    with pytest.raises(UsageError, match=words):
        load_layout("l.toml")


def test_an_unknown_name_gets_the_nearest():
    assert "Did you mean cyclegan?" in cli(*PACK, "--layout", "cyclgan", status=2).stderr


def test_a_shipped_layout_finds_a_table_beside_the_source():
    MINIATURES["imagenet_kaggle"].build("download")
    cli("pack", "download/ILSVRC/", "-o", "out", "--workers", "1", "--layout", "imagenet-kaggle")
    check("imagenet_kaggle", "out")


def test_a_shipped_layout_that_finds_splits_stops_a_guess_with_none():
    MINIATURES["omniglot"].build("src")
    assert cli_json(*PACK, status=2)["offers"][0]["flags"] == ["--layout", "omniglot"]


def test_rows_take_labels_from_folders_where_a_column_has_none():
    write_tree("src", {"cat/a.jsonl": '{"x": 1}\n{"x": 2, "kind": "fox"}\n', "dog/a.jsonl": '{"x": 3}\n'})
    cli(*PACK, "--label", "folder+kind")
    assert class_names("out") == {"cat/a.jsonl/0": "cat", "cat/a.jsonl/1": "fox", "dog/a.jsonl/0": "dog"}
