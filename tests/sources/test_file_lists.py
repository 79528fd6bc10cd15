"""Lists of files, from patterns such as `frames[]={id}/*.jpg` and from the cells of tables."""

import json
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiinfra_data import ImageOptions, Layout, Table, pack, remove, unpack, verify
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.errors import SourceError, UsageError
from aiinfra_data.packing import copying, job
from aiinfra_data.sources.files import file_lists
from aiinfra_data.sources.layout.natural_order import natural_key
from aiinfra_data.stores import open_store
from tests.support import (
    class_names,
    cli,
    cli_json,
    flip,
    packed,
    picture,
    read_tree,
    samples_of,
    split_sizes,
    suggested_commands,
    tar_bytes,
    write_tree,
    zip_bytes,
)

CLIPS = {
    f"{kind}/{kind}{clip}": [f"{kind}/{kind}{clip}/{frame}.jpg" for frame in range(1, 11 + clip)]
    for kind in ("run", "walk")
    for clip in range(3)
}
FRAMES = {name: name.encode() * (1 + len(name) % 7 * 9) for names in CLIPS.values() for name in names}
EXPECTED = {key: [FRAMES[name] for name in names] for key, names in CLIPS.items()}
FIELD = ("--field", "frames[]={label}/{id}/*.jpg")
PICTURES = {f"pics/{name}.jpg": f"picture {name}".encode() for name in "abc"}
CHATS = [["pics/b.jpg", "pics/a.jpg"], [], ["pics/a.jpg", "pics/c.jpg", "pics/a.jpg"], None]


def pack_clips(source="src", *more, status=0):
    return cli("pack", source, "-o", "out", *FIELD, "--shard", "64KB", "--workers", 1, *more, status=status)


def column(url, name="frames"):
    return {key: sample[name] for key, sample in samples_of(url).items()}


def names_in(samples, name="frames"):
    """Takes samples whose files hold their own names."""
    return {key: sample[name] and [item.decode() for item in sample[name]] for key, sample in samples.items()}


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_a_folder_of_frames_is_one_sample_and_comes_back_as_its_files(format_name):
    write_tree("src", FRAMES | {"README.md": "clips"})
    report = cli_json("pack", "src", "-o", "out", *FIELD, "--format", format_name, "--shard", "64KB", "--workers", 1)
    assert report["scratch_bytes"] < 100  # Only the labels are there.
    assert report["notes"] == []
    assert column("out") == EXPECTED
    assert class_names("out") == {key: key.split("/")[0] for key in CLIPS}
    unpack("out", "back")
    assert read_tree("back") == read_tree("src")


@pytest.mark.parametrize("archive", ["clips.zip", "clips.tar", "clips.tar.gz"])
def test_job_arrays_and_workers_read_frames_from_archives(archive):
    data = zip_bytes(FRAMES) if archive.endswith("zip") else tar_bytes(FRAMES, "gz" * archive.endswith("gz"))
    Path(archive).write_bytes(data)
    cli("pack", archive, "-o", "one", *FIELD, "--shard", "24KB", "--workers", 2)
    assert column("one") == EXPECTED
    flags = ("pack", archive, "-o", "array", *FIELD, "--shard", "24KB", "--workers", 1)
    cli(*flags, "--tasks", 2, "--scratch", "scratch")
    for task in range(2):
        cli("pack-task", "array", "--task", task, "--workers", 1)
    cli("pack-commit", "array")
    assert column("array") == EXPECTED


@pytest.mark.cluster
@pytest.mark.parametrize("way", ["objects", "ranges of a zip", "copy of a zip"])
def test_frames_are_read_from_s3(minio, way, monkeypatch):
    url, zipped = minio.new_url(), way != "objects"
    monkeypatch.setattr(copying, "_WORTH_A_COPY", 0 if way == "copy of a zip" else 100)
    for name, data in ({"clips.zip": zip_bytes(FRAMES)} if zipped else FRAMES).items():
        open_store(url).write(name, data)
    pack_clips(f"{url}/clips.zip" if zipped else url)
    assert column("out") == EXPECTED


