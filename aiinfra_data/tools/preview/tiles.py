"""Shows a sample as a picture, or as a few lines of text if it has none."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from aiinfra_data.base.sizes import format_size
from aiinfra_data.dataset.fields import LABEL, Field, Sample
from aiinfra_data.dataset.media import media_of, sniff_extension
from aiinfra_data.sources.options import MAX_PIXELS
from aiinfra_data.sources.steps.picture_files import BadPictureError, PictureFile, TooManyPixelsError, pixel_limit

_TEXT_EXTENSIONS = {"txt", "text", "cls", "csv", "tsv", "json", "jsonl", "xml", "html", "md", "yaml", "yml"}
_LARGEST_SIDE = 2048
_SMALLEST_SIDE = 8  # A smaller array is more likely a table of numbers than a picture.


def picture_of(sample: Sample, fields: Sequence[Field], side: int) -> Image.Image | str:
    for field in fields:
        value = sample[field.name]
        if field.kind == "list" and value:
            value = value[0]
        try:
            picture = _from_array(value) if isinstance(value, np.ndarray) else _from_file(value, field.item, side)
        except TooManyPixelsError:
            return f"{field.name} is too large to show (over {MAX_PIXELS:,} pixels)"
        except BadPictureError as reason:
            return f"{field.name} cannot be decoded: {reason}"
        if picture:
            method = Image.Resampling.NEAREST if max(picture.size) < side else Image.Resampling.LANCZOS
            scale = side / max(picture.size)
            return picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))), method)
    return "\n".join(f"{field.name}: {_summary(sample[field.name], field)}" for field in fields if field.name != LABEL)


def _from_file(value: Any, field: Field, side: int) -> Image.Image | None:
    if not isinstance(value, bytes) or "image" not in (field.media, media_of(sniff_extension(value))):
        return None
    with pixel_limit(MAX_PIXELS):
        file = PictureFile(value, field.name, MAX_PIXELS)
        with file.decoding():
            picture = file.picture
            picture.draft(None, (2 * side, 2 * side))
            if max(picture.size) > _LARGEST_SIDE:  # Each step below makes a copy, of up to 8 bytes a pixel.
                picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
            upright = ImageOps.exif_transpose(picture)
            return _from_array(np.asarray(upright)) if upright.mode.startswith(("I", "F")) else upright.convert("RGB")


def _from_array(array: Any) -> Image.Image | None:
    array = array.squeeze()
    if array.ndim == 3 and array.shape[0] in (3, 4) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)  # The channels came first, as in torch.
    is_grey_or_colour = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype.kind not in "biuf" or not is_grey_or_colour or min(array.shape[:2]) < _SMALLEST_SIDE:
        return None
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        array = (255 * (array - array.min()) / (np.ptp(array) or 1)).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(array)).convert("RGB")


def _summary(value: Any, field: Field) -> str:
    if field.kind == "list" and value is not None:
        return f"a list of {len(value):,}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {list(value.shape)}"
    if isinstance(value, bytes):
        if field.extension.lower() not in _TEXT_EXTENSIONS:
            return format_size(len(value))
        value = value[:400].decode(errors="replace")
    return textwrap.shorten(str(value)[:400], 120, placeholder="...")
