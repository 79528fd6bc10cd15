import errno
import struct

import numpy as np
import pytest
from PIL import Image, ImageFile

from aiinfra_data import AiinfraError, ImageOptions, Layout, SourceError, UsageError, pack
from aiinfra_data.dataset.fields import Field
from aiinfra_data.sources.steps import images
from aiinfra_data.tools.preview.tiles import picture_of
from tests.sources.pictures import encoded, noise, opened, png, resized
from tests.support import cli, dataset_bytes, picture, samples_of, write_tree


@pytest.mark.workers
def test_broken_pictures_are_named_or_skipped():
    whole = picture((200, 200))
    write_tree("src", {"good.jpg": whole, "cut.jpg": whole[:-300], "page.jpg": "<html>"})
    message = cli("pack", "src", "-o", "out", "--check-images", status=1).stderr
    assert ("cut.jpg" in message, "page.jpg" in message, "good.jpg" in message) == (True, True, False)
    cli("pack", "src", "-o", "out", "--check-images", "--on-error", "skip", status=3)
    assert {key: sample["image"] for key, sample in samples_of("out").items()} == {"good.jpg": whole}


def test_resize_shrinks_the_short_side_turns_upright_and_never_enlarges():
    turned = Image.Exif()
    turned[274] = 6
    files = {"wide.jpg": picture((200, 100)), "turned.jpg": picture((200, 100), exif=turned), "small.jpg": picture()}
    for workers in (1, 3):
        pack(write_tree("src", files), f"by{workers}", images=ImageOptions(resize=50), workers=workers)
    samples = samples_of("by3")
    assert [opened(samples[name]["image"]).size for name in files] == [(100, 50), (50, 100), (16, 12)]
    assert samples["small.jpg"]["image"] == files["small.jpg"]
    assert not opened(samples["turned.jpg"]["image"]).getexif()
    assert dataset_bytes("by1") == dataset_bytes("by3")


@pytest.mark.workers
def test_a_resized_mask_keeps_its_class_ids():
    write_tree("src", {"1.jpg": picture((90, 90))})
    Image.fromarray((np.indices((90, 90)).sum(axis=0) % 2 * 200).astype(np.uint8)).save("src/1.png")
    pack("src", "out", images=ImageOptions(resize=40), layout=Layout(fields={"image": "{id}.jpg", "mask": "{id}.png"}))
    assert np.unique(opened(samples_of("out")["1.jpg"]["mask"])).tolist() == [0, 200]


def frames(format):
    return encoded(noise(), format, save_all=True, append_images=[noise(seed=1)])


def tiff_of_16_bit_colour():
    eight_bits = encoded(noise((120, 40)), "TIFF")
    half_as_wide = eight_bits.replace(struct.pack("<HHII", 256, 4, 1, 120), struct.pack("<HHII", 256, 4, 1, 60))
    return half_as_wide.replace(struct.pack("<3H", 8, 8, 8), struct.pack("<3H", 16, 16, 16), 1)


KEPT = {
    **{f"frames of {format}": frames(format) for format in ("TIFF", "GIF", "PNG", "WEBP")},
    "16-bit PNG": png(60, 40, depth=16, rows=bytes(40 * (1 + 60 * 6))),
    "16-bit TIFF": tiff_of_16_bit_colour(),
    "16-bit PPM": b"P6 60 40 65535\n" + bytes(60 * 40 * 6),
    "extra channel": encoded(noise(mode="RGBX"), "TIFF"),
    "Sun raster": struct.pack(">8I", 0x59A66A95, 60, 40, 8, 2400, 1, 0, 0) + bytes(2400),
}


@pytest.mark.parametrize("kind", KEPT)
def test_what_a_smaller_copy_would_lose_is_kept_with_its_mask_and_named(kind):
    sample = {"mask": picture((60, 40), "PNG"), "image": KEPT[kind]}
    packed, notes = resized(sample, not_masks="image")
    assert {name: packed[name] for name in sample} == sample
    assert "1 of the pictures in `image` were not resized" in notes
    assert "image/1.png" in notes


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("CMYK", "TIFF", {"compression": "tiff_adobe_deflate"}),
        ("F", "TIFF", {"compression": "packbits"}),
        ("RGBA", "PNG", {}),
        ("RGBA", "WEBP", {"lossless": True, "exact": True}),
        ("RGB", "JPEG2000", {}),
        ("RGB", "PPM", {}),
    ],
)
def test_a_lossless_picture_stays_lossless(mode, format, options):
    original = noise(mode="L").convert("F") if mode == "F" else noise(mode=mode)
    after = opened(resized({"image": encoded(original, format, **options)})[0]["image"])
    assert (after.format, after.mode, after.info.get("compression")) == (format, mode, options.get("compression"))
    assert np.array_equal(after, original.resize((30, 20), Image.Resampling.LANCZOS))


