"""`--resize` knows a mask by what it is, and turns it with its photo."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from aiinfra_data import ImageOptions, Layout, UsageError, pack
from aiinfra_data.tools.compare.samples import stored_options
from tests.sources.pictures import encoded, exif, noise, opened, resized
from tests.support import cli, picture, write_tree

IDS = (np.indices((40, 60)) // [[[7]], [[11]]]).sum(axis=0).astype(np.uint8) % 4 * 50
GREY = Image.fromarray(IDS)


def nearest(mask, size):
    return np.asarray(mask.resize(size, Image.Resampling.NEAREST))


def paletted():
    mask = GREY.copy()
    mask.putpalette(np.random.default_rng(0).bytes(768))
    return mask


MASKS = {
    "grey": (GREY, "PNG", {}),
    "colours": (Image.fromarray(np.dstack([IDS, 255 - IDS, IDS // 2])), "PNG", {}),
    "colours under no alpha": (
        Image.fromarray(np.dstack([IDS, IDS, IDS + 9, IDS])),
        "WEBP",
        {"lossless": True, "exact": True},
    ),
    "palette": (paletted(), "PNG", {"transparency": 50}),
    "gif": (paletted(), "GIF", {"optimize": False, "transparency": 50}),
    "16 bits": (Image.fromarray(IDS.astype(np.uint16) * 300), "PNG", {}),
    "big-endian": (Image.fromarray((IDS.astype(np.uint16) * 300).astype(">u2")), "TIFF", {}),
    "compressed": (GREY, "TIFF", {"compression": "tiff_lzw"}),
    "1 bit": (Image.fromarray(IDS > 50), "TIFF", {"compression": "group4"}),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_that_comes_first_under_any_name_keeps_its_values(kind):
    mask, format, options = MASKS[kind]
    data = encoded(mask, format, **options)
    sample, notes = resized({"a": data, "b": encoded(noise(), "PNG")})
    before, after = opened(data), opened(sample["a"])
    assert after.format == format
    assert np.array_equal(after, nearest(before, (30, 20)))
    assert (after.getpalette(), after.info.get("transparency")) == (
        before.getpalette(),
        before.info.get("transparency"),
    )
    assert "without blending: a." in notes


def test_a_mask_with_many_ids_is_known_by_its_patches():
    mask = noise((12, 12), "L").resize((240, 240), Image.Resampling.NEAREST)
    sample, _ = resized({"a": encoded(mask, "PNG"), "b": picture((240, 240))}, side=50)
    assert np.array_equal(opened(sample["a"]), nearest(mask, (50, 50)))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_two_photos_are_both_blended(mode):
    photo = noise(mode=mode)
    sample, _ = resized({"input": encoded(photo, "PNG"), "gt": encoded(photo, "PNG")})
    assert sample["input"] == sample["gt"] == encoded(photo.resize((30, 20), Image.Resampling.LANCZOS), "PNG")


@pytest.mark.parametrize(
    ("names", "options", "is_mask"),
    [
        ("image", {}, False),
        ("image", {"masks": "image"}, True),
        ("segMap", {}, True),
        ("mask", {"not_masks": ["mask"]}, False),
    ],
)
def test_a_lone_field_is_a_mask_only_by_its_name_or_the_option(names, options, is_mask):
    sample, _ = resized({names: encoded(GREY, "PNG")}, **options)
    method = Image.Resampling.NEAREST if is_mask else Image.Resampling.LANCZOS
    assert sample[names] == encoded(GREY.resize((30, 20), method), "PNG")


def test_a_jpeg_mask_is_not_compressed_with_loss_again():
    data = encoded(GREY, "JPEG")
    sample, notes = resized({"image": picture((60, 40)), "mask": data})
    assert np.array_equal(opened(sample["mask"]), nearest(opened(data), (30, 20)))
    assert "1 of the pictures in `mask` were written as PNG" in notes


@pytest.mark.parametrize("side", [20, 100])
@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_in_the_stored_frame_is_turned_with_its_photo(orientation, format, side):
    photo = encoded(noise(), format, exif=exif(orientation))
    sample, notes = resized({"mask": encoded(GREY, "PNG"), "image": photo}, side=side)
    upright = ImageOps.exif_transpose(opened(encoded(GREY, "PNG", exif=exif(orientation))))
    size = upright.size if side == 100 else (upright.width // 2, upright.height // 2)
    assert opened(sample["image"]).size == size
    assert not opened(sample["image"]).getexif().get(274)
    assert np.array_equal(opened(sample["mask"]), nearest(upright, size))
    assert ("cannot be known" in notes) == (orientation < 5)


@pytest.mark.parametrize(("size", "is_known"), [((40, 60), True), ((20, 30), True), ((50, 50), False)])
def test_a_mask_in_another_frame_is_not_turned(size, is_known):
    mask = encoded(GREY.resize(size, Image.Resampling.NEAREST), "PNG")
    sample, notes = resized({"image": picture((60, 40), exif=exif(6)), "mask": mask}, side=100)
    assert sample["mask"] == mask
    assert ("were not turned" not in notes) == is_known


def test_a_mask_with_its_own_orientation_is_turned_once():
    sample, _ = resized(
        {"image": picture((60, 40), exif=exif(6)), "mask": encoded(GREY, "PNG", exif=exif(6))}, side=100
    )
    assert np.array_equal(opened(sample["mask"]), np.rot90(IDS, -1))


def test_wrong_options_are_usage_errors():
    write_tree("src", {"1.jpg": picture()})
    for flag in ("--mask", "--not-mask"):
        assert "are: image." in cli("pack", "src", "-o", "out", "--resize", 8, flag, "seg", status=2).stderr
    for options in ({"masks": "a"}, {"resize": 8, "masks": "a", "not_masks": "a"}, {"max_pixels": 0}):
        with pytest.raises(UsageError):
            ImageOptions(**options)


def test_the_manifest_records_only_the_options_that_are_set():
    assert ImageOptions(resize=8).to_json() == {"resize": 8, "quality": 90}
    images, layout = ImageOptions(resize=8, masks=["b", "a"], not_masks="c", max_pixels=5), Layout(label="none")
    recorded = layout.to_json() | images.to_json()
    assert stored_options(recorded) == (layout, images)
    write_tree("src", {"1.png": encoded(GREY, "PNG")})
    reports = [pack("src", "out", images=ImageOptions(resize=8, masks="image"), workers=1) for _ in range(2)]
    assert [report.status for report in reports] == ["packed", "up to date"]
