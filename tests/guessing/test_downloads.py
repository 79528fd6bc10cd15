"""Packs miniatures of real downloads with no flag, and then follows the offers, as a user would."""

import codecs
import re

import pytest

from aiinfra_data.sources import verdict
from tests.datasets.miniature import assert_right, samples_by_split
from tests.datasets.registry import MINIATURES, REPORTED
from tests.support import cli, suggested_commands, write_tree

PACK = ["pack", "src", "-o", "out", "--workers", "1"]
# These words mean the same in any dataset. All other words in the names of files are its own.
COMMON = re.compile(
    "train|training|trainval|val|valid|validation|dev|test|testing|list|split|partition|part|patient|study|images?|imgs?"
    "|masks?|labels?|annotations|ground|truth|metadata|sample|submission|readme|license|unsup|clip|rgb|depth|seg"
    "|segmentation|fold|evaluation|index",
    re.I,
)
# Nothing in these files shows that the guess is not what is meant. Only knowing the dataset does.
ONLY_KNOWN = {
    "ag_news": "the first of three unnamed columns is the label",
    "caltech101": "one class is left out by custom",
    "kitti": "its labels are a download of their own",
    "spoken_digits": "a digit in each name is the label",
    "vctk": "two microphones make one sample",
}
AUDITED = [name for name in MINIATURES if name not in ONLY_KNOWN]


@pytest.fixture
def no_shipped_layouts(monkeypatch):
    monkeypatch.setattr(verdict, "marked_layouts", lambda listing: [])


def is_right(name):
    try:
        assert_right(MINIATURES[name].right, "out")
    except AssertionError:
        return False
    return True


def assert_true_if_incomplete(name, result):
    """The samples, the sizes of the splits and the labels that are there must be right, and a note must warn."""
    right = MINIATURES[name].right
    if not right.splits:
        assert all(word in result.stderr for word in right.refusal)
        return bool(right.refusal)
    by_split = samples_by_split("out")
    kept = [
        [one for one in each if not right.ignored or right.ignored not in one["__key__"]] for each in by_split.values()
    ]
    sizes = sorted(filter(None, map(len, kept)))
    assert sum(sizes) == sum(right.splits.values()) + right.apart
    assert right.apart or sizes == sorted(right.splits.values())
    labels = {one.get("label") for each in kept for one in each} - {None}
    assert right.any_labels or len(labels) in (0, len(right.labels.keys() - {None}))
    return "Note:" in result.stderr


def follow_offers(name):
    """Returns whether no flag, or else the first offer, gives the right result. Every offer must work as it says."""
    result = cli(*PACK, status=None)
    assert result.exit_code in (0, 2), result.stderr
    if result.exit_code == 0 and is_right(name):
        return True
    if result.exit_code == 0:
        assert assert_true_if_incomplete(name, result), "The result is incomplete, and no note says so."
    commands = suggested_commands(result)
    assert len(commands) <= 4
    promised = re.findall(r"^    (\d+) samples?;", result.stderr, re.M)
    outcomes = []
    for command, samples in zip(commands, promised, strict=True):
        cli(*command, "--overwrite")
        assert sum(map(len, samples_by_split("out").values())) == int(samples)
        outcomes.append(is_right(name))
    return outcomes[:1] == [True]


@pytest.mark.parametrize("name", REPORTED)
def test_a_download_is_packed_rightly_with_no_flag_or_by_the_first_offer_or_is_refused(name):
    miniature = MINIATURES[name]
    miniature.build("src")
    if miniature.right.splits and name not in ("frame_folders", "samples_on_last_axis"):
        assert follow_offers(name)
    else:
        message = cli(*PACK, status=0 if name == "empty_metadata" else 2).stderr
        assert all(word in message for word in miniature.right.refusal)


@pytest.mark.parametrize("name", AUDITED)
def test_no_download_is_silently_wrong_without_the_shipped_layouts(name, no_shipped_layouts):
    MINIATURES[name].build("src")
    follow_offers(name)


def renamed(files):
    """Replaces the dataset's own words, in the names of its files and wherever its text files repeat them."""
    stems = " ".join(re.sub(r"(\.\w{1,7})+(?=/|$)", "", name) for name in files)
    word = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
    own = {each for each in word.findall(stems) if not COMMON.fullmatch(each) and len(each) > 2}
    own -= {extension for name in files for extension in name.rpartition("/")[2].split(".")[1:]}

    def rename(text):
        return word.sub(lambda match: codecs.encode(match[0], "rot13") if match[0] in own else match[0], text)

    return {rename(name): rename(data) if isinstance(data, str) else data for name, data in files.items()}


@pytest.mark.parametrize("name", [name for name in AUDITED if name != "ucf101"])  # Its lists are in a zip.
def test_no_download_is_silently_wrong_under_other_names(name, no_shipped_layouts):
    write_tree("src", renamed(MINIATURES[name].files()))
    result = cli(*PACK, status=None)
    assert result.exit_code in (0, 2), result.stderr
    if result.exit_code == 0:
        assert_true_if_incomplete(name, result)
