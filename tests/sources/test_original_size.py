from functools import partial

import pytest

from aiinfra_data import ImageOptions, PackedDataset, pack, verify
from aiinfra_data.packing import job
from tests.sources.pictures import encoded, exif, noise, resized
from tests.support import samples_of, write_tree

PHOTO = encoded(noise(), "JPEG")


def shrink(source, output, side, **options):
    return pack(source, output, images=ImageOptions(resize=side), workers=1, **options)


def sizes(dataset, ending=""):
    samples = samples_of(dataset).items()
    return {key: (each[f"original_width{ending}"], each[f"original_height{ending}"]) for key, each in samples}


def test_the_size_is_the_upright_one_and_turned_pictures_are_counted():
    turned = encoded(noise((600, 400)), "JPEG", exif=exif(6))
    write_tree("src", {"a.jpg": PHOTO, "b.jpg": turned, "c.jpg": encoded(noise((6, 4)), "JPEG", exif=exif(3))})
    notes = shrink("src", "out", 20).notes
    assert sizes("out") == {"a.jpg": (60, 40), "b.jpg": (400, 600), "c.jpg": (6, 4)}
    assert notes == ["2 of the pictures in `image` were turned upright by their EXIF data: b.jpg, c.jpg."]


def test_a_photo_gives_the_size_before_a_mask():
    sample, _ = resized({"a_mask": encoded(noise((30, 20), "L"), "PNG"), "left": PHOTO})
    assert (sample["original_width"], sample["original_height"]) == (60, 40)


def test_a_sample_with_no_picture_has_no_size():
    shrink([{"__key__": "a", "image": PHOTO, "n": 1}, {"__key__": "b", "image": None, "n": 2}], "out", 20)
    assert sizes("out") == {"a": (60, 40), "b": (None, None)}


def test_the_sources_own_fields_stay():
    notes = shrink([{"__key__": "a", "image": PHOTO, "original_width": 7, "original_height": 8}], "out", 20).notes
    assert (sizes("out"), sizes("out", "_2")) == ({"a": (7, 8)}, {"a": (60, 40)})
    assert "`original_width_2`" in notes[0]
    shrink("out", "again", 10)
    assert (sizes("again"), sizes("again", "_2")) == ({"a": (7, 8)}, {"a": (60, 40)})


@pytest.mark.workers
def test_the_first_size_outlasts_converting_adding_and_resizing_again():
    shrink(write_tree("src", {"a.jpg": PHOTO}), "first", 20)
    pack("first", "converted", format="lmdb", workers=1)
    write_tree("more", {"b.jpg": encoded(noise((50, 30)), "JPEG")})
    shrink(["converted", "more"], "again", 10)
    assert sorted(sizes("again").values()) == [(50, 30), (60, 40)]
    assert "original_width_2" not in PackedDataset("again")[0]
    assert not verify("again", source=["converted", "more"]).problems


@pytest.mark.workers
def test_a_pack_without_sizes_is_followed_until_it_is_overwritten(monkeypatch):
    write_tree("src", {"a.jpg": PHOTO})
    with monkeypatch.context() as patch:
        patch.setattr(job, "Scan", partial(job.Scan, records_sizes=False))
        shrink("src", "out", 20)
    assert shrink("src", "out", 20).status == "up to date"
    assert "original_width" not in PackedDataset("out")[0]
    assert verify("out", source="src").values_only == 1
    assert "without a record of the first sizes" in shrink("out", "again", 10).notes[0]
    shrink("src", "out", 20, overwrite=True)
    assert sizes("out") == {"a.jpg": (60, 40)}
