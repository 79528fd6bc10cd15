import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiinfra_data import DatasetError, Layout, PackedDataset, Table, UsageError, ls, pack, remove, unpack, verify
from aiinfra_data.sources.key_list import read_keys
from tests.support import class_files, cli, cli_json, flip, packed, read_tree, samples_of, stored_files, write_tree

PICTURES = {f"img/{name}.jpg": f"the picture {name}" for name in ("a", "secret", "b")}
SECRET = "img/secret.jpg"
RECORDS = [{"file_name": key, "said": f"words of {Path(key).stem}"} for key in PICTURES]


def removed(keys, dataset="out", **options):
    return remove(dataset, keys, workers=1, **options)


def extra(name):
    unpack("out", "back")
    return Path("back", name).read_bytes()


def is_anywhere(text):
    return any(text.encode() in data for data in read_tree("out").values())


def test_only_the_shards_of_the_samples_are_replaced(format_name, new_url):
    files, url = class_files(30), new_url()
    pack(write_tree("src", files), url, format=format_name, shard_size="64KB", workers=1)
    before = stored_files(url)
    plan = removed(["c1/4.jpg"], url, dry_run=True)
    assert (plan.status, plan.samples, stored_files(url)) == ("planned", 1, before)
    report = removed(["c1/4.jpg"], url)
    after = stored_files(url)
    assert (report.status, report.shards_replaced) == ("removed", 1)
    assert len([name for name in before.keys() - after.keys() if not name.endswith(".idx")]) == 1
    gone = files.pop("c1/4.jpg")
    assert not any(gone in data or b"c1/4.jpg" in data for data in after.values())
    assert {sample["__key__"]: sample["image"] for sample in PackedDataset(url)} == files
    assert removed(["c1/4.jpg"], url).status == "up to date"


def test_a_key_that_finds_no_sample_stops_everything():
    packed(PICTURES)
    with pytest.raises(UsageError, match=r"(?s)did you mean img/secret\.jpg.*ignore_missing="):
        removed(["img/a.jpg", "Secret.JPG"])
    assert len(samples_of("out")) == 3
    assert removed(["img/a.jpg", "Secret.JPG"], ignore_missing=True).missing_keys == ["Secret.JPG"]
    assert len(samples_of("out")) == 2


def test_a_key_leaves_all_splits_unless_one_is_named():
    for split in ("train", "val"):
        pack(({"__key__": key, "__split__": split, "n": 1} for key in ("a", "b", split[0])), split, workers=1)
    pack([PackedDataset(split).subset(1.0) for split in ("train", "val")], "out", workers=1)
    assert removed(["a"]).splits == {"train": 1, "val": 1}
    assert removed(["b"], split="val").splits == {"val": 1}
    with pytest.raises(UsageError, match="it is in train"):
        removed(["t"], split="val")


@pytest.mark.parametrize(
    "content",
    [
        b"a b.jpg\ncat/007\n",
        b"\xef\xbb\xbfa b.jpg\r\n\r\ncat/007\r\n  \r\na b.jpg",
        "a b.jpg\r\ncat/007".encode("utf-16"),
        b'size;__key__\n1;a b.jpg\n2;"cat/007"\n;\n',
    ],
)
def test_lists_of_keys_are_read_as_people_save_them(content):
    Path("keys.txt").write_bytes(content)
    assert read_keys("keys.txt") == ["a b.jpg", "cat/007"]


def test_odd_keys_are_found_in_a_plain_list_and_in_a_listing():
    odd = ["caf\udce9", "caf\\xe8", " padded", 'a,"b"']
    pack(({"__key__": key, "n": 1} for key in [*odd, "padded", "x"]), "out", workers=1)
    header, *lines = cli("ls", "out").stdout.splitlines()
    Path("listed.csv").write_text("\n".join([header, *(line for line in lines if not line.startswith(("pad", "x")))]))
    assert removed("listed.csv", dry_run=True).samples == 4
    Path("keys.txt").write_bytes(b"caf\xe9\n padded\nx \n")
    removed("keys.txt")
    assert set(samples_of("out")) == {"caf\\xe8", 'a,"b"', "padded"}
    assert removed(ls("out").slice(0, 1)).samples == 1


