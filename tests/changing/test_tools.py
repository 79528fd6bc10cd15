"""`info`, `verify` and the other tools on datasets that were changed."""

import shlex
import shutil
from pathlib import Path

import pytest

from aiinfra_data import DatasetError, ImageOptions, Layout, info, ls, pack, remove, stage, unpack, update, verify
from aiinfra_data.dataset import decision
from aiinfra_data.tools import verify as verify_module
from aiinfra_data.tools.compare import job as compare_job
from tests.support import class_names, cli, made_up_dataset, picture, read_tree, write_tree


def week(number, classes=("cat", "dog"), count=8, split=""):
    names = (f"{split}{classes[n % len(classes)]}/w{number}-{n}.jpg" for n in range(count))
    return {name: name.encode() * 20 for name in names}


def add(files, folder="src", **options):
    pack(write_tree(folder, files), "data", append=Path("data").exists(), workers=1, **options)


def set_cells(text, **options):
    update("data", write_tree(".", {"fixes.csv": text}) / "fixes.csv", **options)


def test_info_shows_the_changes_the_counts_and_the_options():
    files = {name: picture(colour=(n * 30, 0, 0)) for n, name in enumerate(week(1))}
    add(files, layout=Layout(exclude=["*.tmp"]), images=ImageOptions(resize=8))
    add({"ant/1.jpg": picture(colour=(0, 99, 0))})
    remove("data", ["dog/w1-1.jpg"])
    set_cells("__key__,label\ncat/w1-0.jpg,ant\ncat/w1-2.jpg,ant\n")
    report = info("data")
    assert [tuple(change.values()) for change in report.changes] == [
        ("append", 1, []),
        ("remove", 1, []),
        ("update", 2, ["label"]),
    ]
    assert report.class_counts == {"": {"cat": 2, "dog": 3, "ant": 3}}
    assert (report.layout, report.pictures) == ({"exclude": ["*.tmp"]}, {"resize": 8, "quality": 90})
    text = cli("info", "data").stdout
    for part in ("cat: 2, dog: 3, ant: 3", "3. updated 2 samples: label", 'exclude = ["*.tmp"]', "resize = 8"):
        assert part in text


def test_info_reads_no_index_of_a_huge_dataset_or_a_part():
    assert "Add --counts" in info(made_up_dataset("huge", 1000, 10_000)).notes[0]
    assert "is missing" in info("huge", counts=True).notes[0]
    add(week(1, count=40), shard_size="32KB")
    stage("data", "part", part="0/2")
    assert (info("part").class_counts, info("part").notes) == (None, [])


def test_the_command_for_many_small_shards_works(format_name):
    add(week(0, split="train/") | week(0, split="val/"), format=format_name, shard_size=300_000)
    for number in range(1, 6):
        assert info("data").repack is None
        add(week(number, ("ant", "cat", "dog"), 3, "train/"))
    assert "5 of the 6 shards of train under half full" in cli("info", "data").stderr
    cli("pack", *shlex.split(info("data").repack)[1:])
    new = info("data-repacked")
    assert (new.format, new.shard_size, new.shards, new.repack) == (format_name, 300_000, 2, None)
    assert (new.classes, class_names("data-repacked")) == (info("data").classes, class_names("data"))


@pytest.mark.parametrize(("classes", "is_bad"), [(("cat", "dog"), False), (("ant",), True)])
def test_mixing_is_judged_by_labels_and_else_by_share(classes, is_bad):
    add(week(1, count=100))
    add(week(2, classes, count=50))
    assert any("badly mixed" in note for note in info("data").notes) == is_bad
    assert "appends brought 33%" in info("data", counts=False).notes[0]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: shutil.copy("old.json", path)])
def test_verify_checks_the_manifest_of_each_split(harm):
    add(week(1, split="train/") | week(1, split="val/"))
    shutil.copy("data/val/.aiinfra/manifest.json", "old.json")
    remove("data", ["val/cat/w1-0.jpg"])
    assert verify("data")
    harm(Path("data/val/.aiinfra/manifest.json"))
    (problem,) = verify("data").problems
    assert "val/.aiinfra/manifest.json is damaged" in problem


