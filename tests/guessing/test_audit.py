"""Holds the audit to both sides: it must doubt what would be wrong, and leave alone what is right."""

import json
import pickle
import shlex

import pytest

from aiinfra_data import AmbiguousSourceError, Layout, pack
from tests.support import class_names, cli, cli_json, picture, samples_of, split_sizes, suggested_commands, write_tree

PHOTO, MASK = picture(), picture(kind="PNG", mode="L", colour=1)
PACK = ["pack", "src", "-o", "out", "--workers", "1"]


def tree(*folders, name="{n}.jpg", count=5):
    return {
        f"{folder}/{name.format(n=n, folder=folder.rpartition('/')[2])}": PHOTO
        for folder in folders
        for n in range(count)
    }


def table(header, row, count=5):
    return "\n".join([header, *(row.format(n=n) for n in range(count))]) + "\n"


RIGHT_AS_THEY_ARE = {
    "digits": tree(*"0123456789"),
    "ids": tree("n01440764", "n01443537", "n01484850", name="{folder}_{n}.JPEG"),
    "padded numbers": tree("00000", "00001", "00002", name="00000_0000{n}.jpg"),
    "identities": tree("0000045", "0000099", name="00{n}.jpg"),
    "subjects": tree("s1", "s2", "subject03"),
    "numbered classes": tree("class_0", "class_1", "class_2"),
    "classes that splits do not share": tree("train/ant", "train/bee", "test/cow", "test/dog"),
    "nested classes": tree("Greek/character01", "Greek/character02", "Latin/character01"),
    "with and without": tree("with_mask", "without_mask"),
    "one class named like a role": tree("hat", "mask", "scarf", "shoe", "sock", "tie"),
    "one class named like a split": tree("boat", "bus", "car", "cart", "plane", "BulletTrain"),
    "a format for each class": tree("real") | {f"fake/{n}.png": picture(kind="PNG") for n in range(5)},
    "two media": tree("cat") | tree("dog", name="bark{n}.wav"),
    "one array a file": tree("cat", "dog", name="{n}.npy"),
    "texts": tree("pos", "neg", name="{n}.txt"),
    "names of people": tree("Ann_Lee", "Bo_Li", name="{folder}_000{n}.jpg"),
    "a camera's names": {f"{word}_{n}.jpg": PHOTO for word in ("IMG", "DSC") for n in range(5)},
    "a list of classes": tree("cat", "dog") | {"classes.txt": "cat\ndog\n", "README.md": "1.jpg 2.jpg 3.jpg"},
    "lists beside split folders": tree("train/a", "train/b", "val/a") | {"train.txt": "train/a/1.jpg\ntrain/b/2.jpg\n"},
    "a column with one split": {f"{n}.jpg": PHOTO for n in range(5)}
    | {"metadata.csv": table("file_name,split", "{n}.jpg,train")},
    "folds in a column": {f"{n}.jpg": PHOTO for n in range(5)}
    | {"metadata.csv": table("file_name,fold", "{n}.jpg,{n}")},
    "a test file with fewer columns": {
        "train.csv": table("id,text,score", "{n},a,1"),
        "test.csv": table("id,text", "{n},b"),
    },
    "kinds of commits": {"rows.csv": "n,type\n1,test\n2,dev\n3,docs\n4,fix\n"},
    "classes that are named like versions": tree("clean", "dirty"),
    "identities with counted pictures": tree("000", "001", name="{folder}00{n}.jpg"),
    "clips of one video": {f"run/v_run_g0{group}_c0{n}.avi": "x" for group in range(5) for n in range(4)}
    | tree("sit", name="{n}.avi"),
    "texts about trains": {"rows.csv": "vehicle,n\ntrain,1\nbus,2\ncar,3\n"},
}


@pytest.mark.parametrize("case", RIGHT_AS_THEY_ARE)
def test_what_is_right_packs_with_no_doubt(case):
    report = pack(write_tree("src", RIGHT_AS_THEY_ARE[case]), "out", dry_run=True, workers=1)
    assert [note for note in report.notes if "class folders are numbers" not in note] == []
    assert report.offers == []


