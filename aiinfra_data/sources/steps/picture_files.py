"""Opens pictures within a limit on their size, and reads what Pillow does not tell of their headers."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from aiinfra_data.host.trouble import stop_on_machine_trouble

# Pillow takes a decoder that it fails to import for one that it lacks, so all are imported before any picture is read.
Image.preinit()
Image.init()

_PILLOW_SETTINGS = threading.RLock()
_SILENT_ABOUT_MEMORY = ("JPEG", "MPO", "WEBP", "AVIF", "JPEG2000", "TIFF")
_DECODER_BYTES_PER_PIXEL = 8


class BadPictureError(Exception):
    """Gives the reason why a file cannot be taken as a picture."""


class TooManyPixelsError(BadPictureError):
    def __init__(self, max_pixels: int) -> None:
        super().__init__(f"the picture has more than {max_pixels:,} pixels; if that is right, raise --max-pixels")


@contextmanager
def pixel_limit(max_pixels: int) -> Iterator[None]:
    """Sets Pillow's own limit, which is global, for the time of the body, and silences Pillow's warnings."""
    with _PILLOW_SETTINGS, warnings.catch_warnings(action="ignore"):
        before = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = (max_pixels + 1) // 2  # Pillow refuses a picture at twice its setting.
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


class PictureFile:
    """Holds a picture of which only the header has been read. Make it and use it within `pixel_limit`."""

    def __init__(self, data: bytes, name: str, max_pixels: int) -> None:
        self.data, self.name, self._max_pixels = data, name, max_pixels
        # Pillow reserves memory for a whole WebP picture as it opens the file, before it looks at the size.
        self._decoder_pixels = _webp_pixels(data)
        self._require_within_limit(self._decoder_pixels)
        with self.decoding():
            self.picture: Image.Image = Image.open(io.BytesIO(data))
        self._require_within_limit(self._pixels)
        self.format = "JPEG" if self.picture.format == "MPO" else self.picture.format or ""
        if self.picture.format in _SILENT_ABOUT_MEMORY:
            self._decoder_pixels = self._pixels

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Turns any failure of the body into a BadPictureError, unless it is the machine's fault."""
        try:
            yield
        except BadPictureError:
            raise
        except Image.DecompressionBombError:
            raise TooManyPixelsError(self._max_pixels) from None
        except Exception as error:  # Pillow's decoders raise many kinds.
            self._stop_on_machine_trouble(error)
            if isinstance(error, UnidentifiedImageError):
                raise BadPictureError("it is not a picture that Pillow can read") from None
            raise BadPictureError(f"the picture is broken ({error})") from None

    def _stop_on_machine_trouble(self, error: Exception) -> None:
        stop_on_machine_trouble(error, self.name)
        if "out of memory" in str(error).lower():
            stop_on_machine_trouble(MemoryError(), self.name)
        # Some decoders report a lack of memory as bad data. They are believed only if the memory is there.
        try:
            np.empty(self._decoder_pixels * _DECODER_BYTES_PER_PIXEL, np.uint8)
        except MemoryError as lack:
            stop_on_machine_trouble(lack, self.name)

    @property
    def _pixels(self) -> int:
        return self.picture.width * self.picture.height

    def _require_within_limit(self, pixels: int) -> None:
        if pixels > self._max_pixels:
            raise TooManyPixelsError(self._max_pixels)

    @property
    def has_more_frames(self) -> bool:
        # The further pictures of an MPO file are a camera's previews and depth maps.
        return self.format != "JPEG" and getattr(self.picture, "is_animated", False)

    def check(self) -> None:
        """Decodes the picture, and its further frames until together they reach the limit on pixels."""
        with self.decoding():
            self.picture.draft(None, (1, 1))  # A JPEG is still read to its end, at a fraction of the work.
            self.picture.load()
            frames = getattr(self.picture, "n_frames", 1) if self.has_more_frames else 1
            decoded = self._pixels
            for frame in range(1, frames):
                if decoded >= self._max_pixels:
                    break
                self.picture.seek(frame)
                self._require_within_limit(self._pixels)
                self.picture.load()
                decoded += self._pixels

    @property
    def is_lossy(self) -> bool:
        if self.format == "WEBP":
            return not _is_lossless_webp(self.data)
        return self.format in ("JPEG", "AVIF") or self.picture.info.get("compression") in ("jpeg", "tiff_jpeg")


def _webp_pixels(data: bytes) -> int:
    """Returns how many pixels a WebP file declares, or 0 for any other file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WEBP":
        return 0

    def number(start: int, stop: int) -> int:
        return int.from_bytes(data[start:stop], "little")

    fourteen_bits = 0x3FFF
    match data[12:16]:
        case b"VP8X":
            return (number(24, 27) + 1) * (number(27, 30) + 1)
        case b"VP8L":
            sides = number(21, 25)
            return ((sides & fourteen_bits) + 1) * ((sides >> 14 & fourteen_bits) + 1)
        case b"VP8 ":
            return (number(26, 28) & fourteen_bits) * (number(28, 30) & fourteen_bits)
    return 0


def _is_lossless_webp(data: bytes) -> bool:
    start = 12
    while start < len(data) and data[start : start + 4] not in (b"VP8 ", b"VP8L"):
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        start += 8 + size + size % 2  # A chunk has a header of 8 bytes, and is padded to an even size.
    return data[start : start + 4] == b"VP8L"
