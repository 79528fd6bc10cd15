"""Compares shipped layouts with torchvision's loaders, which read the same miniatures."""

import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from aiinfra_data import PackedDataset
from tests.datasets.registry import MINIATURES
from tests.support import cli

pytestmark = pytest.mark.cluster  # Importing torchvision takes many seconds.


@pytest.fixture
def datasets(monkeypatch):
    """Returns torchvision's loaders, less their checksums, which no miniature can have."""
    from torchvision import datasets

    for module in (datasets.celeba, datasets.omniglot, datasets.places365):
        monkeypatch.setattr(module, "check_integrity", lambda *arguments, **options: True)
    return datasets


def pack_from(name, folder):
    """Builds the miniature in the folder where torchvision looks for it."""
    MINIATURES[name].build(Path("root", folder))
    cli("pack", "root", "--layout", MINIATURES[name].layout, "-o", "out")


def pixels(picture):
    return (Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture).convert("RGB").tobytes()


def assert_same(theirs, split, target, convert=lambda value: value):
    """Both must give the same pictures, each with the same target."""
    ours = sorted((pixels(sample["image"]), target(sample)) for sample in PackedDataset("out", split=split))
    assert ours == sorted((pixels(picture), convert(value)) for picture, value in theirs)


@pytest.mark.parametrize(
    ("name", "folder", "loader", "splits"),
    [
        ("dtd", "dtd", "DTD", "train val test"),
        ("fgvc_aircraft", "", "FGVCAircraft", "train val test"),
        ("food101", "food-101", "Food101", "train test"),
        ("gtsrb", "gtsrb", "GTSRB", "train test"),
        ("oxford_pets", "oxford-iiit-pet", "OxfordIIITPet", "trainval test"),
    ],
)
def test_the_ids_of_classes(datasets, name, folder, loader, splits):
    pack_from(name, folder)
    for split in splits.split():
        assert_same(getattr(datasets, loader)("root", split), split, lambda sample: sample["label"])


def test_places365(datasets):
    pack_from("places365", "")
    for theirs, ours in {"train-standard": "train", "val": "val"}.items():
        assert_same(datasets.Places365("root", theirs, small=True), ours, lambda sample: sample["label"])


def test_celeba(datasets):
    def numbers(sample):
        return [sample["identity"], sample["x_1"], sample["lefteye_x"], sample["Smiling"] > 0]

    pack_from("celeba", "celeba")
    for split in ("train", "valid", "test"):
        theirs = datasets.CelebA("root", split, ["identity", "bbox", "landmarks", "attr"])
        assert_same(theirs, split, numbers, lambda each: [int(each[0]), int(each[1][0]), int(each[2][0]), each[3][2]])


def test_cityscapes(datasets):
    pack_from("cityscapes", "")
    for split in ("train", "val", "test"):
        for kind, field in {"semantic": "mask", "instance": "instances", "color": "color"}.items():
            theirs = datasets.Cityscapes("root", split, target_type=kind)
            assert_same(theirs, split, lambda sample, field=field: pixels(sample[field]), pixels)


def test_voc_for_segmentation(datasets):
    pack_from("voc_segmentation", "")
    for split in ("train", "val"):
        assert_same(datasets.VOCSegmentation("root", "2012", split), split, lambda each: pixels(each["mask"]), pixels)


def test_voc_for_detection(datasets):
    def named_file(sample):
        return ElementTree.fromstring(sample["boxes"]).findtext("filename")

    pack_from("voc", "")
    for split in ("train", "val"):
        theirs = datasets.VOCDetection("root", "2012", split)
        assert_same(theirs, split, named_file, lambda boxes: boxes["annotation"]["filename"])


def test_omniglot(datasets):
    pack_from("omniglot", "omniglot-py")
    ours = {pixels(sample["image"]): sample["label"] for sample in PackedDataset("out", split="background")}
    theirs = datasets.Omniglot("root", loader=Image.open)
    # Their ids follow the order of the folder's listing, so only the groups can be compared.
    pairs = {(ours.pop(pixels(picture)), label) for picture, label in theirs}
    assert not ours
    assert len(pairs) == len({our for our, _ in pairs}) == len({their for _, their in pairs}) == 2
