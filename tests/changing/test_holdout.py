"""`--holdout` makes stratified splits, and an append continues them."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiinfra_data import ImageOptions, Layout, PackedDataset, pack, verify
from aiinfra_data.errors import UsageError
from aiinfra_data.sources.description.flags import flags_of, layout_of_flags
from aiinfra_data.sources.files.places import Folder
from aiinfra_data.sources.layout.sides import OPEN, choose_sides
from tests.support import (
    class_files,
    cli,
    dataset_bytes,
    picture,
    split_sizes,
    suggested_commands,
    write_tree,
    zip_bytes,
)


def held_out(source, output="out", **layout):
    pack(source, output, layout=Layout(**layout), workers=1)
    return split_of_keys(output)


def split_of_keys(url):
    return {sample["__key__"]: name for name in split_sizes(url) for sample in PackedDataset(url, split=name)}


def class_counts(splits, name):
    return Counter(key.split("/")[-2] for key, split in splits.items() if split == name)


def dealt(shares, labels, groups=None, sides=None):
    count = len(labels)
    return choose_sides(
        np.array(shares),
        np.full(count, OPEN) if sides is None else sides,
        np.array(labels),
        np.arange(count) if groups is None else np.array(groups),
        np.random.default_rng(count).integers(0, 2**64, count, np.uint64),
    )


def errors(shares, labels, sides):
    """Gives for each class and side how many samples it has too many."""
    counts = np.zeros((max(labels) + 1, len(shares)))
    np.add.at(counts, (labels, sides), 1)
    return counts - np.outer(np.bincount(labels), shares)


SHARES = st.lists(st.integers(1, 30), min_size=1, max_size=3).map(lambda p: [n / 100 for n in (*p, 100 - sum(p))])
LABELS = st.lists(st.tuples(st.integers(1, 25), st.integers(1, 60)), min_size=1, max_size=4).map(
    lambda kinds: [n for n, size in enumerate(size for size, times in kinds for _ in range(times)) for _ in range(size)]
)


@settings(max_examples=150, deadline=None)
@given(SHARES, LABELS)
def test_each_class_and_the_whole_keep_their_shares(shares, labels):
    off = errors(shares, labels, dealt(shares, labels))
    assert np.abs(off).max() < 1
    assert np.abs(off.sum(axis=0)).max() <= len(shares) / 2 - 0.499


@settings(max_examples=60, deadline=None)
@given(st.integers(1, 60), st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=30), min_size=2, max_size=8))
def test_samples_that_come_later_restore_the_shares_and_move_none(percent, weeks):
    shares, labels, sides = [percent / 100, 1 - percent / 100], [], np.zeros(0, np.int64)
    for week in weeks:
        labels += week
        before, sides = sides, dealt(shares, labels, sides=np.append(sides, [OPEN] * len(week)))
        assert (sides[: len(before)] == before).all()
        assert np.abs(errors(shares, labels, sides)).max() < 1


@pytest.mark.parametrize("alone", [0, 40])
def test_groups_stay_together_and_reach_both_sides(alone):
    groups = [*range(200), *range(200), *range(200, 200 + alone)]
    labels = [group % 4 for group in groups]
    sides = dealt([0.25, 0.75], labels, groups)
    assert (sides[:200] == sides[200:400]).all()
    assert np.abs(errors([0.25, 0.75], labels, sides)).max() <= 1


def test_a_pack_is_stratified_keeps_its_keys_and_records_the_shares():
    files = class_files(90, size=50)
    splits = held_out(write_tree("src", files), holdout={"val": "10%", "test": 0.2})
    assert splits.keys() == files.keys()
    assert class_counts(splits, "val") == {"c0": 3, "c1": 3, "c2": 3}
    assert class_counts(splits, "test") == {"c0": 6, "c1": 6, "c2": 6}
    assert split_sizes("out")["train"] == 63
    assert b'"holdout"' in dataset_bytes("out")[".aiinfra/manifest.json"]
    assert pack("src", "out", layout="{holdout = {test = '20%', val = 0.1}}", workers=1).status == "up to date"


def test_the_order_of_the_source_does_not_matter():
    files = class_files(40, size=50)
    rows = [{"__key__": key, "image": data, "label": key[:2]} for key, data in files.items()]
    random.Random(1).shuffle(rows)
    write_tree(".", {"src.zip": zip_bytes(dict(reversed(files.items())))})
    pack(write_tree("src", files), "whole", workers=1)
    sources = ["src", "src.zip", rows, "whole", PackedDataset("whole").subset(1.0)]
    first, *others = (held_out(source, f"out{n}", holdout={"val": 0.3}) for n, source in enumerate(sources))
    assert all(other == first for other in others)


@pytest.mark.parametrize("is_packed", [False, True])
def test_equal_files_land_on_one_side_also_across_classes(is_packed):
    files = class_files(30, size=50)
    copies = {key: f"c{n % 2}/copy{n}.jpg" for n, key in enumerate(files)}
    source = write_tree("src", files | {copy: files[key] for key, copy in copies.items()})
    if is_packed:
        source = pack(source, "whole", workers=1) and "whole"
    splits = held_out(source, holdout={"val": 0.5})
    assert all(splits[key] == splits[copy] for key, copy in copies.items())
    assert 28 <= split_sizes("out")["val"] <= 32


def test_equal_pictures_are_found_after_they_were_decoded():
    files = {f"a/{n}.png": picture(kind="PNG", colour=(n // 2, 0, 0)) for n in range(20)}
    layout, images = Layout(holdout={"val": 0.4}), ImageOptions(pixels=True)
    pack(write_tree("src", files), "out", layout=layout, images=images, workers=1)
    splits = split_of_keys("out")
    assert all(splits[f"a/{n}.png"] == splits[f"a/{n + 1}.png"] for n in range(0, 20, 2))
    assert split_sizes("out")["val"] == 8


def test_a_shared_mask_or_caption_glues_nothing():
    files = {}
    for n in range(20):
        files |= {f"img/{n}.jpg": b"%02d" % n, f"seg/{n}.png": b"blank" * 9, f"text/{n}.txt": "a photo " * 20}
    fields = {"mask": "seg/{id}.png", "image": "img/{id}.jpg", "caption": "text/{id}.txt"}
    held_out(write_tree("src", files), fields=fields, holdout={"val": 0.25})
    assert split_sizes("out") == {"train": 15, "val": 5}


def test_only_files_whose_sizes_collide_are_read_for_the_plan(monkeypatch):
    read, read_into = [], Folder.read_into
    monkeypatch.setattr(Folder, "read_into", lambda *given: read.extend(given[1].names) or read_into(*given))
    files = {f"c{n % 2}/{n}.jpg": b"x" * n for n in range(1, 11)} | {"c0/other.jpg": b"yyy"}
    pack(write_tree("src", files), "out", layout=Layout(holdout={"val": 0.3}), workers=1, dry_run=True)
    assert sorted(read) == [b"c0/other.jpg", b"c1/3.jpg"]


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        (["train", "test"], {"train": 15, "val": 5, "test": 20}),
        (["training", "testing"], {"training": 15, "val": 5, "testing": 20}),
        (["test"], {"test": 15, "val": 5}),
    ],
)
def test_it_is_taken_from_the_training_split_or_the_only_one(folders, sizes):
    source = write_tree("src", [f"{folder}/c{n % 2}/{n}.jpg" for folder in folders for n in range(20)])
    held_out(source, holdout={"val": 0.25}, splits=1)
    assert split_sizes("out") == sizes


@pytest.mark.parametrize(
    ("folders", "holdout", "words"),
    [
        (["train", "val"], {"val": 0.5}, "has a split val already"),
        (["dev", "test"], {"val": 0.5}, "splits are dev, test"),
        (["train"], {"val": 0.01}, "leave val empty, with 1% of 4 samples"),
        (["train"], {"val": 0.99}, "leave train empty"),
    ],
)
def test_a_holdout_that_cannot_be_made_is_refused(folders, holdout, words):
    source = write_tree("src", [f"{folder}/c{n % 2}/{n}.jpg" for folder in folders for n in range(4)])
    with pytest.raises(UsageError, match=words):
        held_out(source, holdout=holdout)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        *(([f"val={share}"], "the share") for share in ("10", "100%", "0", "-5%", "nan", "inf", "ten", "", "1e-999")),
        (["a=70%", "b=20%", "c=10%"], "add up to 100%"),
        (["10%"], "needs the name"),
        (["val=1%", "val=2%"], "twice"),
        (["train=80%"], "keeps the rest"),
        (["../val=10%"], "cannot be the name"),
    ],
)
def test_wrong_shares_are_refused(words, problem):
    with pytest.raises(UsageError, match=problem):
        layout_of_flags([each for word in words for each in ("--holdout", word)])


def test_flags_give_the_same_layout_again():
    layout = Layout(holdout={"val": "7%", "test": 0.125})
    assert layout_of_flags(flags_of(layout)) == layout == Layout(holdout={"test": "12.5%", "val": 0.07})
    assert "holdout" not in Layout().to_json()


def test_equal_small_arrays_glue_nothing():
    held_out([{"text": f"row {n}", "one_hot": np.eye(2)[n % 2]} for n in range(20)], holdout={"val": 0.2})
    assert split_sizes("out") == {"train": 16, "val": 4}


def test_appends_restore_the_shares_move_nothing_and_keep_equal_files_together():
    files = list(class_files(90, size=50).items())
    splits = held_out(write_tree("src", dict(files[:21])), holdout={"val": 0.2})
    for end in (24, 50, 90):
        pack(write_tree("src", dict(files[:end])), "out", append=True, workers=1)
        before, splits = splits, split_of_keys("out")
        assert before.items() < splits.items()
        totals = Counter(key[:2] for key in splits)
        assert all(abs(class_counts(splits, "val")[name] - 0.2 * total) < 1 for name, total in totals.items())
    pack(write_tree("src", {f"{key}.copy.jpg": data for key, data in files}), "out", append=True, workers=1)
    after = split_of_keys("out")
    assert all(after[f"{key}.copy.jpg"] == split for key, split in splits.items())


def test_an_append_leaves_the_sources_other_splits_alone():
    names = [f"{folder}/c{n % 2}/{n}.jpg" for n in range(20) for folder in ("train", "test")]
    held_out(write_tree("src", names[:20]), holdout={"val": 0.2})
    pack(write_tree("src", names), "out", append=True, workers=1)
    assert split_sizes("out") == {"train": 16, "val": 4, "test": 20}
    assert all(key.startswith("test") == (split == "test") for key, split in split_of_keys("out").items())


def test_the_source_is_verified_also_after_an_append():
    files = class_files(30, size=50)
    pack(write_tree("src", dict(list(files.items())[:20])), "whole", workers=1)
    held_out("whole", "again", holdout={"val": 0.2})
    assert verify("again", source="whole").problems == []
    write_tree(".", {"classes.txt": "c2\nc1\nc0\n"})  # With a file of classes, samples are compared as well as files.
    held_out("src", holdout={"val": 0.2}, classes="classes.txt")
    assert verify("out", source="src").problems == []
    pack(write_tree("src", files), "out", append=True, workers=1)
    assert verify("out", source="src").problems == []


def test_a_doubtful_source_gets_the_same_offers_and_they_keep_the_holdout():
    files = [f"{folder}/{n}.{kind}" for n in range(20) for folder, kind in (("images", "jpg"), ("masks", "png"))]
    plain = suggested_commands(cli("pack", write_tree("src", files), "-o", "out", status=2))
    offered = suggested_commands(cli("pack", "src", "-o", "out", "--holdout", "val=25%", status=2))
    assert len(offered) == len(plain)
    cli(*offered[0])
    assert split_sizes("out") == {"train": 15, "val": 5}
