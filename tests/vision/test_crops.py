"""Compares the crops with Pillow, for every kind of picture that ImageFolder takes."""

import io
import random

import numpy as np
import pytest
import torch
from PIL import Image

from aiinfra_data import SourceError, UsageError
from aiinfra_data.vision import CenterCrop, RandomResizedCrop, normalize


def photo(width=200, height=150):
    """Has detail at every scale, so that a shift by part of a pixel shows."""
    generator = np.random.default_rng(0)
    layers = [
        Image.fromarray(generator.integers(0, 256, (height // step + 1, width // step + 1, 3), np.uint8))
        for step in (1, 3, 9, 27)
    ]
    return Image.fromarray(np.mean([each.resize((width, height)) for each in layers], axis=0).astype(np.uint8))


def saved(picture, kind="JPEG", **options):
    data = io.BytesIO()
    picture.save(data, kind, **options)
    return data.getvalue()


def npy(array):
    data = io.BytesIO()
    np.save(data, array)
    return data.getvalue()


def by_pillow(picture, crop_box, size, resample=Image.Resampling.BILINEAR):
    left, top, right, bottom = (
        round(edge * side) for edge, side in zip(crop_box.tolist(), 2 * picture.size, strict=True)
    )
    pixels = np.array(picture.crop((min(left, right), top, max(left, right), bottom)).resize(size, resample))
    return pixels[:, ::-1] if left > right else pixels


def difference(tensor, pixels):
    return np.abs(tensor.permute(1, 2, 0).numpy().astype(int) - pixels)


FILES = {
    "full colour": lambda: saved(photo(), quality=95, subsampling=0),
    "half colour": lambda: saved(photo(201, 149), subsampling=2),
    "progressive": lambda: saved(photo(), progressive=True),
    "restart markers": lambda: saved(photo(), restart_marker_rows=1),
    "a thumbnail in its EXIF": lambda: saved(photo(), exif=b"Exif\0\0" + saved(photo(9, 9))),
    "bytes after its end": lambda: saved(photo()) + b"trailer",
    "grey": lambda: saved(photo().convert("L")),
    "CMYK": lambda: saved(photo().convert("CMYK")),
    "PNG": lambda: saved(photo(), "PNG"),
    "palette": lambda: saved(photo().convert("P"), "PNG"),
    "alpha": lambda: saved(photo().convert("RGBA"), "PNG"),
    "WebP": lambda: saved(photo(), "WEBP"),
    "one pixel": lambda: saved(photo(1, 1)),
    "a strip": lambda: saved(photo(900, 3)),
    "a camera's": lambda: saved(photo(1803, 1351), quality=92),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_random_crop_is_pillows_for_the_same_box(kind):
    data = FILES[kind]()
    picture, crop = Image.open(io.BytesIO(data)).convert("RGB"), RandomResizedCrop((48, 56), flip=0.5, keep_box=True)
    for seed in range(12):
        random.seed(seed)
        sample = crop({"image": data, "label": 3})
        assert (sample["image"].dtype, sample["image"].shape, sample["label"]) == (torch.uint8, (3, 48, 56), 3)
        errors = difference(sample["image"], by_pillow(picture, sample["crop_box"], (56, 48)))
        # The last row is the one that a decoder which stops early would spoil.
        assert max(errors.mean(), errors[-1].mean()) < (1 if kind == "a camera's" else 0.5)


@pytest.mark.parametrize("kind", FILES)
def test_a_centre_crop_is_the_middle_of_pillows_resized_picture(kind):
    data = FILES[kind]()
    picture = Image.open(io.BytesIO(data)).convert("RGB")
    width = int(64 * picture.width / picture.height)
    left = round((width - 56) / 2)
    expected = np.array(picture.resize((width, 64), Image.Resampling.BILINEAR))[4:60, left : left + 56]
    assert difference(CenterCrop(56, resize=64)({"image": data})["image"], expected).mean() < 1


def test_arrays_pil_images_and_tensors_give_what_the_file_gives_and_stay_as_they_are():
    pixels = np.array(photo())
    read_only = np.frombuffer(pixels.tobytes(), np.uint8).reshape(pixels.shape)
    values = [pixels, read_only, npy(pixels), photo(), torch.from_numpy(pixels).permute(2, 0, 1), saved(photo(), "PNG")]
    for value in values:
        cropped = CenterCrop(50)({"jpg": value})["jpg"]
        assert difference(cropped, np.array(photo())[50:100, 75:125]).max() == 0
        cropped.zero_()
    assert np.array_equal(pixels, photo())


def test_sixteen_bits_are_scaled():
    data = saved(Image.fromarray(np.full((9, 9), 32896, np.uint16)), "PNG")
    assert CenterCrop(4)({"image": data})["image"].unique().tolist() == [128]


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "array", "half size"])
def test_a_mask_gets_the_same_crop_with_its_own_values(mode):
    ids = (
        np.random.default_rng(1).choice([0, 7, 200 if mode != "I;16" else 60_000], (15, 20)).repeat(10, 0).repeat(10, 1)
    )
    whole = Image.fromarray(ids.astype(np.uint16 if mode == "I;16" else np.uint8))
    if mode == "P":
        whole.putpalette(bytes(range(256)) * 3)
    mask = {"array": ids.astype(np.int16), "half size": saved(whole.resize((100, 75), 0), "PNG")}.get(mode)
    sample = {"image": saved(photo()), "mask": saved(whole, "PNG") if mask is None else mask, "label": np.zeros((9, 4))}
    for seed in range(8):
        random.seed(seed)
        cropped = RandomResizedCrop(61, flip=0.5, keep_box=True)(sample)
        expected = by_pillow(Image.fromarray(ids.astype(np.int32)), cropped["crop_box"], (61, 61), 0)
        # Where a pixel's centre falls exactly on an edge, either side is as near.
        assert (cropped["mask"].numpy() != expected).mean() < 0.02
        assert cropped["label"] is sample["label"]


def test_only_what_lies_on_the_picture_is_taken_for_a_mask():
    others = {"attention_mask": np.ones((77, 77)), "annotations": np.ones((40, 17, 3)), "labels": b"<xml/>", "seg": 3}
    masks = {"mask": saved(photo(90, 90).convert("L"), "TGA"), "road_label": np.ones((90, 90), np.uint8)}
    cropped = CenterCrop(8)({"image": photo(90, 90), **others, **masks})
    assert all(cropped[name] is value for name, value in others.items())
    assert [cropped[name].shape for name in masks] == [(8, 8), (8, 8)]
    assert CenterCrop(8, masks=[])({"image": photo(), "mask": b"runs"})["mask"] == b"runs"


def test_named_pictures_get_the_same_crop():
    data = saved(photo(), "PNG")
    cropped = RandomResizedCrop(32, flip=0.5, images=["hazy", "clear", "absent"])(
        {"hazy": data, "clear": data, "absent": None}
    )
    assert torch.equal(cropped["hazy"], cropped["clear"])
    assert cropped["absent"] is None


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ({"image": saved(photo())[:2000]}, "truncated"),
        ({"image": b"<html>"}, "no picture"),
        ({"image": None}, "NoneType"),
        ({"image": saved(photo()), "mask": b""}, "field mask"),
        ({"image": saved(photo()), "masks": [np.ones((150, 200))]}, "field masks"),
        ({"image": np.zeros((9, 9, 3), np.float32)}, "uint8"),
        ({"image": saved(photo()), "mask": saved(photo(150, 200), "PNG")}, "field mask .* does not fit"),
    ],
)
def test_a_bad_picture_is_named(sample, words):
    with pytest.raises(SourceError, match=words) as caught:
        RandomResizedCrop(32, scale=(0.01, 0.01))({"__key__": "cat/1.jpg", **sample})
    assert "cat/1.jpg" in str(caught.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda: RandomResizedCrop(0),
        lambda: RandomResizedCrop(224.0),
        lambda: RandomResizedCrop(224, scale=(1, 0.5)),
        lambda: RandomResizedCrop(224, flip=2),
        lambda: CenterCrop(224, resize=(256, 256)),
        lambda: CenterCrop(224)({"photo": b""}),
        lambda: CenterCrop(224)(photo()),
        lambda: normalize(torch.zeros(1, 3, 2, 2)),
        lambda: normalize(torch.zeros(1, 2, 2, 3, dtype=torch.uint8)),
    ],
)
def test_wrong_use_is_refused(call):
    with pytest.raises(UsageError):
        call()


