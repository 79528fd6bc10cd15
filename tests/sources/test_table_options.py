"""Tables that a layout describes, whose rows are the samples."""

import json
import re
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiinfra_data import Layout, SourceError, Table, UsageError, pack, verify
from aiinfra_data.sources.tables.cutting import CellPattern
from tests.sources.rows import parquet_bytes, rows_of, scanned
from tests.support import class_names, cli, packed, split_sizes, write_tree

READ_AS = [
    ("a,b\né,x\n".encode("cp1252"), {"encoding": "cp1252"}, [{"a": "é", "b": "x"}]),
    ("\ufeffa,b\né,x\n", {"encoding": "UTF8"}, [{"a": "é", "b": "x"}]),
    ("by,me,today\na,b\n1,2\n", {"skip": 1}, [{"a": 1, "b": 2}]),
    ('# c\na,b\n#1,2\n3,"x\n# y"\n', {"comment": "#"}, [{"a": 3, "b": "x\n# y"}]),
    ("a:b,c\n1:2,3\n", {"delimiter": ":"}, [{"a": 1, "b,c": "2,3"}]),
    ('a,b\n"x,y"\n', {"quoting": False}, [{"a": '"x', "b": 'y"'}]),
    ('a\tb\n1\t"x\n2\ty"\n', {"quoting": True}, [{"a": 1, "b": "x\n2\ty"}]),
    ("name,2019\nx,5\n", {"header": True}, [{"name": "x", "2019": 5}]),
    ("x,\na,b\n", {"header": False}, [{"column1": "x", "column2": None}, {"column1": "a", "column2": "b"}]),
    ("a,b\n", {"columns": ["x", "y"]}, [{"x": "a", "y": "b"}]),
    ("a,b\nc,d\n", {"columns": ["x", "y"], "header": True}, [{"x": "c", "y": "d"}]),
    ('One, "two"\nthree, four\n', {"columns": ["text"]}, [{"text": 'One, "two"'}, {"text": "three, four"}]),
    (" n1 \t a fish,  big\n", {"delimiter": " ", "columns": ["id", "name"]}, [{"id": "n1", "name": "a fish,  big"}]),
    ('"a b" "c ""d"""\n', {"delimiter": " ", "quoting": True, "columns": ["x", "y"]}, [{"x": "a b", "y": 'c "d"'}]),
    ("id text\n1 two words\n", {"delimiter": " ", "header": True}, [{"id": 1, "text": "two words"}]),
    ("1\n5_o Arch\nx -1  1\n", {"skip": 1, "delimiter": " ", "header": True}, [{"column1": "x", "5_o": -1, "Arch": 1}]),
    ("Zip;n\n1,5;2,5\n", {"text": ["zip"]}, [{"Zip": "1,5", "n": 2.5}]),
    ("A,b,c\n1,2,3\n", {"keep": ["c", "a"]}, [{"A": 1, "c": 3}]),
    (
        "F,t\na/b.jpg#2 ,x\n,y\n",
        {"cut": {"f": "{f}#{n}"}},
        [{"t": "x", "f": "a/b.jpg", "n": 2}, {"t": "y", "f": None, "n": None}],
    ),
    ('{"id": "a-7"}\n{"id": "b-8"}\n', {"cut": {"id": "*-{n}"}}, [{"id": "a-7", "n": 7}, {"id": "b-8", "n": 8}]),
    (parquet_bytes([{"a": "1"}]), {}, [{"a": "1"}]),
]