def test_the_list_is_offered_for_folders_of_frames():
    write_tree("src", FRAMES)
    (offer,) = (each for each in suggested_commands(cli("pack", "src", "-o", "out", status=None)) if FIELD[1] in each)
    cli(*offer, "--workers", 1)
    assert column("out") == EXPECTED


def test_natural_order_is_the_same_from_any_start():
    ordered = ["0.jpg", "01.jpg", "1.jpg", "2.jpg", "010.jpg", "9" * 30, "A.jpg", "a.jpg", "a (2).jpg", "a2/9", "a2/10"]
    ordered += ["a10/1", "b1_2.jpg", "B1_10.jpg", "b2_1.jpg"]
    for seed in range(5):
        assert sorted(random.Random(seed).sample(ordered, len(ordered)), key=natural_key) == ordered


@pytest.mark.parametrize(
    ("pattern", "lists"),
    [
        ("{id}/**/*.jpg", {"a": ["a/2/9.jpg", "a/2/10.jpg", "a/10/1.jpg"], "b": ["b/1.jpg"]}),
        ("{id}_*.jpg", {"my_cat": ["my_cat_2.jpg", "my_cat_10.jpg"], "my_dog": ["my_dog_1.jpg"]}),
        ("*/{id}.jpg", {"cam2/7.jpg": ["cam2/7.jpg", "cam10/7.jpg"], "cam2/8.jpg": ["cam2/8.jpg"]}),
        ("{path}/rgb/*", {"x/y": ["x/y/rgb/1", "x/y/rgb/2"], "z": ["z/rgb/1"]}),
        ("{id}.d/*.dcm", {"top/a.d": ["top/a.d/1.dcm", "top/a.d/2.dcm"], "other/a.d": ["other/a.d/1.dcm"]}),
    ],
)
def test_files_with_equal_captures_are_one_list(pattern, lists):
    files = [name for names in lists.values() for name in names]
    assert names_in(packed(files, fields={"frames[]": pattern})) == lists


def test_lists_stand_beside_other_fields_tables_and_splits():
    clips = {"train/a": 3, "train/b": 2, "train/c": 2, "test/d": 1}
    files = [f"{clip}/{part}/{n}.png" for clip, count in clips.items() for part in ("rgb", "seg") for n in range(count)]
    write_tree("src", [*files, "train/c/notes.bin", *(f"captions/{clip[-1]}.txt" for clip in clips)])
    shutil.rmtree("src/train/b/seg")
    write_tree("src", {"speed.csv": "clip,speed\na,1\nb,2\nc,3\nd,4\n"})
    Path("clips.toml").write_text(
        'tables = ["speed.csv"]\nholdout = { val = 0.3 }\n[fields]\n"frames[]" = "{split}/{id}/rgb/*.png"\n'
        '"masks[]" = "{split}/{id}/seg/*.png"\ncaption = "captions/{id}.txt"\n'
    )
    report = cli_json("pack", "src", "-o", "out", "--layout", "clips.toml", "--workers", 1)
    assert "1 of 4 samples have no masks: train/b." in report["notes"]
    assert split_sizes("out") == {"train": 2, "val": 1, "test": 1}
    samples = samples_of("out")
    assert names_in(samples) == {clip: [f"{clip}/rgb/{n}.png" for n in range(count)] for clip, count in clips.items()}
    assert names_in(samples, "masks")["train/c"] == ["train/c/seg/0.png", "train/c/seg/1.png"]
    assert [samples["train/b"][name] for name in ("masks", "caption", "speed")] == [None, b"captions/b.txt", 2]
    unpack("out", "back")
    assert read_tree("back") == read_tree("src")


