"""Draws samples/shapes: three classes of small pictures, in a train and a val split."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

SIDE = 48
COUNTS = {"train": 40, "val": 10}


def draw(shape: str, generator: random.Random) -> Image.Image:
    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(generator.randint(low, high) for _ in range(3))

    picture = Image.new("RGB", (SIDE, SIDE), colour(0, 60))
    pen, ink = ImageDraw.Draw(picture), colour(150, 255)
    x, y, radius = generator.randint(21, 27), generator.randint(21, 27), generator.randint(13, 18)
    if shape == "ring":
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=ink, width=4)
    elif shape == "square":
        pen.rectangle((x - radius, y - radius, x + radius, y + radius), ink)
    else:
        pen.polygon([(x, y - radius), (x + radius, y + radius), (x - radius, y + radius)], ink)
    return picture


if __name__ == "__main__":
    generator = random.Random(0)
    for split, count in COUNTS.items():
        for shape in ("ring", "square", "triangle"):
            folder = Path(__file__).parent / "shapes" / split / shape
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                draw(shape, generator).save(folder / f"{number:02d}.jpg", quality=80)