@pytest.mark.parametrize(("content", "options", "expected"), READ_AS)
def test_a_table_is_read_as_it_is_described(content, options, expected):
    assert rows_of({"t.data": content, "1.jpg": "x"}, rows=Table("t.data", **options)) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("t.parquet", parquet_bytes([{"a": 1}]), {"delimiter": ","}, "is Parquet, so `delimiter` does nothing"),
        ("t.jsonl", '{"a": 1}\n', {"header": False}, "so `header` does nothing"),
        ("t.csv", "a,b\nx#1,2\ny,3\n", {"cut": {"a": "{c}#{n}"}}, "row 2 holds 'y'"),
        ("t.csv", "a,b\n1,2\n", {"cut": {"c": "{d}"}}, "no column 'c'"),
        ("t.csv", "a,b\n1,2\n", {"cut": {"a": "*"}}, "captures nothing"),
        ("t.csv", "a,b\n1,2\n", {"keep": ["c"]}, "no column 'c' in t.csv.\nName one of its columns: a, b"),
        ("t.csv", "a,b\n1,2\n", {"text": ["c"]}, "no column 'c'"),
        ("t.csv", "1,2\n", {"columns": ["a", "b", "c"]}, "names 3 columns"),
        ("t.csv", "1,2,3\n", {"columns": ["a", "b"]}, "has 3 cells"),
        ("t.txt", "1 a b\n2 c\n", {"delimiter": " "}, "Give the table its `columns`"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(name, content, options, cause):
    with pytest.raises((SourceError, UsageError), match=cause):
        packed({name: content}, rows=Table(name, **options))


@pytest.mark.parametrize(
    ("content", "options", "lost"),
    [
        ("by me\na,b\n1,2\n", {"skip": 1}, "first line"),
        ("a,b\n1,2\n# end\n", {"comment": "#"}, "comments"),
        ("a,b\n1,2\n", {"keep": ["a"]}, "column b"),
        ("a,b\n1-x,2\n", {"cut": {"a": "{a}-*"}}, "uncut cells of a"),
        ("a,b\n1-x,2\n", {"cut": {"a": "{b}-*"}}, "column b"),
        ("a,b\n1,2\n", {"columns": ["x", "y"], "header": True}, "header in line 1"),
    ],
)
def test_verify_hears_of_what_a_description_drops(content, options, lost):
    packed({"t.csv": content}, rows=Table("t.csv", **options))
    assert f"the dataset lacks its {lost}" in cli("verify", "out", "--source", "src", status=None).output


def test_only_the_named_tables_give_rows_and_their_names_give_splits():
    files = {"fit.txt": "text,y,z\na,p,1\nb,q,1\n", "hold.txt": "Text,z\nc,1\n", "other.csv": "n\n1\n"}
    samples = packed(files, rows=Table("{split}.txt", keep=["text"]), label="y")
    assert split_sizes("out") == {"fit": 2, "hold": 1}
    assert samples["hold.txt/0"] == {"__key__": "hold.txt/0", "text": "c", "label": -1}
    assert class_names("out") == {"fit.txt/0": "p", "fit.txt/1": "q", "hold.txt/0": None}
    packed(files, rows=[Table("fit.txt", split="a"), Table("other.csv", split="b"), Table("gone", optional=True)])
    assert split_sizes("out") == {"a": 2, "b": 1}
    assert verify("out", source="src").problems == []
    cli("unpack", "out", "back")
    assert Path("back/hold.txt").read_text() == files["hold.txt"]
    rows = [json.loads(line) for path in Path("back/rows").rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert sorted(row["__key__"] for row in rows) == ["fit.txt/0", "fit.txt/1", "other.csv/0"]


def test_rows_outside_the_source_are_refused():
    write_tree(".", {"t.csv": "a\n1\n", "src/u.csv": "a\n1\n"})
    with pytest.raises(UsageError, match="not in the source"):
        pack("src", "out", layout=Layout(rows="./t.csv"))


def test_another_layout_in_the_same_scan_reads_no_file_again():
    write_tree("src", {"train.csv": "Title\ntext,kind\na,1\n", "test.csv": "text,kind\nb,0\n"})
    with scanned("src") as read:
        first, _ = read()
        Path("src/train.csv").write_text("text,kind\nz,1\n")
        second, findings = read(rows="train.csv", label="kind")
    assert (len(first.samples), second.samples.numbers["label"].tolist()) == (2, [1])
    assert any("taken for a title" in note for note in findings.notes)
    assert [file.name for file in findings.partly_packed] == ["train.csv"]


@given(st.lists(st.sampled_from(["a", "/", "ab", "*", "{}", "{=a|ab}"]), max_size=6), st.text("ab/", max_size=8))
def test_a_cell_is_cut_as_a_regular_expression_would(tokens, cell):
    tokens = [*tokens, "{}"][::-1] if len(cell) % 2 else [*tokens, "{}"]
    pattern = "".join(token.replace("{", f"{{n{number}") for number, token in enumerate(tokens))
    meanings = {"*": ".*", "{}": "(?P<n%d>.+?)", "{=a|ab}": "(?P<n%d>a|ab)"}
    expression = "".join(meanings.get(token, token).replace("%d", str(number)) for number, token in enumerate(tokens))
    match = re.fullmatch(expression, cell)
    assert CellPattern(pattern).match(cell) == (match and match.groupdict())


def test_a_long_cell_that_nearly_matches_takes_no_time():
    start = time.process_time()
    assert CellPattern("b" + "* " * 20 + "{name}x").match(" " * 100_000 + "x") is None
    assert CellPattern("* " * 20 + "{name}x").match(" " * 100_000) is None
    assert time.process_time() - start < 1