def test_the_folders_above_a_clip_give_its_split_and_class():
    files = [f"{split}/{name}" for split in ("train", "test") for name in FRAMES]
    packed(files, fields={"frames[]": "{path}/*.jpg"}, label="folder")
    assert split_sizes("out") == {"train": 6, "test": 6}
    assert class_names("out")["test/walk/walk1"] == "walk"


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        (["frames[]=*/*/*.jpg"], 2, "has no capture"),
        (["frames[]=run/{id}*.jpg"], 2, "where the capture ends"),
        (["frames[]={id}/*.jpg", "frames={id}.png"], 2, "both as one file and as a list"),
        (["frames[]=/{id}/*"], 2, "only files can make a list"),
        (["[]={id}/*.jpg"], 2, "needs a name"),
        (["frames={id}/*.jpg", "text={id}.txt"], None, "write frames[]=PATTERN"),
        (["frames[]={id}/{number}.jpg"], 0, "Each list of frames has one file"),
        (["frames[]=*/{id}/*.jpg"], 0, "run/a/1.jpg and walk/a/2.jpg are in one list"),
    ],
)
def test_patterns_that_cannot_be_meant_are_explained(fields, status, message):
    write_tree("src", ["run/a/1.jpg", "run/a/2.jpg", "walk/a/2.jpg", "run/a.txt"])
    flags = [word for field in fields for word in ("--field", field)]
    assert message in " ".join(cli("pack", "src", *flags, "--workers", 1, status=status).output.split())


@pytest.mark.parametrize("change", ["changed", "added", "removed"])
def test_a_rerun_and_verify_notice_one_frame(change):
    write_tree("src", FRAMES)
    pack_clips()
    assert "up to date" in pack_clips().output
    name = "run/run1/99.jpg" if change == "added" else "run/run1/5.jpg"
    if change == "removed":
        os.remove(f"src/{name}")
    else:
        write_tree("src", {name: FRAMES["run/run1/5.jpg"][::-1]})
    assert "up to date" not in pack_clips(status=None).output
    assert name in cli("verify", "out", "--source", "src", status=1).output


@pytest.mark.parametrize("fault", ["empty", "dangling", "vanished"])
def test_a_bad_frame_costs_its_whole_sample(fault, monkeypatch):
    name, make_plan = "run/run1/5.jpg", job.make_plan

    def plan_and_remove(*arguments):
        os.remove(f"src/{name}")
        return make_plan(*arguments)

    if fault == "vanished":
        monkeypatch.setattr(job, "make_plan", plan_and_remove)
    for flags in ((), ("--on-error", "skip", "--overwrite")):
        shutil.rmtree("src", ignore_errors=True)
        write_tree("src", FRAMES | ({name: b""} if fault == "empty" else {}))
        if fault == "dangling":
            os.remove(f"src/{name}")
            os.symlink("nowhere", f"src/{name}")
        result = pack_clips("src", *flags, status=None)
        assert name in result.output
        assert "\0" not in result.output
        assert Path("out", MANIFEST).exists() == bool(flags)
    assert column("out") == {key: frames for key, frames in EXPECTED.items() if key != "run/run1"}


def test_an_item_that_no_head_can_describe_is_refused(monkeypatch):
    monkeypatch.setattr(file_lists, "LARGEST_ITEM", 9)
    with pytest.raises(SourceError, match=r"a/long\.jpg has .* an item of a list"):
        packed(["a/1.jpg", "a/long.jpg"], fields={"frames[]": "{id}/*.jpg"})


@pytest.mark.parametrize("table", ["chat.jsonl", "chat.json", "chat.csv", "chat.parquet"])
def test_rows_that_list_files_get_them_in_their_order(table):
    rows = [{"text": f"turn {number}", "images": paths} for number, paths in enumerate(CHATS)]
    lines = 'text,images\nturn 0,"[""b.jpg"", ""a.jpg""]"\nturn 1,[]\nturn 2,"[\'a\', \'c\', \'a\']"\nturn 3,\n'
    write_tree("src", PICTURES | {table: {"chat.jsonl": jsonl(rows), "chat.csv": lines}.get(table, json.dumps(rows))})
    if table.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), f"src/{table}")
    assert cli_json("pack", "src", "-o", "out", "--list", "images", "--workers", 1)["notes"] == []
    assert column("out", "images") == {
        f"{table}/{number}": paths and [PICTURES[path] for path in paths] for number, paths in enumerate(CHATS)
    }
    unpack("out", "back")
    back = read_tree("back")
    (lines,) = (back.pop(name) for name in list(back) if name.startswith("rows/"))
    assert back == PICTURES
    assert sorted((row["text"], row["images"]) for row in map(json.loads, lines.splitlines())) == [
        tuple(row.values()) for row in rows
    ]