@pytest.mark.parametrize("step", ["_move_in", "is_own", "_remove"])
def test_verify_says_how_to_finish_a_change(step, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    add(week(1, split="train/") | week(1, split="val/"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(decision, step, interrupt)
        remove("data", ["val/cat/w1-0.jpg"])
    text = cli("verify", "data", status=1).stdout
    assert "run that append, remove or update again" in text
    assert "damaged" not in text
    assert "--overwrite" not in text
    remove("data", ["val/cat/w1-0.jpg"])
    assert verify("data").samples == 15
    assert verify("data")


def remove_before(monkeypatch, module, name, key):
    original = getattr(module, name)

    def removing(*arguments):
        monkeypatch.setattr(module, name, original)
        remove("data", [key])
        return original(*arguments)

    monkeypatch.setattr(module, name, removing)


@pytest.mark.parametrize("split", ["", "train/"])
def test_verify_follows_a_dataset_that_changes_under_it(split, monkeypatch):
    add(week(1, split=split))
    remove_before(monkeypatch, verify_module, "_damage", f"{split}cat/w1-0.jpg")
    report = verify("data")
    assert (report.ok, report.samples) == (True, 7)


def test_a_source_is_not_vouched_for_by_a_dataset_that_has_since_changed(monkeypatch):
    add(week(1))
    remove_before(monkeypatch, compare_job, "_lies_in", "cat/w1-0.jpg")
    with pytest.raises(DatasetError, match="was changed"):
        verify("data", source="src")


def test_the_grown_folder_and_each_week_pass_and_removed_files_do_not():
    add(week(1), "week1", layout=Layout(classes=["dog", "cat"]))
    add(week(2, ("ant", "cat")), "week2")
    write_tree("grown", week(1) | week(2, ("ant", "cat")))
    set_cells("__key__,score\ncat/w1-0.jpg,0.5\n")
    for source, files in (("grown", 16), ("week2", 8), (["week1", "week2"], 16)):
        report = verify("data", source=source)
        assert (report.problems, report.restorable, report.can_delete_source) == ([], files, True)
        assert bool(report.notes) == (source != "grown")
    remove("data", ["ant/w2-0.jpg"])
    report = verify("data", source=["week1", "week2"])
    assert (report.not_there, report.can_delete_source) == (1, False)
    assert "taken out by `aiinfra remove`" in report.problems[0]


def test_an_updated_label_is_not_the_sources_though_its_file_comes_back():
    add(week(1))
    set_cells("__key__,label\ncat/w1-0.jpg,dog\n")
    report = verify("data", source="src")
    assert (report.ok, report.can_delete_source, report.restorable) == (False, False, 8)
    assert "cat/w1-0.jpg differs from the dataset in label, which `aiinfra update` set" in report.problems[0]
    unpack("data", "back")
    assert read_tree("back") == week(1)


def rows(first, label="b", score="{}"):
    return "text,label,score\n" + "".join(f"t{n},{label},{score.format(n)}\n" for n in range(first, first + 10))


@pytest.mark.parametrize(("holdout", "split"), [({"val": 0.3}, None), ({"val": 0.3}, "test"), ({}, None)])
def test_rows_pass_wherever_a_holdout_or_an_append_put_them(holdout, split):
    add({"1.csv": rows(0, score="{}.5")}, layout=Layout(holdout=holdout))
    assert verify("data", source="src").values_only == 1
    add({"2.csv": rows(10, "a")}, "week2", split=split)
    assert verify("data", source="week2").problems == []
    write_tree("src", read_tree("week2"))
    assert verify("data", source="src").problems == []
    write_tree("week2", {"2.csv": rows(10, "a").replace("t12", "t0")})
    assert verify("data", source="week2").not_there == 1
    set_cells("__key__,score\n1.csv/3,9\n")
    (problem,) = verify("data", source="src").problems
    assert problem.startswith("1.csv could not be restored: the sample 1.csv/3 differs from the dataset in score")


def test_a_split_that_the_source_gives_is_still_compared():
    table = "text,split\n" + "".join(f"t{n},{'test' if n < 2 else 'train'}\n" for n in range(10))
    add({"1.csv": table}, layout=Layout(splits="split", holdout={"val": 0.3}))
    add({"2.csv": table.replace("\nt", "\nu")})
    assert verify("data", source="src")
    write_tree("src", {"1.csv": table.replace("t0,test", "t0,train")})
    assert not verify("data", source="src")


def pictures(*names):
    return {name: picture(colour=(sum(name.encode()) % 256, 0, 0)) for name in names}


@pytest.mark.parametrize("images", [ImageOptions(resize=8), ImageOptions(pixels=True)], ids=["resize", "pixels"])
def test_a_week_of_one_class_is_read_as_the_append_read_it(images):
    add(pictures("cat/1.jpg", "dog/1.jpg"), images=images)
    for name in ("dog", "ant"):
        add(pictures(f"{name}/2.jpg"), f"week-{name}")
        report = verify("data", source=f"week-{name}")
        assert (report.problems, report.values_only) == ([], 1)
    set_cells("__key__,label\ndog/2.jpg,cat\n")
    assert "differs from the dataset in label" in verify("data", source="week-dog").problems[0]


def test_a_lone_folder_that_the_first_pack_took_for_no_class_stays_none():
    table = {"metadata.csv": "file_name,label\ntrip/1.jpg,cat\ntrip/2.jpg,dog\ntrip/3.jpg,\n"}
    add(pictures("trip/1.jpg", "trip/2.jpg", "trip/3.jpg") | table, images=ImageOptions(resize=8))
    add(pictures("cat/4.jpg"), "week2")
    assert verify("data", source="src").problems == []


def test_the_originals_of_a_dataset_that_was_packed_anew_are_there_as_values():
    add(pictures("cat/1.jpg", "dog/1.jpg"), images=ImageOptions(resize=8), layout=Layout(label="folder"))
    add(pictures("ant/2.jpg"), "week2")
    pack("data", "anew", workers=1)
    pack("anew", "again", workers=1)
    for dataset, source, files in [("anew", ["src", "week2"], 3), ("again", "week2", 1), ("anew", "data", 2)]:
        report = verify(dataset, source=source)
        assert (report.problems, report.values_only, report.can_delete_source) == ([], files, False)
    pack(write_tree("week3", pictures("cat/3.jpg")), "anew", append=True, workers=1)
    assert verify("anew", source="week3").problems == verify("anew", source="data").problems == []
    write_tree("src", {"cat/1.jpg": picture(colour=(0, 0, 200)), "cat/9.jpg": picture()})
    report = verify("anew", source="src")
    assert (report.ok, report.values_only, report.not_there) == (False, 1, 2)
    remove("data", ["cat/1.jpg"])
    assert not verify("again", source="data")


def test_a_packed_source_that_was_appended_is_read_without_the_options_for_files():
    add(pictures("cat/1.jpg", "dog/1.jpg"), images=ImageOptions(resize=8), layout=Layout(label="folder"))
    pack(write_tree("week2", pictures("ant/2.jpg", "cat/2.jpg")), "packed", workers=1)
    pack("packed", "data", append=True, workers=1)
    assert verify("data", source="packed").problems == []
    update("packed", [{"__key__": "ant/2.jpg", "label": "cat"}], workers=1)
    assert not verify("data", source="packed")


def test_preview_and_index_take_a_changed_dataset():
    add(week(1, split="train/") | week(1, split="val/"))
    add(week(2, ("ant",), split="train/"))
    remove("data", ["train/cat/w1-0.jpg"])
    before = info("data").fingerprint
    assert cli("preview", "data").stdout.startswith("Drew 15 samples")
    cli("index", "data", status=None)
    assert info("data").fingerprint == before


def test_a_changed_dataset_is_listed_and_verified_in_any_store(new_url):
    url = new_url()
    pack(write_tree("src", week(1, split="train/") | week(1, split="val/")), url, workers=1)
    remove(url, ["val/cat/w1-0.jpg"])
    assert verify(url).problems == []
    assert info(url).class_counts["val"] == {"cat": 3, "dog": 4}
    assert (ls(url).num_rows, unpack(url, "back", keys=["val/dog/w1-1.jpg"]).files) == (15, 1)