@pytest.mark.parametrize(
    ("name", "head", "row", "tail"),
    [
        ("metadata.csv", '\ufefffile_name,said\r\n"img/a.jpg",1.50\r\n', 'img/secret.jpg,"two\r\nlines"\r\n', "b,007"),
        ("labels.tsv", "Our labels\n\nid\tsaid\na\tx\n", "secret\ty\n", "\nb\tz\n"),
        ("list.txt", "", "secret.jpg 1\n", "a.jpg   0\nb.jpg 1\n"),
        ("rows.jsonl", '{"id":  "a", "n": 1.0}\n', '{"id": "s\\u0065cret", "n": 2}\n', '{"id": "b", "n": 3}\n'),
        ("rows.json", '[\n {"id": "a", "n": 1e3},\n {"id": "b", "n": 2}', ',\n {"id": "secret", "n": 3}', "\n]\n"),
        ("wrap.json", '{"v": 1, "rows": [', '{"id": "secret", "n": 3}, ', '{"id": "a", "n": 1}, {"id": "b", "n": 2}]}'),
    ],
)
def test_a_kept_table_loses_the_row_and_keeps_every_other_byte(name, head, row, tail):
    packed(PICTURES | {name: head + row + tail}, tables=[] if name == "metadata.csv" else [f"src/{name}"])
    assert removed([SECRET]).scrubbed_extras == {name: 1}
    assert extra(name) == (head + tail).encode()
    assert not is_anywhere("secret")


@pytest.mark.parametrize("orient", ["split", "columns", "records", "table"])
def test_a_data_frame_in_json_loses_the_row(orient):
    frame = pd.DataFrame(RECORDS)
    packed(PICTURES | {"t.json": frame.to_json(orient=orient)}, tables=["t.json"])
    removed([SECRET])
    assert pd.read_json(io.BytesIO(extra("t.json")), orient=orient).to_dict("records") == [RECORDS[0], RECORDS[2]]


def test_compressed_and_parquet_tables_lose_the_row():
    table, file = pa.Table.from_pylist(RECORDS), io.BytesIO()
    table = table.set_column(1, "said", table["said"].dictionary_encode())
    pq.write_table(table, file, compression="none")
    text = "name,n\na.jpg,1\nsecret.jpg,2\nb.jpg,3\n".encode("utf-16")
    packed(PICTURES | {"t.parquet": file.getvalue(), "t.csv.gz": gzip.compress(text)}, tables=["t.parquet", "t.csv.gz"])
    removed([SECRET])
    assert not is_anywhere("secret")
    assert pq.read_table(io.BytesIO(extra("t.parquet"))).to_pylist() == [RECORDS[0], RECORDS[2]]
    assert gzip.decompress(Path("back/t.csv.gz").read_bytes()).decode("utf-16") == "name,n\na.jpg,1\nb.jpg,3\n"


def test_coco_loses_the_image_and_its_annotations():
    images = [{"id": 7 + number, "file_name": Path(key).name} for number, key in enumerate(PICTURES)]
    annotations = [{"id": number, "image_id": image, "category_id": 8} for number, image in enumerate([8, 7, 8, 9, 8])]
    coco = {"annotations": annotations, "categories": [{"id": 8, "name": "cat"}], "images": images}
    packed(PICTURES | {"instances.json": json.dumps(coco, indent=1)})
    removed([SECRET])
    left = coco | {"annotations": annotations[1::2], "images": images[::2]}
    assert extra("instances.json").decode() == json.dumps(left, indent=1)


def test_rows_that_join_through_ids_go_unless_another_sample_has_the_id():
    tables = {
        "images.csv": "id,file,speaker\n1,a.jpg,x\n2,secret.jpg,x\n3,b.jpg,y\n",
        "boxes.csv": "id,left\n2,10\n1,2\n2,30\n3,2\n",
        "speakers.csv": "speaker,age\nx,30\ny,40\n",
        "unjoined.txt": "1 0.5\n2 0.25\n",
    }
    described = [
        Table("boxes.csv", through="images.csv", into="boxes"),
        Table("speakers.csv", through="images.csv"),
        Table("images.csv", key="file"),
    ]
    packed(PICTURES | tables, tables=described)
    assert "unjoined.txt" in removed([SECRET, "img/b.jpg"]).notes[0]
    assert extra("boxes.csv") == b"id,left\n1,2\n"
    assert Path("back/speakers.csv").read_text() == "speaker,age\nx,30\n"