# Each gives the files, words of the problem, and what the first offer must give.
WRONG = {
    "folds": (tree("fold1", "fold2"), "folds", "10 samples"),
    "thousands": ({f"0{k}000/0{k}00{n}.png": PHOTO for k in range(2) for n in range(3)}, "shards", "6 samples"),
    "masks in a folder of any name": (tree("a") | {f"b/{n}.png": MASK for n in range(5)}, "pair up", "5 samples"),
    "masks with any suffix": (tree("x") | {f"x/{n}_b.png": MASK for n in range(5)}, "pair up", "5 samples"),
    "sounds and pictures": (tree("a") | tree("b", name="{n}.wav"), "pair up", "5 samples"),
    "masks in each class": (
        tree("flu/images", "ok/images") | {f"{kind}/masks/{n}.png": MASK for kind in ("flu", "ok") for n in range(5)},
        "pair up",
        "10 samples; 2 classes: flu, ok",
    ),
    "masks for training only": (
        tree("train_images")
        | tree("test_images", name="t{n}.jpg")
        | {f"train_masks/{n}_mask.gif": MASK for n in range(5)},
        "pair up",
        "10 samples; train 5, test 5",
    ),
    "splits in names": (
        tree("cat", "dog", name="train_{n}.jpg") | tree("cat", name="test_{n}.jpg"),
        "names of the files",
        "15 samples; train 10, test 5; 2 classes: cat, dog",
    ),
    "a column of any name": (
        {"a.csv": "x,Usage\n1,Training\n2,PublicTest\n3,Training\n"},
        "Usage",
        "3 samples; Training 2, PublicTest 1",
    ),
    "a truth value": (
        tree("x") | {"t.csv": table("file,is_valid", "{n}.jpg,False", 4) + "4.jpg,True\n"},
        "gives splits",
        "5 samples; train 4, valid 1",
    ),
    "one list": (
        tree("a", "b") | {"test.txt": "a/1.jpg\nb/1.jpg\n"},
        "test.txt",
        "10 samples; train 8, test 2; 2 classes: a, b",
    ),
    "long ids in sibling folders": (tree("mix", "s1", "s2", name="270-128104-000{n}.wav"), "pair up", "5 samples"),
    "two versions": (
        tree("train/hazy", "train/clear", "val/hazy", "val/clear"),
        "pair up",
        "10 samples; train 5, val 5",
    ),
    "two dates and a mask": (tree("A", "B", "label"), "pair up", "5 samples"),
    "masks beside their split": (
        tree("train", "trainannot", "val", "valannot"),
        "pair up",
        "10 samples; train 5, val 5",
    ),
    "a second mask for a few": (
        {f"{kind}/x ({n}){end}.png": MASK for kind in "ab" for n in range(4) for end in ("", "_mask")}
        | {"a/x (1)_mask_1.png": MASK},
        "pair up",
        "8 samples; 2 classes: a, b",
    ),
    "a folder for each sample": (
        {f"{song}/{n}.wav": "x" for song in "abc" for n in ("mixture", "bass")},
        "same few",
        "3 samples",
    ),
    "classes below patients": (tree("10253/0", "10253/1", "10254/0", "10254/1"), "ids", "20 samples"),
    "a copy within itself": (tree("x/a", "x/b", "x/x/a", "x/x/b"), "twice", "10 samples; 2 classes: a, b"),
    "a chart among sounds": (tree("x", name="{n}.wav") | {"x/chart.png": PHOTO}, "no audio", "5 samples"),
    "a table with no extension": ({"iris": table("1.5,2,a", "{n}.5,3,b")}, "like a table", "6 samples"),
    "a class called train": (tree("bus", "car", "train"), "like splits", "15 samples; 3 classes: bus, car, train"),
    "a class called mask": (tree("mask", "no_mask"), "parts of a sample", "10 samples; 2 classes: mask, no_mask"),
    "a logo": (
        {"logo.png": PHOTO, "train.csv": table("a,b", "{n},x"), "test.csv": table("a,b", "{n},y")},
        "logo.png",
        "10 samples; train 5, test 5",
    ),
    "a table of arrays": (
        tree("x", name="case{n}.bin") | {"labels.csv": table("file,label", "case{n}.bin,{n}")},
        "would be the samples",
        "5 samples",
    ),
    "a submission": (
        {
            "train.csv": table("id,x,y", "{n},1,2"),
            "test.csv": table("id,x", "{n},1"),
            "sample_submission.csv": table("id,y", "{n},0"),
        },
        "contest",
        "10 samples; train 5, test 5",
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_guess_stops_and_the_first_offer_mends_it(case):
    files, problem, gives = WRONG[case]
    with pytest.raises(AmbiguousSourceError, match=problem) as caught:
        pack(write_tree("src", files), "out", workers=1)
    offer = caught.value.offers[0]
    assert offer.gives == gives
    report = pack("src", "out", layout=offer.layout, workers=1)
    assert (report.samples, report.splits, report.classes) == (offer.samples, offer.splits, offer.classes)
    cli("verify", "out", "--source", "src", status=int("--exclude" in offer.flags))


@pytest.mark.parametrize("case", ["folds", "thousands", "masks in a folder of any name", "a logo", "one list"])
def test_the_last_offer_is_the_way_past_a_false_alarm(case):
    write_tree("src", WRONG[case][0])
    cli(*suggested_commands(cli(*PACK, status=2))[-1])
    assert len(samples_of("out")) == sum(name.endswith((".jpg", ".png")) for name in WRONG[case][0])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {f"fold_{k}/{split}.csv": table("a,b", "{n},x") for k in range(2) for split in ("train", "test")},
            "fold's test",
        ),
        (
            {f"{task}/{split}.csv": table("a,label", "x,{n}") for task in "pq" for split in ("train", "test")},
            "one field",
        ),
        (tree("jpg") | {"setid.mat": "x"}, "setid.mat"),
        (
            tree("bear", "camel", "cow", "dog") | {"train.txt": "bear\ncow\n", "val.txt": "camel\ndog\n"},
            "may give splits",
        ),
    ],
)
def test_a_wrong_guess_stops_even_if_nothing_better_can_be_offered(files, words):
    with pytest.raises(AmbiguousSourceError, match=words):
        pack(write_tree("src", files), "out", workers=1)