def test_verify_compares_the_rows_and_the_files_that_they_list():
    packed(PICTURES | {"chat.jsonl": jsonl({"images": paths, "n": 1} for paths in CHATS)}, lists=["images"])
    cli("verify", "out", "--source", "src")
    write_tree("src", {"chat.jsonl": jsonl({"images": paths and paths[::-1], "n": 1} for paths in CHATS)})
    assert "chat.jsonl/0 differs" in cli("verify", "out", "--source", "src", status=1).output


@pytest.mark.parametrize("lost", ["gone/a.jpg", "a.png", "b.jpg"])
def test_a_listed_file_that_is_not_there_is_never_replaced_by_another(lost):
    rows = [{"images": ["pics/c.jpg", lost]}, {"images": ["pics/a.jpg"]}]
    write_tree("src", PICTURES | {"chat.jsonl": jsonl(rows)} | ({"b.jpg": b""} if lost == "b.jpg" else {}))
    with pytest.raises(SourceError, match=lost):
        pack("src", "out", layout=Layout(lists=["images"]), workers=1)
    pack("src", "out", layout=Layout(lists=["images"]), workers=1, on_error="skip")
    assert column("out", "images") == {"chat.jsonl/1": [PICTURES["pics/a.jpg"]]}


@pytest.mark.parametrize(
    ("cell", "message"), [(["x/1.jpg", None], "no list of paths"), (["1.jpg"], "could be x/1.jpg")]
)
def test_a_cell_that_names_no_files_clearly_is_refused(cell, message):
    with pytest.raises(SourceError, match=message):
        packed({"x/1.jpg": "x", "y/1.jpg": "y", "chat.jsonl": jsonl([{"images": cell}])}, lists=["images"])


@pytest.mark.parametrize(
    "layout",
    [
        {"tables": [Table("metadata.jsonl", files={"refs[]": "refs"})]},
        {"tables": ["metadata.jsonl"], "lists": ["refs"]},
    ],
)
def test_a_joined_table_lists_further_files(layout):
    rows = [{"file_name": f"{number}.jpg", "refs": paths} for number, paths in enumerate(CHATS)]
    files = PICTURES | {row["file_name"]: "main" for row in rows} | {"metadata.jsonl": jsonl(rows)}
    packed(files, **layout)
    assert column("out", "refs") == {
        f"{number}.jpg": paths and [PICTURES[path] for path in paths] for number, paths in enumerate(CHATS)
    }
    with pytest.raises(UsageError, match="Name its table with --table"):
        packed(files, lists=["refs"])
    with pytest.raises(SourceError, match=r"0\.jpg has two lists"):
        packed(files | {"metadata.jsonl": jsonl([*rows, rows[0] | {"refs": CHATS[0][::-1]}])}, **layout)


def test_a_packed_list_keeps_its_names_in_another_format():
    write_tree("src", FRAMES)
    pack_clips()
    assert pack("out", "parquet", format="parquet", workers=1).scratch_bytes == 0
    assert column("parquet") == EXPECTED
    cli("verify", "parquet", "--source", "src")
    pack(["out", "parquet"], "both", format="lmdb", workers=1)
    unpack("both", "back")
    assert read_tree("back") == {f"{top}/{name}": data for top in ("out", "parquet") for name, data in FRAMES.items()}


