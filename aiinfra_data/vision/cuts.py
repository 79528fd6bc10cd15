"""Decides which part of a picture is taken, with the arithmetic of torchvision. It is pure."""

import math
import random
from typing import NamedTuple

_TRIES = 10


class Size(NamedTuple):
    width: int
    height: int


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Cut(NamedTuple):
    """The `box` of the picture is resized to `resized`, and the `window` of that is kept."""

    box: Box
    resized: Size
    window: Box
    flip: bool = False

    def edges(self) -> tuple[float, float, float, float]:
        """Returns the left, top, right and bottom of the window, in the pixels of the picture."""
        box, window = self.box, self.window
        across, down = box.width / self.resized.width, box.height / self.resized.height
        left, top = box.left + window.left * across, box.top + window.top * down
        return left, top, left + window.width * across, top + window.height * down


def random_box(picture: Size, scale: tuple[float, float], ratio: tuple[float, float], draw: random.Random) -> Box:
    """Draws an area and a shape until they fit. If none does, it takes the middle at the nearest allowed shape."""
    width, height = picture
    for _ in range(_TRIES):
        area = width * height * draw.uniform(*scale)
        aspect = math.exp(draw.uniform(math.log(ratio[0]), math.log(ratio[1])))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return Box(draw.randint(0, width - across), draw.randint(0, height - down), across, down)
    across, down = width, height
    if width / height < ratio[0]:
        down = max(1, round(width / ratio[0]))
    elif width / height > ratio[1]:
        across = max(1, round(height * ratio[1]))
    return Box((width - across) // 2, (height - down) // 2, across, down)


def centre_cut(picture: Size, size: Size, short_side: int | None) -> Cut:
    resized = picture
    if short_side:
        long_side = int(short_side * max(picture) / min(picture))
        resized = Size(short_side, long_side) if picture.width <= picture.height else Size(long_side, short_side)
    left, top = (_centred(whole, part) for whole, part in zip(resized, size, strict=True))
    return Cut(Box(0, 0, *picture), resized, Box(left, top, *size))


def _centred(whole: int, part: int) -> int:
    """Returns where the part starts. That is before 0 if it is the larger, and the rest is then black."""
    return round((whole - part) / 2) if part <= whole else -((part - whole) // 2)
