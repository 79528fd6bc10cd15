"""Writes a class tree in FFCV's format, as JPEGs of quality 90 or as raw pixels.

python -m benchmarks.ffcv_writer SOURCE OUTPUT jpg|raw [SHORT_SIDE]
"""

import sys

from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from PIL import Image
from torchvision.datasets import ImageFolder


def write(source: str, output: str, mode: str, short_side: str | None = None) -> None:
    def shrink(picture: Image.Image) -> Image.Image:
        """Gives the size that --resize gives. FFCV's own max_resolution limits the long side instead."""
        scale = min(1, int(short_side) / min(picture.size))
        size = round(picture.width * scale), round(picture.height * scale)
        return picture.resize(size, Image.Resampling.LANCZOS)

    fields = {"image": RGBImageField(write_mode=mode, jpeg_quality=90), "label": IntField()}
    DatasetWriter(output, fields).from_indexed_dataset(ImageFolder(source, shrink if short_side else None))


if __name__ == "__main__":
    write(*sys.argv[1:])