def test_a_damaged_list_is_skipped_on_its_way_to_another_format_in_a_job_array():
    write_tree("src", FRAMES)
    pack_clips()
    (shard,) = (path for path in Path("out").glob("*.tar") if FRAMES["run/run1/5.jpg"] in path.read_bytes())
    flip(shard, shard.read_bytes().index(FRAMES["run/run1/5.jpg"]))
    with pytest.raises(SourceError, match="run/run1: its checksum does not match"):
        pack("out", "refused", format="parquet", workers=1)
    cli("pack", "out", "-o", "array", "--format", "parquet", "--on-error", "skip", "--tasks", 1, "--workers", 1)
    cli("pack-task", "array", "--task", 0, "--workers", 1, status=None)
    cli("pack-commit", "array", status=None)
    assert column("array") == {key: frames for key, frames in EXPECTED.items() if key != "run/run1"}


def test_items_that_never_were_files_are_unpacked_as_numbered_files():
    frames = [picture(colour=(number, 0, 0)) for number in range(11)]
    pack([{"__key__": "a", "frames": frames}, {"__key__": "b", "frames": []}], "out", workers=1)
    unpack("out", "back")
    files = {name: data for name, data in read_tree("back").items() if not name.startswith("rows/")}
    assert files == {f"a.frames.{number:02}.jpg": frame for number, frame in enumerate(frames)}
    assert cli_json("preview", "out")["keys"]
    assert "list of bytes" in cli("info", "out").output


def test_verify_knows_the_frames_of_a_removed_clip():
    write_tree("src", FRAMES)
    pack_clips()
    remove("out", ["run/run0"])
    result = cli("verify", "out", "--source", "src", status=1)
    assert "run/run0/1.jpg" in result.output
    assert "not in the dataset" not in result.output


def test_an_extension_in_other_letters_leaves_no_hole():
    write_tree("src", {name: name for name in ("s1/1.dcm", "s1/2.DCM", "s1/3.dcm")})
    command = ("pack", "src", "-o", "out", "--field", "slices[]={path}/*.dcm")
    assert "Add --field 'slices[]={path}/*.DCM'" in cli(*command, status=2).stderr
    cli(*command, "--field", "slices[]={path}/*.DCM")
    assert names_in(samples_of("out"), "slices") == {"s1": ["s1/1.dcm", "s1/2.DCM", "s1/3.dcm"]}


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"0.zip": zip_bytes({"run/a/1.bin": "1"}), "1.zip": zip_bytes({"run/a/2.bin": "2"})}, "have equal captures"),
        ({"run/a/1.5.bin": "a", "run/a/1.25.bin": "b"}, "named by decimals"),
        ({"run/a/1.bin": "a", "run/a/2.bin": ""}, "are empty: run/a/2.bin"),
    ],
)
def test_lists_that_look_wrong_get_a_note(files, note):
    layout = Layout(fields={"frames[]": "{label}/{id}/*.bin"})
    assert note in " ".join(pack(write_tree("src", files), "out", layout=layout).notes)


def test_a_missing_file_is_not_replaced_by_one_of_another_folder():
    files = {"a/1.jpg": "1", "b/3.jpg": "3", "a/rows.jsonl": jsonl([{"images": ["1.jpg"]}, {"images": ["3.jpg"]}])}
    with pytest.raises(SourceError, match=r"names 3\.jpg, which is not beside"):
        pack(write_tree("src", files), "out", layout=Layout(lists=["images"]))


def test_the_list_is_offered_for_chats_and_a_holdout_names_their_shared_pictures():
    rows = [{"images": ["pics/a.jpg", *["pics/b.jpg"] * n]} for n in range(4)]
    write_tree("src", PICTURES | {"chats.jsonl": jsonl(rows)})
    assert "--list images" in cli("pack", "src", "--dry-run").stderr
    result = cli("pack", "src", "-o", "out", "--list", "images", "--holdout", "val=50%")
    assert "on both sides of the holdout: pics/a.jpg" in result.stderr


