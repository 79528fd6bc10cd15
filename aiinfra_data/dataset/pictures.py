"""Converts pictures of any mode to 8-bit RGB, in the same way for packing and for reading."""

import numpy as np
from PIL import Image

_MOST_8_BITS, _MOST_16_BITS = 255, 65535


def is_wide(picture: Image.Image) -> bool:
    """Says whether the picture has more than 8 bits for a value."""
    return picture.mode.startswith(("I", "F"))


def to_rgb(picture: Image.Image) -> Image.Image:
    """Returns the picture in 8-bit RGB, as `convert("RGB")` does, but scales wider values instead of cutting them off.

    White is 65535 for integers. Floats, and integers that do not fit 16 bits, have no agreed white: it is the first of
    1, 255 and 65535 that no value exceeds, or else the largest value. Negative values and NaN become black.
    """
    if picture.mode == "RGB":
        return picture
    if is_wide(picture):
        picture = _to_8_bits(picture)
    elif picture.mode == "P" and "transparency" in picture.info:
        picture = picture.convert("RGBA")  # Pillow warns if such a palette goes straight to RGB.
    return picture.convert("RGB")


def _to_8_bits(picture: Image.Image) -> Image.Image:
    values = np.asarray(picture, np.float32)
    largest = float(values.max(initial=0, where=np.isfinite(values)))
    whites = (1, _MOST_8_BITS, _MOST_16_BITS) if picture.mode == "F" else (_MOST_16_BITS,)
    white = next((white for white in whites if largest <= white), largest)
    scaled = np.nan_to_num(values.clip(0, white)) * (_MOST_8_BITS / white)
    return Image.fromarray(scaled.round().astype(np.uint8))