@pytest.mark.parametrize(("mode", "options"), [("I;16", {}), ("L", {"transparency": 7})])
def test_measurements_and_a_transparent_colour_are_not_blended(mode, options):
    after = opened(resized({"image": encoded(noise(mode=mode), "PNG", **options)})[0]["image"])
    assert after.info.get("transparency") == options.get("transparency")
    assert np.array_equal(after, noise(mode=mode).resize((30, 20), Image.Resampling.NEAREST))


@pytest.mark.parametrize(
    ("data", "mode"), [(frames("MPO"), "RGB"), (encoded(noise(mode="CMYK"), "JPEG"), "CMYK")], ids=["MPO", "CMYK"]
)
def test_a_photo_of_a_camera_or_a_printer_becomes_a_small_jpeg(data, mode):
    after = opened(resized({"image": data})[0]["image"])
    assert (after.format, after.mode, after.size) == ("JPEG", mode, (30, 20))


def test_a_broken_later_frame_is_found():
    write_tree("src", {"cut.gif": frames("GIF")[:-300]})
    assert "cut.gif: the picture is broken" in cli("pack", "src", "-o", "out", "--check-images", status=1).stderr


def huge_webp():
    data = encoded(noise(mode="RGBA"), "WEBP")
    return data[:24] + (59_999).to_bytes(3, "little") * 2 + data[30:]


@pytest.mark.parametrize("data", [png(60_000, 60_000), huge_webp()], ids=["PNG", "WebP"])
def test_a_huge_picture_is_refused_from_its_header(data):
    write_tree("src", {"huge.png": data})
    for options in (ImageOptions(check=True), ImageOptions(resize=8)):
        with pytest.raises(SourceError, match=r"huge\.png: .* 178,956,970 pixels.*--max-pixels"):
            pack("src", "out", images=options, workers=1)
    assert "too large" in picture_of({"image": data}, [Field("image", "bytes", "png")], 100)


def test_the_limit_is_exact_and_neither_follows_nor_changes_that_of_pillow(monkeypatch):
    write_tree("src", {"1.tif": encoded(noise(), "TIFF")})
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    command = ("pack", "src", "-o", "out", "--resize", 8, "--workers", 1, "--max-pixels")
    assert "more than 2,399 pixels" in cli(*command, 2399, status=1).stderr
    cli(*command, 2400)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, ""), OSError("out of memory when reading")])
@pytest.mark.parametrize("step", [(ImageFile.ImageFile, "load"), (Image.Image, "save")])
def test_trouble_of_the_machine_is_not_skipped_as_a_broken_picture(monkeypatch, step, error):
    write_tree("src", {"1.jpg": picture()})

    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(*step, fail)
    with pytest.raises(AiinfraError, match=r"Memory ran out|no fault of the file"):
        pack("src", "out", images=ImageOptions(resize=8), on_error="skip", workers=1)


def test_a_batch_of_pictures_is_bounded_by_bytes(monkeypatch):
    data, batches = encoded(noise(), "PNG"), []
    read = images.try_values
    monkeypatch.setattr("aiinfra_data.sources.files.values._BATCH_BYTES", 2 * len(data))
    monkeypatch.setattr(images, "try_values", lambda entries: batches.append(len(entries)) or read(entries))
    write_tree("src", {f"{number}.png": data for number in range(5)})
    assert pack("src", "out", images=ImageOptions(resize=8), workers=1).samples == 5
    assert batches == [2, 2, 1]


@pytest.mark.parametrize("options", [{"check": True}, {"resize": 8}, {"pixels": True}])
def test_the_other_files_of_a_broken_pictures_sample_count_as_skipped(options):
    write_tree("src", {"good.jpg": picture(), "good.txt": "a caption", "bad.jpg": "<html>", "bad.txt": "another"})
    report = pack("src", "out", images=ImageOptions(**options), on_error="skip")
    assert report.files == {"found": 4, "packed": 2, "extras": 0, "skipped": 2}
    assert report.left_out["in a sample with a broken picture"] == 1
    pack("src", "unchecked")
    report = pack("unchecked", "again", images=ImageOptions(**options), on_error="skip")
    assert (report.files["packed"], report.files["skipped"]) == (1, 1)


@pytest.mark.parametrize("resize", [None, 8])
def test_a_quality_without_a_size_is_noted(resize):
    report = pack(write_tree("src", {"a.jpg": picture()}), "out", images=ImageOptions(quality=50, resize=resize))
    assert any("--quality does nothing" in note for note in report.notes) == (resize is None)


def test_an_append_refuses_another_quality():
    pack(write_tree("src", {"a.jpg": picture()}), "out", images=ImageOptions(resize=8, quality=95))
    write_tree("src", {"b.jpg": picture()})
    with pytest.raises(UsageError, match="other options"):
        pack("src", "out", append=True, images=ImageOptions(quality=5))
    assert pack("src", "out", append=True, images=ImageOptions(quality=95)).samples == 1