def pictures_named(*names):
    return {name: picture((40, 40), colour=(40 * number, 0, 0)) for number, name in enumerate(names)}


@pytest.mark.parametrize("images", [ImageOptions(resize=8), ImageOptions(pixels=True)])
@pytest.mark.parametrize("in_rows", [False, True])
def test_verify_blames_only_the_list_with_a_changed_picture(images, in_rows):
    write_tree("src", pictures_named("a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"))
    layout = Layout(fields={"frames[]": "{id}/*.jpg"})
    if in_rows:
        write_tree("src", {"chat.jsonl": jsonl({"frames": [f"{clip}/1.jpg", f"{clip}/2.jpg"]} for clip in "ab")})
        layout = Layout(lists=["frames"])
    pack("src", "out", layout=layout, images=images)
    assert verify("out", source="src").ok
    shutil.copy("src/b/2.jpg", "src/a/2.jpg")
    report = verify("out", source="src")
    blamed = [problem.split()[0] for problem in report.problems]
    assert blamed == ["a/1.jpg", "a/2.jpg", *(["chat.jsonl"] if in_rows else [])]
    assert report.values_only == 2


def test_a_picture_that_another_list_has_too_is_not_counted_as_skipped():
    rows = jsonl([{"images": ["bad.jpg", "own.jpg", "shared.jpg"]}, {"images": ["shared.jpg"]}])
    write_tree("src", pictures_named("own.jpg", "shared.jpg") | {"bad.jpg": "<html>", "chat.jsonl": rows})
    report = pack("src", "out", layout=Layout(lists=["images"]), images=ImageOptions(check=True), on_error="skip")
    assert report.files == {"found": 4, "packed": 2, "extras": 0, "skipped": 2}


def test_a_broken_picture_that_many_rows_list_is_one_skipped_file():
    rows = jsonl([{"images": ["bad.jpg"]}] * 3 + [{"images": ["good.jpg"]}])
    write_tree("src", pictures_named("good.jpg") | {"bad.jpg": "<html>", "chat.jsonl": rows})
    report = pack("src", "out", layout=Layout(lists=["images"]), images=ImageOptions(check=True), on_error="skip")
    assert report.files == {"found": 3, "packed": 2, "extras": 0, "skipped": 1}


@pytest.mark.parametrize("content", ["<html>", "", None])
def test_verify_blames_no_other_clip_for_one_that_is_broken_or_gone(content):
    write_tree("src", pictures_named("a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"))
    pack("src", "out", layout=Layout(fields={"frames[]": "{id}/*.jpg"}), images=ImageOptions(resize=8))
    if content is None:
        shutil.rmtree("src/a")
    else:
        write_tree("src", {"a/2.jpg": content})
    report = verify("out", source="src")
    assert (report.ok, report.values_only) == (False, 2)
    assert not any("b/" in problem for problem in report.problems)


@pytest.mark.parametrize("images", [ImageOptions(check=True), ImageOptions(pixels=True)])
def test_a_frame_that_was_mended_and_appended_is_no_longer_listed_as_skipped(images):
    frames = pictures_named("a/1.jpg", "a/2.jpg", "b/1.jpg")
    write_tree("src", frames | {"a/2.jpg": "<html>"})
    pack("src", "out", layout=Layout(fields={"frames[]": "{id}/*.jpg"}), images=images, on_error="skip")
    assert "a/2.jpg" in cli("info", "out").output
    pack(write_tree("src", frames), "out", append=True)
    assert "a/2.jpg" not in cli("info", "out").output


def test_a_skipped_archive_that_may_hold_a_part_of_a_list_is_named():
    write_tree("src", {"p1.zip": zip_bytes({"v/a/1.jpg": b"1"}), "p2.zip": zip_bytes({"v/a/2.jpg": b"2"})[:-30]})
    report = pack("src", "out", layout=Layout(fields={"f[]": "*/v/{id}/*.jpg"}), on_error="skip")
    assert "If a list has files in p2.zip, it is packed WITHOUT them." in report.notes
