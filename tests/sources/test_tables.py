import gzip
import json
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiinfra_data import AiinfraError, Layout, PackedDataset, SourceError, pack
from tests.sources.rows import parquet_bytes
from tests.support import class_names, cli, packed, split_sizes, write_tree

PICTURES = {f"img/{stem}.jpg": stem for stem in ("007", "7", "b c")}
CLEAN = "file,kind,code,score\nimg/007.jpg,cat,007,0.5\nimg/7.jpg,dog,12,\nimg/b c.jpg,cat,3,2\n"
EXPECTED = {"img/007.jpg": (0, "007", 0.5), "img/7.jpg": (1, "12", None), "img/b c.jpg": (0, "3", 2.0)}
ROWS = [
    {"file": key, "kind": ["cat", "dog"][label], "code": code, "score": score}
    for key, (label, code, score) in EXPECTED.items()
]


SAVED_AS = {
    "clean.csv": CLEAN,
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons.csv": CLEAN.replace(",", ";").replace("0.5", "0,5"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "title.csv": "Labels of May\n\n" + CLEAN,
    "padded-title.csv": "Labels of May,,,\n" + CLEAN,
    "blank-rows.csv": CLEAN.replace("\n", "\n,,,\n\n"),
    "dot-slash.csv": CLEAN.replace("img/", "./img/"),
    "backslashes.csv": CLEAN.replace("img/", "img\\"),
    "names.csv": CLEAN.replace("img/", ""),
    "stems.csv": CLEAN.replace("img/", "").replace(".jpg", ""),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "rows.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "rows.json": json.dumps(ROWS),
    "rows.parquet": parquet_bytes(ROWS),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_means_the_same_however_it_was_saved(name):
    samples = packed(PICTURES | {name: SAVED_AS[name]}, tables=name, label="kind")
    assert {key: (each["label"], each["code"], each["score"]) for key, each in samples.items()} == EXPECTED


@pytest.mark.parametrize("separator", [" ", ",", ", ", "\t"])
def test_a_list_with_no_header_gives_labels_that_are_not_renumbered(separator):
    text = "".join(f"{key}{separator}{label}\n" for key, label in zip(PICTURES, (5, 9, 5), strict=True))
    samples = packed(PICTURES | {"list.txt": text}, tables="list.txt")
    assert [samples[key]["label"] for key in PICTURES] == [5, 9, 5]


def test_a_caption_keeps_its_commas_and_several_rows_become_rows():
    samples = packed(PICTURES | {"c.txt": "7.jpg a dog, running\n7.jpg a dog\n007.jpg a cat\n"}, tables="c.txt")
    captions = [[row["column2"] for row in samples[key]["rows"]] for key in PICTURES]
    assert captions == [["a cat"], ["a dog, running", "a dog"], []]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,n\n7.jpg,1\ngone.jpg,2\n", "1 of the 2 rows of t.csv name no sample: 'gone.jpg'"),
        ("file,n\n7.jpg,1\n007.jpg,1,2\n", "line 3, has 3 cells"),
        ('file,n\n7.jpg,"1\n', "Mend the quotes"),
        ("file,n\n7.jpg,é\n".encode("cp1252"), "not UTF-8"),
        ("a,b\nx,y\n", "No column of t.csv names a sample"),
    ],
)
def test_a_bad_table_names_its_fault(text, cause):
    with pytest.raises(SourceError, match=cause):
        packed(PICTURES | {"t.csv": text}, tables="t.csv")


def test_a_name_that_fits_two_files_is_not_guessed():
    with pytest.raises(SourceError, match=r"could be a/1\.jpg, b/1\.jpg"):
        packed({"a/1.jpg": "a", "b/1.jpg": "b", "t.csv": "file,n\n1.jpg,3\n"}, tables="t.csv")


