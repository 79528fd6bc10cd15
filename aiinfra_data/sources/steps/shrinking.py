"""Shrinks one picture, or says what of it a smaller copy would lose."""

import io
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin

from aiinfra_data.dataset.turning import turn_upright
from aiinfra_data.sources.steps.picture_files import BadPictureError, PictureFile, TooManyPixelsError

_WRITTEN_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "DIB", "PPM", "JPEG2000", "AVIF", "TGA", "PCX", "QOI")
_WRITTEN_COMPRESSIONS = ("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "group3", "group4", "lzma", "zstd")
_TIFF_UNSIGNED, _TIFF_SIGNED, _TIFF_FLOAT = 1, 2, 3
# Pillow holds these TIFF values exactly, besides unsigned ones of up to 8 bits, if there is one channel.
_WIDE_TIFF_VALUES = (
    (12, _TIFF_UNSIGNED),
    (16, _TIFF_UNSIGNED),
    (16, _TIFF_SIGNED),
    (32, _TIFF_SIGNED),
    (32, _TIFF_FLOAT),
)
_CANNOT_WRITE = "Pillow cannot write them as they are"


class CannotShrinkError(Exception):
    """Gives the reason why pictures like this one stay as they are."""


def target_size(size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    scale = min(1, short_side / min(size)) if short_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def shrink(file: PictureFile, size: tuple[int, int], *, quality: int, is_mask: bool, turn: int) -> tuple[bytes, str]:
    """Returns an upright copy of this size, and its format. A mask takes the orientation `turn` from its photo."""
    picture = file.picture
    with file.decoding():
        obstacle = _obstacle(file)
    if obstacle:
        raise CannotShrinkError(obstacle)
    with file.decoding():
        upright = load_upright(file, size, is_mask=is_mask, turn=turn)
        blend = not is_mask and _can_be_blended(picture)
        smaller = upright.resize(size, Image.Resampling.LANCZOS if blend else Image.Resampling.NEAREST)
    formats = [file.format]
    if is_mask:
        formats = ["PNG"] if file.format in ("JPEG", "AVIF") else [file.format, "PNG"]
    for format in formats:
        if data := _encode(file, smaller, format, quality=quality, is_mask=is_mask):
            return data, format
    raise CannotShrinkError(_CANNOT_WRITE)


def load_upright(file: PictureFile, size: tuple[int, int], *, is_mask: bool, turn: int) -> Image.Image:
    """Decodes the picture and turns it upright. A JPEG photo is decoded at no less than twice the final `size`."""
    picture = file.picture
    if not is_mask:
        is_sideways = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = reversed(size) if is_sideways else size
        picture.draft(None, (2 * width, 2 * height))
    return turn_upright(picture, turn)


def _can_be_blended(picture: Image.Image) -> bool:
    """Indexes and measurements cannot be blended, nor can a colour that stands for transparency."""
    is_index_or_integer = picture.mode in ("1", "P", "PA") or picture.mode.startswith("I")
    return not is_index_or_integer and "transparency" not in picture.info


def _encode(file: PictureFile, smaller: Image.Image, format: str, *, quality: int, is_mask: bool) -> bytes | None:
    """Returns the picture in this format, or None if the format would lose something."""
    is_lossy = file.is_lossy and not is_mask
    settings: dict[str, Any] = {"icc_profile": file.picture.info.get("icc_profile")}
    if format == "TIFF" and not is_lossy:
        compression = file.picture.info.get("compression")
        settings["compression"] = compression if compression in _WRITTEN_COMPRESSIONS else "tiff_adobe_deflate"
    else:
        settings["quality"] = quality
    if format == "WEBP" and not is_lossy:
        settings |= {"lossless": True, "exact": True}
    if format == "GIF" and is_mask:
        settings["optimize"] = False  # Pillow would renumber the palette.
    output = io.BytesIO()
    try:
        with file.decoding():
            smaller.save(output, format, **settings)
            if format == "JPEG":
                return output.getvalue()
            with Image.open(output) as written:
                is_whole = _same_pixels(smaller, written) if is_mask else _keeps_transparency(smaller, written)
    except TooManyPixelsError:
        raise
    except BadPictureError:
        return None
    return output.getvalue() if is_whole else None


def _same_pixels(mask: Image.Image, written: Image.Image) -> bool:
    if mask.mode.startswith(("I", "F")):  # A format may store the same numbers in another width or byte order.
        return written.mode[0] == mask.mode[0] and _numbers(written) == _numbers(mask)
    if written.mode != mask.mode or written.tobytes() != mask.tobytes():
        return False
    return written.convert("RGBA").tobytes() == mask.convert("RGBA").tobytes()


def _numbers(picture: Image.Image) -> bytes:
    return picture.convert(picture.mode[0]).tobytes()


def _keeps_transparency(picture: Image.Image, written: Image.Image) -> bool:
    return written.has_transparency_data or is_opaque(picture)


def is_opaque(picture: Image.Image) -> bool:
    return not picture.has_transparency_data or picture.convert("RGBA").getchannel("A").getextrema() == (255, 255)


def _obstacle(file: PictureFile) -> str | None:
    if file.has_more_frames:
        return "they have several pages or frames"
    if file.format not in _WRITTEN_FORMATS:
        return _CANNOT_WRITE
    if is_read_inexactly(file):
        return "Pillow does not read all their bits or channels"
    return None


def is_read_inexactly(file: PictureFile) -> bool:
    """Says whether Pillow narrows or rescales the values as it reads them, which it does without a word."""
    data, picture = file.data, file.picture
    is_wide = picture.mode.startswith(("I", "F"))
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        bits = picture.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))
        kind = picture.tag_v2.get(ExifTags.Base.SampleFormat, (_TIFF_UNSIGNED,))[0]
        if picture.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1) > len(picture.getbands()):
            return True
        return (max(bits), kind) not in _WIDE_TIFF_VALUES if is_wide else max(bits) > 8 or kind != _TIFF_UNSIGNED
    if file.format == "PNG":
        depth = data[24]
        has_rescaled_transparency = depth < 8 and picture.mode == "L" and "transparency" in picture.info
        return (depth == 16 and not is_wide) or has_rescaled_transparency
    if file.format == "PPM" and picture.mode not in ("1", "F"):
        decoder, _, _, arguments = picture.tile[0]  # type: ignore[attr-defined]
        return bool(decoder != "raw" and arguments[-1] != (65535 if is_wide else 255))
    if file.format == "JPEG2000":
        depth = data[data.index(b"\xff\x4f\xff\x51") + 42] + 1  # This byte of the SIZ segment holds it.
        return depth != (16 if is_wide else 8)
    if file.format == "AVIF":
        has_high_depth = 0x40
        return bool(data[data.index(b"av1C") + 6] & has_high_depth)
    return False
