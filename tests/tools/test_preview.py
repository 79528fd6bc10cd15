import numpy as np
import pytest
from PIL import Image

from aiinfra_data import pack
from aiinfra_data.dataset.fields import Field
from aiinfra_data.tools.preview.tiles import picture_of
from tests.support import cli, cli_json, picture, write_tree

RED, BLUE = (255, 0, 0), (0, 0, 255)


def pixels(colour):
    return int((np.asarray(Image.open("preview.png")) == colour).all(axis=2).sum())


def test_the_sheet_shows_each_picture_and_counts_the_classes(format_name):
    files = {f"red/{n}.png": picture((20, 20), "PNG", RED) for n in range(3)} | {
        "蓝/0.png": picture((20, 20), "PNG", BLUE)
    }
    pack(write_tree("src", files | {"red/broken.png": b"no picture"}), "data", format=format_name)
    assert cli_json("preview", "data")["classes"] == {"red": 4, "蓝": 1}
    assert pixels(RED) == 3 * pixels(BLUE) > 30_000


@pytest.mark.parametrize(
    "array", [np.full((9, 9, 3), RED, np.uint8), np.full((9, 9, 3), RED, float).transpose(2, 0, 1)]
)
def test_arrays_that_look_like_pictures(array):
    pack([{"x": array, "label": 7}], "data")
    assert cli_json("preview", "data")["classes"] == {"7": 1}
    assert pixels(RED) > 10_000


def test_rows_with_no_picture_and_no_label():
    pack(({"text": "word\n" * n, "v": np.arange(n), "b": bytes(n), "x": 0.5} for n in range(50)), "data")
    assert len(cli_json("preview", "data", "--samples", 9)["keys"]) == 9
    cli("preview", "data", "-o", "data/part-00000.tar", status=2)


def test_real_photos(real_data):
    pack(real_data / "photos/grocery", "data", shard_size="1MB")
    assert set(cli_json("preview", "data", "-o", "sheets/a.png")["classes"].values()) == {6}
    assert Image.open("sheets/a.png").width > 1000


def test_names_that_are_not_text_are_drawn():
    pack(write_tree("src", {"caf\udce9/\udcff.png": picture((20, 20), "PNG", RED), "b/1.png": picture()}), "data")
    assert cli_json("preview", "data")["classes"] == {"b": 1, "caf\udce9": 1}
    assert pixels(RED) > 10_000


def test_text_files_are_shown_and_other_files_only_measured():
    fields = [Field("txt", "bytes", "txt"), Field("audio", "bytes", "wav")]
    assert picture_of({"txt": b"a caf\xe9", "audio": b"RIFF"}, fields, 100) == "txt: a caf\ufffd\naudio: 4 B"
