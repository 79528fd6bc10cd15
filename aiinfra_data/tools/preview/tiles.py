"""A sample as a picture, or as a few lines of text where it has none."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from aiinfra_data.base.sizes import format_size
from aiinfra_data.dataset.fields import KEY, LABEL, Field, Sample
from aiinfra_data.dataset.media import media_of, sniff_extension


def picture_of(sample: Sample, fields: Sequence[Field], side: int) -> Image.Image | str:
    for field in fields:
        value = sample[field.name]
        try:
            picture = _from_array(value) if isinstance(value, np.ndarray) else _from_file(value, field, side)
        except Exception as error:  # Pillow's decoders raise many kinds.
            return f"{field.name} cannot be decoded ({type(error).__name__})"
        if picture:
            enlarged = max(picture.size) < side
            return ImageOps.contain(
                picture, (side, side), Image.Resampling.NEAREST if enlarged else Image.Resampling.LANCZOS
            )
    return "\n".join(f"{name}: {_summary(value)}" for name, value in sample.items() if name not in (KEY, LABEL))


def _from_file(value: Any, field: Field, side: int) -> Image.Image | None:
    if not isinstance(value, bytes) or "image" not in (field.media, media_of(sniff_extension(value))):
        return None
    with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(value)) as picture:
        picture.draft(None, (2 * side, 2 * side))
        upright = ImageOps.exif_transpose(picture)
        return _from_array(np.asarray(upright)) if upright.mode.startswith(("I", "F")) else upright.convert("RGB")


def _from_array(array: Any) -> Image.Image | None:
    array = array.squeeze()
    if array.ndim == 3 and array.shape[0] in (3, 4) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    if array.dtype.kind not in "biuf" or array.shape[2:] not in ((), (3,), (4,)) or min((*array.shape, 0, 0)[:2]) < 8:
        return None
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        array = (255 * (array - array.min()) / (np.ptp(array) or 1)).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(array)).convert("RGB")


def _summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {list(value.shape)}"
    if isinstance(value, bytes):
        text = value[:200].decode(errors="replace")
        value = text if "".join(text.split()).isprintable() and "\ufffd" not in text[:-3] else format_size(len(value))
    return textwrap.shorten(str(value)[:400], 120, placeholder="...")