def test_a_table_that_may_go_by_the_ids_of_an_unjoined_one_is_named():
    tables = {"boxes.txt": "1 5\n2 6\n", "images.txt": "1 img/a.jpg\n2 img/secret.jpg\n", "other.txt": "1 5\n7 2\n"}
    packed(PICTURES | tables, fields={"image": "img/{id}.jpg"})
    report = removed([SECRET])
    assert report.scrubbed_extras == {"images.txt": 1}
    assert [name for name in tables if name in report.notes[0]] == ["boxes.txt"]


def test_rows_of_like_names_and_bare_numbers_stay():
    files = {f"{split}/{name}.jpg": split + name for split in ("train", "val") for name in ("1", "11", "2")}
    tables = {f"{split}.csv": "id,n\n1,5\n11,1\n2,1\n" for split in ("train", "val")}
    packed(files | tables | {"colours.csv": "1,red\n2,blue\n"}, tables=["train.csv", "val.csv"], label="none")
    report = removed(["val/1.jpg"])
    assert report.scrubbed_extras == {"val.csv": 1}
    assert extra("val.csv") == b"id,n\n11,1\n2,1\n"


def test_tables_that_were_never_joined_lose_the_row_too():
    extras = {"sums.md5": "0f  img/secret.jpg\n1e  img/a.jpg\n", "by.json": '{"a.jpg": 1, "secret.jpg": 2}'}
    packed(PICTURES | extras, fields={"image": "img/{id}.jpg"})
    removed([SECRET])
    assert (extra("sums.md5"), Path("back/by.json").read_text()) == (b"1e  img/a.jpg\n", '{"a.jpg": 1}')


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", "Look at `secret.jpg`."),
        ("pairs.csv", "first,second\nimg/a.jpg,img/secret.jpg\nimg/b.jpg,img/a.jpg\n"),
        ("lists.json", '{"files": ["secret.jpg", "a.jpg"], "labels": [1, 2]}'),
        ("names.pkl", b"\x80\0\x0eimg/secret.jpgq"),
    ],
)
def test_an_extra_that_cannot_be_scrubbed_stops_the_removal(name, content):
    packed(PICTURES | {name: content}, fields={"image": "img/{id}.jpg"})
    with pytest.raises(DatasetError, match=f"--drop-extra {name}"):
        removed([SECRET])
    assert name in removed([SECRET], keep_extras=[name]).notes[0]
    assert removed([SECRET], drop_extras=name).dropped_extras == [name]
    assert not is_anywhere("secret")
    assert verify("out").ok
    assert removed([SECRET], drop_extras=name).status == "up to date"


def test_what_cannot_be_searched_and_equal_files_are_named():
    extras = {"sheet.xlsx": b"PK\3\4\0", "README.md": "nosecret.jpg", "img/twin.jpg": PICTURES[SECRET]}
    packed(PICTURES | extras, fields={"image": "img/{id}.jpg"})
    notes = "\n".join(removed([SECRET]).notes)
    assert "sheet.xlsx" in notes
    assert "img/twin.jpg" in notes
    assert "cache" in notes
    assert "README" not in notes


def test_a_name_among_the_skipped_files_goes():
    pack(write_tree("src", PICTURES | {"img/lost.jpg": "", "img/other.jpg": ""}), "out", on_error="skip", workers=1)
    removed([SECRET, "img/lost.jpg"], ignore_missing=True)
    assert not is_anywhere("lost")
    assert is_anywhere("img/other.jpg")


def test_a_damaged_sample_leaves_its_damaged_shard():
    packed(PICTURES)
    (shard,) = Path("out").glob("*.tar")
    flip(shard, shard.read_bytes().index(b"the picture secret"))
    with pytest.raises(DatasetError, match="damaged"):
        removed(["img/a.jpg"])
    assert "set-aside" in removed([SECRET]).notes[-1]
    assert verify("out").ok
    assert set(samples_of("out")) == {"img/a.jpg", "img/b.jpg"}


def test_the_command_reports_in_words_and_in_json():
    pack(write_tree("src", PICTURES), "out", layout=Layout(label="none"), workers=1)
    Path("keys.txt").write_text(SECRET)
    assert "Would remove 1 sample" in cli("remove", "out", "--keys", "keys.txt", "--dry-run").stdout
    assert cli_json("remove", "out", "--keys", "keys.txt", "--workers", 1)["samples"] == 1
    assert "up to date" in cli("remove", "out", "--keys", "keys.txt").stdout
    assert "Cannot read" in cli("remove", "out", "--keys", SECRET, status=2).stderr
