import json

import pytest

from aiinfra_data import Layout, SourceError, pack
from tests.support import class_names, packed, write_tree

SAVED_AS = [(encoding, "") for encoding in ("utf-8", "utf-16-le", "utf-16-be")]
SAVED_AS += [(encoding, "\ufeff") for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")]
PICTURES = {f"{name}.jpg": name for name in ("one", "two", "three")}


@pytest.mark.parametrize(("encoding", "mark"), SAVED_AS)
@pytest.mark.parametrize("column", ["text", "a", "été", "имя", "一名", "😀"])
def test_a_table_opens_in_every_unicode_encoding_whatever_its_first_letter(encoding, mark, column):
    table = f"{mark}{column},file_name\ncafé,one.jpg\n猫,two.jpg\n"
    samples = packed(PICTURES | {"metadata.csv": table.encode(encoding)})
    assert [samples[key][column] for key in PICTURES] == ["café", "猫", None]


@pytest.mark.parametrize(("encoding", "mark"), SAVED_AS)
def test_json_lines_and_classes_open_in_every_unicode_encoding(encoding, mark):
    rows = mark + json.dumps({"label": "été"}, ensure_ascii=False)
    write_tree(".", {"rows.jsonl": rows.encode(encoding), "classes.txt": f"{mark}кот\r\nété\r\n".encode(encoding)})
    pack("rows.jsonl", "out", layout=Layout(classes="classes.txt"))
    assert class_names("out") == {"rows.jsonl/0": "été"}


@pytest.mark.parametrize(("encoding", "mark"), SAVED_AS)
def test_a_table_that_was_not_joined_is_noticed_in_every_unicode_encoding(encoding, mark):
    write_tree("in", PICTURES | {"list.txt": (mark + " kind\n".join([*PICTURES, ""])).encode(encoding)})
    assert [offer.flags for offer in pack("in", "out").offers] == [("--table", "list.txt")]


@pytest.mark.parametrize(("encoding", "mark"), SAVED_AS)
def test_a_short_table_with_a_letter_of_two_units_opens(encoding, mark):
    samples = packed({"rows.csv": f"{mark}a,b\n1,😀\n".encode(encoding)})
    assert samples == {"rows.csv/0": {"__key__": "rows.csv/0", "a": 1, "b": "😀"}}


@pytest.mark.parametrize("text", ["été,n\na,1\n", "name,n\ncafé,1\n", "name,n\ncafés,1\n"])
def test_a_code_page_is_refused_and_never_guessed(text):
    write_tree(".", {"rows.csv": text.encode("cp1252")})
    with pytest.raises(SourceError, match="not UTF-8"):
        pack("rows.csv", "out")