def test_metadata_joins_by_itself_and_other_tables_get_a_note():
    write_tree("src", PICTURES | {"img/metadata.csv": "file_name,label\n7.jpg,dog\n", "more.csv": CLEAN})
    assert "--table more.csv" in cli("pack", "src", "-o", "out").stderr
    assert class_names("out") == {"img/007.jpg": None, "img/7.jpg": "dog", "img/b c.jpg": None}


def test_an_edited_table_outside_the_source_is_seen():
    write_tree(".", {"t.txt": "7.jpg 3\n"})
    command = ["pack", write_tree("src", PICTURES), "-o", "out", "--table", "t.txt"]
    cli(*command)
    write_tree(".", {"t.txt": "7.jpg 7\n"})
    assert "--overwrite" in cli(*command, status=1).stderr


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_a_text_corpus_becomes_shards_of_rows(kind, format_name):
    def encoded(rows):
        if kind == "csv":
            return "text,n\n" + "".join(f'"{row["text"]}",{row["n"]}\n' for row in rows)
        return parquet_bytes(rows) if kind == "parquet" else "".join(json.dumps(row) + "\n" for row in rows)

    rows = [{"text": f"é, line\n{n}", "n": n} for n in range(30)]
    names = [f"train-0000{n}.{kind}" for n in range(5)] + [f"test-00000.{kind}"]
    samples = packed({name: encoded(rows[5 * n : 5 * n + 5]) for n, name in enumerate(names)}, format=format_name)
    assert split_sizes("out") == {"train": 25, "test": 5}
    assert samples[f"{names[1]}/2"] == {"__key__": f"{names[1]}/2", **rows[7]}
    cli("verify", "out", "--source", "src")


def test_any_text_is_joined_or_refused_without_a_crash():
    # Replacing old datasets would take most of the time, and has no bearing on tables.
    outputs = (f"out{number}" for number in count())
    write_tree("src", PICTURES)
    pieces = [*',;\t"\n\r\0 é{}[]:', "7.jpg", "007", "1.5", "file_name", "label", "sep="]

    def keys_packed(source, **layout):
        output = next(outputs)
        report = pack(source, output, layout=Layout(**layout), workers=1)
        keys = [sample["__key__"] for sample in PackedDataset(output)]
        assert report.samples == len(set(keys)) == len(keys)
        return set(keys)

    @settings(max_examples=150)
    @given(st.lists(st.sampled_from(pieces), max_size=25))
    def check(parts):
        for name in ("t.csv", "t.txt", "t.jsonl"):
            Path("src", name).unlink(missing_ok=True)
            write_tree("src", {name: "".join(parts)})
            with suppress(AiinfraError):
                assert keys_packed("src", tables=name) == PICTURES.keys()
            with suppress(AiinfraError):
                keys_packed(f"src/{name}")

    check()


def test_a_comma_is_a_decimal_point_only_in_a_column_of_numbers():
    samples = packed({"t.csv": "weight;tags\n7,5;1,2\n8;1,2,3\n"})
    assert [(row["weight"], row["tags"]) for _, row in sorted(samples.items())] == [(7.5, "1,2"), (8.0, "1,2,3")]
    write_tree(".", {"thousands.csv": "weight;count\n7,5;3\n8;1.200\n"})
    assert "line 3, the point in 1.200" in cli("pack", "thousands.csv", status=1).stderr


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("text,weight\na,7.5\nb,n/a\nc,3\n", "weight looks like numbers, but holds 'n/a'"),
        ("text\tweight\tcount\na\t7,5\t1.200\n", "may mark thousands"),
        ("text|weight|count\na|7,5|1.200\n", "may mark thousands"),
        ("text,label\na,10\nb,2\nc,?\n", "labels look like numbers, but one is '?'"),
        ("text,label\na,pug\nb,Pug\n", "'Pug' and 'pug' are two classes"),
    ],
)
def test_values_that_were_probably_meant_otherwise_get_a_note(table, words):
    assert words in cli("pack", write_tree("src", {"t.csv": table})).stderr
