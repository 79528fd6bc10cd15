"""Makes pictures, and packs one sample of them with `--resize`."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from aiinfra_data import ImageOptions, Layout, PackedDataset, pack
from tests.support import write_tree


def opened(data):
    return Image.open(io.BytesIO(data))


def encoded(picture, format, **options):
    output = io.BytesIO()
    picture.save(output, format, **options)
    return output.getvalue()


def noise(size=(60, 40), mode="RGB", seed=0):
    return Image.frombytes(mode, size, np.random.default_rng(seed).bytes(4 * size[0] * size[1]))


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def png(width, height, *, depth=8, rows=b""):
    """Returns an RGB PNG with any header, which Pillow would not write."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def resized(sample, side=20, **options):
    """Returns the sample as it is read back, and the notes of the plan as one text."""
    write_tree("src", {f"{name}/1.png": data for name, data in sample.items()})
    layout = Layout(fields={name: f"{name}/{{id}}.png" for name in sample})
    report = pack("src", "out", layout=layout, images=ImageOptions(resize=side, **options), workers=1)
    return PackedDataset("out")[0], "\n".join(report.notes)