def test_the_same_speakers_in_each_class_are_only_noted():
    report = pack(write_tree("src", tree("go", "no", name="0a7c2a8{n}_nohash_0.wav")), "out", workers=1)
    assert (report.classes, report.offers, len(report.notes)) == (["go", "no"], [], 1)


def test_classes_that_cross_two_facts_are_noted():
    write_tree("src", tree("photo/cat", "photo/dog", "sketch/cat", "sketch/dog"))
    report = cli_json(*PACK)
    assert (len(report["classes"]), report["offers"][0]["classes"]) == (4, ["cat", "dog"])


def test_a_few_large_files_are_not_taken_for_samples_in_silence():
    for name in ("a.bin", "b.bin"):
        with open(write_tree("src", {name: ""}) / name, "wb") as file:
            file.truncate(20 * 2**20)
    (command,) = suggested_commands(cli(*PACK, "--dry-run", status=2))
    assert cli_json(*command)["samples"] == 2


def test_what_is_described_is_never_stopped():
    write_tree("src", WRONG["one list"][0] | tree("fold1", "fold2"))
    report = pack("src", "out", layout=Layout(fields={"image": "{label}/{id}.jpg"}), workers=1)
    assert (report.classes, report.splits) == (["a", "b", "fold1", "fold2"], {})
    assert "test.txt" in report.notes[0]


