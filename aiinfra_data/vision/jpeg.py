"""Decodes as little of a JPEG as a crop needs, with libjpeg-turbo."""

from typing import Any, NamedTuple

import simplejpeg

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.vision.cuts import Size

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_HUFFMAN_TABLE, _START_OF_SCAN = 0xC4, 0xDA
_MOST_PIXELS = 89_478_485  # Pillow warns of a larger picture, and refuses one of twice the size.
_COLOUR_CONTEXT = 2  # Colour at half size is blended with the row below it.


class Jpeg(NamedTuple):
    data: bytes
    size: Size
    height_at: int
    """The height is stored at this offset."""
    is_progressive: bool

    def decode(self, rows: int, shrink: int) -> Any:
        """Returns at least the first `rows` as RGB, at 1/`shrink` of the size. It raises ValueError for bad data."""
        data, height = self.data, self.size.height
        # libjpeg only warns of a file that is cut short. One that has its end marker is not, so it needs no warnings.
        is_whole = data.endswith(_END)
        if is_whole and not self.is_progressive and (rows := rows + _COLOUR_CONTEXT * shrink) < height:
            # The decoder stops where the header says that the picture ends, and passes over the rest.
            view = memoryview(data)
            data = b"".join((view[: self.height_at], rows.to_bytes(2), view[self.height_at + 2 :]))
            height = rows
        width, height = ceil_div(self.size.width, shrink), ceil_div(height, shrink)
        least = {"min_width": width, "min_height": height} if shrink > 1 else {}
        pixels = simplejpeg.decode_jpeg(data, strict=not is_whole, **least)
        if pixels.shape[:2] != (height, width):
            raise ValueError("the decoder chose another size")
        return pixels


def parse_jpeg(data: bytes) -> Jpeg | None:
    """Returns None for anything but an ordinary JPEG of 8 bits, in grey or colour."""
    if not data.startswith(_START):
        return None
    at = len(_START)
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            bits, channels = data[at + 4], data[at + 9]
            size = Size(int.from_bytes(data[at + 7 : at + 9]), int.from_bytes(data[at + 5 : at + 7]))
            is_ordinary = bits == 8 and channels in (1, 3) and 0 < size.width * size.height <= _MOST_PIXELS
            return Jpeg(data, size, at + 5, marker == _PROGRESSIVE) if is_ordinary else None
        if marker != _HUFFMAN_TABLE and not _START_OF_SCAN < marker < 0xFF:
            return None
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return None