def test_normalize_gives_the_usual_floats_and_keeps_its_input():
    images = torch.randint(0, 256, (2, 3, 5, 5), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert torch.allclose(normalize(images), (images / 255 - mean) / std, atol=1e-5)
    assert normalize(images[0], 0.5, 0.5, torch.bfloat16).dtype == torch.bfloat16


@pytest.mark.cluster
@pytest.mark.parametrize("size", [(200, 150), (31, 400), (21, 20)])
def test_the_crops_agree_with_torchvisions(size):
    from torchvision import transforms

    picture = photo(*size)
    for resize in (None, 37):
        steps = [*([transforms.Resize(resize)] if resize else []), transforms.CenterCrop((32, 27))]
        expected = np.array(transforms.Compose(steps)(picture))
        assert difference(CenterCrop((32, 27), resize=resize)({"image": picture})["image"], expected).mean() < 0.5

    random.seed(0)
    torch.manual_seed(0)
    crop, sample = RandomResizedCrop(2, keep_box=True), {"image": np.array(picture)}
    ours = np.array([crop(sample)["crop_box"].numpy() for _ in range(4000)])
    drawn = [transforms.RandomResizedCrop.get_params(picture, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    theirs = np.array([[left, top, left + width, top + height] for top, left, height, width in drawn]) / (2 * size)
    for edge in range(4):
        steps = np.linspace(0, 1, 38) + 1e-4
        shares = [(boxes[:, edge, None] <= steps).mean(axis=0) for boxes in (ours, theirs)]
        assert np.abs(shares[0] - shares[1]).max() < 0.045
