import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aiinfra_data import ImageOptions, Layout, PackedDataset, StoreError, UsageError, pack, unpack
from aiinfra_data.dataset.fields import Field
from aiinfra_data.sources.steps import images
from aiinfra_data.tools.preview.tiles import picture_of
from tests.sources.pictures import encoded, exif, noise, opened, png, resized
from tests.support import cli, cli_json, dataset_bytes, read_tree, samples_of, write_tree

PHOTOS = {f"{name}/{seed}.jpg": encoded(noise(seed=seed), "JPEG") for seed, name in enumerate(["cat", "cat", "dog"])}


@pytest.mark.parametrize("format", ["wds", "parquet", "lmdb"])
def test_photos_become_the_arrays_that_pillow_gives(format):
    options = {"format": format, "images": ImageOptions(resize=20, pixels=True), "workers": 1}
    assert pack(write_tree("src", PHOTOS), "out", **options).fields[0] == "image (array)"
    samples = samples_of("out")
    for name, data in PHOTOS.items():
        expected = np.asarray(opened(data).resize((30, 20), Image.Resampling.LANCZOS))
        np.testing.assert_array_equal(samples[name]["image"], expected, strict=True)
        assert (samples[name]["original_width"], samples[name]["original_height"]) == (60, 40)
    assert pack("src", "out", **options).status == "up to date"


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK", "RGBA"])
def test_a_photo_of_any_mode_becomes_rgb_and_keeps_its_size(mode):
    photo = noise().convert(mode)
    sample, notes = resized({"image": encoded(photo, "TIFF")}, side=None, pixels=True)
    np.testing.assert_array_equal(sample["image"], np.asarray(photo.convert("RGB")), strict=True)
    assert (sample.keys(), notes) == ({"__key__", "image"}, "")


@pytest.mark.parametrize("dtype", ["?", "u1", "<u2", ">u2", "i4", "f4"])
def test_a_mask_keeps_its_values_and_follows_its_photo(dtype):
    ids = np.random.default_rng(0).choice([0, 3, 200], (20, 30)).astype(dtype)
    mask = Image.fromarray(ids.repeat(2, axis=0).repeat(2, axis=1).astype(dtype))
    sample, _ = resized({"image": encoded(noise(), "JPEG", exif=exif(6)), "mask": encoded(mask, "TIFF")}, pixels=True)
    assert sample["image"].shape == (30, 20, 3)
    expected = np.rot90(ids, -1).astype(ids.dtype.newbyteorder("="))
    assert (sample["mask"].dtype, sample["mask"].tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize(
    ("field", "data", "loss"),
    [
        ("image", encoded(noise(mode="RGBA"), "PNG"), "lost their transparency"),
        ("image", encoded(noise(mode="I;16"), "PNG"), "scaled to 8"),
        ("image", encoded(noise(), "GIF", save_all=True, append_images=[noise(seed=1)]), "only the first"),
        ("mask", png(2, 2, depth=16, rows=bytes(26)), "exact values"),
        ("mask", encoded(noise().convert("P"), "PNG"), "palette"),
    ],
    ids=["alpha", "wide", "frames", "wide colour", "palette"],
)
def test_each_loss_is_noted_by_name(field, data, loss):
    _, notes = resized({field: data}, pixels=True)
    assert [note.endswith(f"{field}/1.png.") for note in notes.splitlines() if loss in note] == [True]


def test_samples_may_lack_a_picture_and_are_spooled_in_pieces(monkeypatch):
    write_tree("src", {f"{n}.jpg": encoded(noise(seed=n), "JPEG") for n in range(9)} | {"9.jpg": "broken"})
    write_tree("src", {f"{n}.png": encoded(noise(mode="L", seed=n), "PNG") for n in range(10) if n != 4})
    layout = Layout(fields={"image": "{id}.jpg", "mask": "{id}.png"})
    options = {"layout": layout, "images": ImageOptions(pixels=True), "on_error": "skip", "workers": 1}
    assert [skip.name for skip in pack("src", "whole", **options).skipped] == ["9.jpg"]
    monkeypatch.setattr(images, "_TASK_BYTES", 15_000)
    pack("src", "pieces", **options)
    assert samples_of("pieces")["4.jpg"]["mask"] is None
    assert dataset_bytes("whole") == dataset_bytes("pieces")


@pytest.mark.workers
def test_the_tools_know_that_the_arrays_are_not_the_files():
    write_tree("src", PHOTOS)
    assert "Size" in cli("pack", "src", "-o", "out", "--pixels").stdout
    unpack("out", "back")
    files = read_tree("back")
    assert files.keys() == {f"{name}.pixels.npy" for name in PHOTOS}
    np.testing.assert_array_equal(np.load(io.BytesIO(files["cat/0.jpg.pixels.npy"])), opened(PHOTOS["cat/0.jpg"]))
    dataset = PackedDataset("out")
    assert picture_of(dataset[0], [Field("image", "array")], 30).size == (30, 20)

    report = cli_json("verify", "out", "--source", "src")
    assert (report["restorable"], report["values_only"], report["can_delete_source"]) == (0, 3, False)
    Path("src/cat/0.jpg").write_bytes(PHOTOS["dog/2.jpg"])
    report = cli_json("verify", "out", "--source", "src", status=1)
    assert (report["values_only"], report["not_there"]) == (2, 1)
    assert [problem.split()[0] for problem in report["problems"]] == ["cat/0.jpg"]
    Path("src/cat/0.jpg").unlink()
    assert "cat/0.jpg" in str(cli_json("verify", "out", "--source", "src", status=1)["problems"])


def test_too_little_scratch_space_is_reported_before_decoding(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=20_000))
    with pytest.raises(StoreError, match=r"need about 21\.1 KB of scratch"):
        pack(write_tree("src", PHOTOS), "out", images=ImageOptions(pixels=True), workers=1)
    assert not Path("out").exists()


def test_a_quality_is_refused():
    with pytest.raises(UsageError, match="does nothing"):
        ImageOptions(pixels=True, quality=50)
