import io

import numpy as np
import pytest
from PIL import Image

from aiinfra_data import SourceError, decode
from aiinfra_data.dataset.fields import parse_npy
from tests.sources.pictures import encoded, exif, noise, opened, resized


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("<u2", [0, 257 * 51, 65535]),
        (">u2", [0, 257 * 51, 65535]),
        ("i4", [-5, 10**5, 5 * 10**5]),
        ("f4", [np.nan, 0.2, 1]),
    ],
)
def test_a_wide_photo_is_scaled_and_a_wide_mask_is_not(dtype, values):
    array = np.array([values], dtype)
    data = encoded(Image.fromarray(array), "TIFF")
    sample = decode({"image": data, "mask": data})
    assert np.asarray(sample["image"]).tolist() == [[[0] * 3, [51] * 3, [255] * 3]]
    np.testing.assert_array_equal(sample["mask"], array)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_turns_a_photo_and_its_mask_as_resize_does(orientation, format):
    files = {"image": encoded(noise(), format, exif=exif(orientation)), "mask": encoded(noise(mode="L"), "PNG")}
    packed, _ = resized(files, side=100)
    for name, picture in decode(files, upright=True).items():
        np.testing.assert_array_equal(picture, opened(packed[name]))


def test_only_upright_turns_and_a_second_photo_does_not_follow():
    files = {"left": encoded(noise(), "JPEG", exif=exif(6)), "right": encoded(noise(), "JPEG")}
    files["depth"] = encoded(noise(mode="I;16"), "PNG")
    assert [picture.size for picture in decode(files).values()] == [(60, 40)] * 3
    assert decode({"left": files["left"], "depth": files["depth"]}, upright=True)["depth"].size == (40, 60)
    assert decode(files, upright=True)["right"].size == (60, 40)


def npy(array):
    output = io.BytesIO()
    np.save(output, array)
    return output.getvalue()


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "f8", "c8", "U3", "M8[s]", "i1,f4"])
def test_an_npy_file_gives_a_writable_array(dtype):
    for shape in [(), (0,), (5,), (2, 0), (4, 5, 3)]:
        for order in "CF":
            array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape, order=order)
            parsed = parse_npy(npy(array))
            np.testing.assert_array_equal(parsed, array, strict=True)
            assert parsed.flags.writeable


def test_pickles_and_damaged_npy_files_are_refused():
    whole = npy(np.zeros((4, 5), np.uint8))
    damaged = [whole[:-1], whole[:40], whole.replace(b"(4,", b"(9,"), whole.replace(b"shape", b"shope")]
    for data in (npy(np.array([{}])), whole[:8] + b"\xff" + whole[9:], *damaged):
        with pytest.raises(SourceError, match="Cannot decode the field x"):
            decode({"x": data})
