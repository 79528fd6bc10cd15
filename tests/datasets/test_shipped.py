"""Checks each shipped layout against the miniatures of its dataset, and its markers against all the others."""

import fnmatch
import io
import re
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest

from aiinfra_data import layouts
from tests.datasets.miniature import Right, assert_right
from tests.datasets.registry import MINIATURES, check
from tests.datasets.reported_classes import WORDNET_IDS
from tests.support import cli, write_tree

DESCRIBED = [name for name, each in MINIATURES.items() if each.layout]
EXCLUDED_FILES = {"esc50": 1, "ham10000_with_copies": 12, "market1501": 2, "speech_commands": 2}
OF_ONE_DOWNLOAD = {"voc", "voc-segmentation"}


def test_every_layout_has_a_miniature_and_says_what_it_is():
    assert {each.name for each in layouts()} == {MINIATURES[name].layout for name in DESCRIBED}
    for each in layouts():
        assert each.markers
        assert 0 < len(each.about) <= 80
        assert each.text.startswith("# Checked against ")


@pytest.mark.parametrize("name", DESCRIBED)
def test_a_layout_packs_its_miniature_inside_other_folders(name):
    MINIATURES[name].build("src/data_sets/download")
    cli("pack", "src", "--layout", MINIATURES[name].layout, "-o", "out")
    check(name, "out")


@pytest.mark.parametrize("name", DESCRIBED)
def test_a_layout_packs_its_miniature_and_loses_nothing(name):
    MINIATURES[name].build("src")
    cli("pack", "src", "--layout", MINIATURES[name].layout, "-o", "out")
    check(name, "out")
    # Verify rightly fails on the files that a layout excludes, and must find no other fault.
    excluded = EXCLUDED_FILES.get(name, 0)
    verified = cli("verify", "out", "--source", "src", status=1 if excluded else 0)
    assert not excluded or f"Failed: {excluded} problem" in verified.output
    assert not excluded or "it is excluded" in verified.output


def members_of(name, data):
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {member: archive.read(member) for member in archive.namelist()}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def paths_in(files, top):
    """Yields all files and folders. An archive is a folder without its extension."""
    for name, data in files.items():
        folder = re.sub(r"\.(zip|tar|tgz|tar\.gz)$", "", name)
        if folder == name:
            yield from map(str, [top / name, *(top / name).parents])
        else:
            yield from paths_in(members_of(name, data), top / folder)


@pytest.mark.parametrize("name", MINIATURES)
def test_only_the_markers_of_its_own_layout_match_a_miniature(name):
    paths = {path.lower() for path in paths_in(MINIATURES[name].files(), PurePosixPath("/"))}
    marked = {
        each.name for each in layouts() if all(fnmatch.filter(paths, f"*/{marker.lower()}") for marker in each.markers)
    }
    own = {MINIATURES[name].layout} - {None}
    assert marked == (OF_ONE_DOWNLOAD if own & OF_ONE_DOWNLOAD else own)


def test_a_list_adds_the_labels_that_imagenets_tars_lack():
    MINIATURES["imagenet_tars"].build("src")
    wanted = {f"ILSVRC2012_val_{n:08}.JPEG": wnid for n, wnid in enumerate(reversed(WORDNET_IDS), 1)}
    write_tree(".", {"val.txt": "".join(f"{name} {wnid}\n" for name, wnid in wanted.items())})
    cli("pack", "src", "--layout", "imagenet", "--table", "val.txt", "-o", "out")
    assert_right(Right({"train": 6, "val": 3}, dict.fromkeys(WORDNET_IDS, 3), label_of=wanted), "out")
