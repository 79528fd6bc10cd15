import io

import numpy as np
from PIL import Image

from aiinfra_data import ImageOptions, Layout, pack
from tests.support import cli, dataset_bytes, picture, samples_of, write_tree


def opened(data):
    return Image.open(io.BytesIO(data))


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


def test_a_resized_mask_keeps_its_class_ids():
    write_tree("src", {"1.jpg": picture((90, 90))})
    Image.fromarray((np.indices((90, 90)).sum(axis=0) % 2 * 200).astype(np.uint8)).save("src/1.png")
    pack("src", "out", images=ImageOptions(resize=40), layout=Layout(fields={"image": "{id}.jpg", "mask": "{id}.png"}))
    assert np.unique(opened(samples_of("out")["1.jpg"]["mask"])).tolist() == [0, 200]
