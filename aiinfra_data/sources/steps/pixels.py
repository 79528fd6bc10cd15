"""Turns one picture into an array for `--pixels`, and says what of it the array lacks."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from aiinfra_data.dataset.pictures import is_wide, to_rgb
from aiinfra_data.sources.steps.picture_files import PictureFile
from aiinfra_data.sources.steps.shrinking import is_opaque, is_read_inexactly, load_upright


def to_pixels(file: PictureFile, size: tuple[int, int], *, is_mask: bool, turn: int) -> tuple[bytes, list[str]]:
    """Returns the upright picture at this size as an .npy file, and the end of a sentence for each loss."""
    with file.decoding():
        losses = list(_losses_in_reading(file))
        upright = load_upright(file, size, is_mask=is_mask, turn=turn)
        losses += _losses_in_converting(upright, is_mask)
        if is_mask:
            array = _own_values(upright.resize(size, Image.Resampling.NEAREST))
        else:
            array = np.asarray(to_rgb(upright).resize(size, Image.Resampling.LANCZOS))
        output = io.BytesIO()
        np.save(output, array)
        return output.getvalue(), losses


def _own_values(mask: Image.Image) -> Any:
    if mask.mode == "1":
        return np.asarray(mask.convert("L")) > 0  # Pillow's own booleans hold the byte 255, which torch misreads.
    array = np.asarray(mask)
    return array.astype(array.dtype.newbyteorder("="))  # Torch takes no other byte order.


def _losses_in_reading(file: PictureFile) -> Iterator[str]:
    if file.has_more_frames:
        yield "have several pages or frames, of which only the first was kept"
    if is_read_inexactly(file):
        yield "have bits or channels that Pillow does not read, so their arrays do not hold their exact values"


def _losses_in_converting(picture: Image.Image, is_mask: bool) -> Iterator[str]:
    if is_mask:
        if picture.mode in ("P", "PA"):
            yield "were stored as their indexes, without the colours of their palette"
        return
    if is_wide(picture):
        yield "have more than 8 bits, and were scaled to 8 (--mask keeps the values of a field)"
    elif not is_opaque(picture):
        yield "lost their transparency"