def test_media_that_a_pattern_misses_are_named():
    write_tree("src", tree("a") | {"b/1.png": MASK})
    assert "b/1.png" in cli(*PACK, "--field", "image=a/{id}.jpg").stderr


@pytest.mark.parametrize("name", ["sample_submission.csv", "answers.csv"])
def test_a_submission_is_never_offered(name):
    labels = table("id,label", "a{n}.jpg,{n}")
    write_tree("src", tree("train", name="a{n}.jpg") | tree("test", name="b{n}.jpg"))
    write_tree("src", {"train.csv": labels, name: table("id,label", "b{n}.jpg,4")})
    assert [offer["flags"] for offer in cli_json(*PACK)["offers"]] == [["--table", "train.csv"]]


def test_a_table_that_cannot_be_joined_is_named_but_not_offered():
    write_tree("src", tree("x", "y", name="a{n}.jpg") | {"t.csv": table("file,kind", "a{n}.jpg,k")})
    report = cli_json(*PACK)
    assert (report["notes"], report["offers"]) == (["t.csv names samples but was not joined."], [])


def test_an_offer_says_so_if_a_table_names_files_that_are_missing():
    write_tree("src", tree("x", name="a{n}.jpg") | {"t.csv": table("file,kind", "a{n}.jpg,k", count=6)})
    (offer,) = pack("src", "out", dry_run=True).offers
    assert "files are missing" in offer.meaning
    assert "1 of the 6 rows" in pack("src", "out", layout=offer.layout).notes[0]


def test_the_offer_of_a_note_works_after_the_pack_has_finished():
    write_tree("src", tree("train/cat", "train/dog") | tree("val", name="v{n}.jpg"))
    write_tree("src", {"val.csv": table("file,kind", "v{n}.jpg,dog")})
    result = cli(*PACK)
    assert result.stderr.count("Note:") == 1
    cli(*suggested_commands(result)[0])
    assert (class_names("out")["train/cat/1.jpg"], class_names("out")["val/v1.jpg"]) == ("cat", "dog")


def test_json_has_the_offers_as_data():
    write_tree("src", WRONG["one list"][0])
    offer = cli_json(*PACK, status=2)["offers"][0]
    assert (offer["samples"], offer["splits"], offer["classes"]) == (10, {"train": 8, "test": 2}, ["a", "b"])
    program, *words = shlex.split(offer["command"])
    assert (program, json.loads(cli("pack", *words).stdout)["samples"]) == ("aiinfra-pack", 10)
    assert split_sizes("out") == offer["splits"]


def test_the_error_keeps_its_readings_as_pairs_and_survives_pickling():
    with pytest.raises(AmbiguousSourceError) as caught:
        pack(write_tree("src", WRONG["folds"][0]), "out", workers=1)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert [flags for _, flags in copy.readings] == [("--label", "none"), ("--label", "folder")]
    assert (copy.offers, str(copy)) == (caught.value.offers, str(caught.value))


def test_the_example_shows_the_start_of_a_text():
    write_tree(
        "src", {"1.jpg": PHOTO, "1.txt": "a sleeping cat " * 9, "metadata.csv": "file_name,note\n1.jpg,\x1b[0mhi\n"}
    )
    example = next(line for line in cli(*PACK).stdout.splitlines() if line.startswith("Example"))
    assert "txt=a sleeping cat a sleeping cat" in example
    assert "note=\\x1b[0mhi" in example
    assert len(example) < 160


def test_a_table_with_an_open_quote_is_offered_with_all_its_rows():
    write_tree("src", tree("x", name="a{n}.jpg", count=4))
    write_tree("src", {"t.tsv": 'file\ttext\na0.jpg\t"one\na1.jpg\ttwo"\na2.jpg\tx\na3.jpg\ty\n'})
    texts = set()
    for offer in cli_json(*PACK)["offers"]:
        cli(*PACK, "--overwrite", *offer["flags"])
        texts.add(samples_of("out")["x/a1.jpg"]["text"])
    assert 'two"' in texts
