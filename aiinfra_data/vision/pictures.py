"""Opens a sample's value as a picture or a mask, and carries out a cut."""

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch.nn.functional import interpolate

from aiinfra_data.dataset.fields import parse_npy
from aiinfra_data.dataset.media import is_named_as_mask
from aiinfra_data.dataset.pictures import to_rgb
from aiinfra_data.vision.cuts import Box, Cut, Size
from aiinfra_data.vision.jpeg import Jpeg, parse_jpeg

_NAMES_OF_MASKS = ("mask", "masks", "seg", "segmap", "trimap", "labelmap")
_NPY = b"\x93NUMPY"
# A JPEG is decoded smaller only while this much shrinking is left to the filter, or the result would differ.
_LEFT_TO_THE_FILTER = 4

Pixels = Any
"""Is a uint8 array of shape (height, width, 3)."""
Picture = Jpeg | Pixels


def open_picture(value: Any) -> Picture:
    """Reads only the header of an ordinary JPEG, and all of anything else."""
    if isinstance(value, bytes) and (jpeg := parse_jpeg(value)):
        return jpeg
    value = _opened(value)
    return np.array(to_rgb(value)) if isinstance(value, Image.Image) else _as_rgb(value)


def size_of(picture: Picture) -> Size:
    return picture.size if isinstance(picture, Jpeg) else Size(picture.shape[1], picture.shape[0])


def cut_picture(picture: Picture, cut: Cut) -> torch.Tensor:
    """Returns a tensor of shape (3, height, width). It may be a view of the picture."""
    pixels = _decode(picture, cut) if isinstance(picture, Jpeg) else _resize(picture, cut)
    return pixels.flip(-1) if cut.flip else pixels


def is_mask(name: str, value: Any, picture: Size) -> bool:
    """A field called `mask` is one. One such as `label` or `attention_mask` is only if it looks like one."""
    if not is_named_as_mask(name) or value is None or isinstance(value, int | float):
        return False
    if name.lower() in _NAMES_OF_MASKS:
        return True
    try:
        value = _opened(value)
    except (UnidentifiedImageError, ValueError):
        return False
    return isinstance(value, Image.Image) or value.shape[1::-1] == picture


def cut_mask(value: Any, cut: Cut, picture: Size) -> torch.Tensor:
    """Takes the nearest value for each pixel. The mask may be at another scale than its picture."""
    mask = np.asarray(_opened(value))
    if mask.ndim not in (2, 3) or not mask.size or mask.dtype.kind not in "biuf":
        raise ValueError(f"a mask has the shape (height, width) or (height, width, channels), not {mask.shape}")
    height, width = mask.shape[:2]
    if abs(width * picture.height - height * picture.width) >= max(width, height, *picture):
        raise ValueError(
            f"it is {width} x {height}, which does not fit a picture of {picture.width} x {picture.height}"
        )
    left, top, right, bottom = cut.edges()
    columns = _nearest(left, right, cut.window.width, width / picture.width)[:: -1 if cut.flip else 1]
    rows = _nearest(top, bottom, cut.window.height, height / picture.height)
    taken = mask.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    taken[(rows < 0) | (rows >= height)] = 0
    taken[:, (columns < 0) | (columns >= width)] = 0
    # Torch can do next to nothing with wide unsigned integers.
    is_wide_unsigned = mask.dtype.kind == "u" and mask.itemsize > 1
    dtype = np.dtype(f"i{min(8, 2 * mask.itemsize)}") if is_wide_unsigned else mask.dtype.newbyteorder("=")
    tensor = torch.from_numpy(taken != 0 if dtype.kind == "b" else taken.astype(dtype, copy=False))
    return tensor.permute(2, 0, 1) if tensor.ndim == 3 else tensor


def _nearest(start: float, stop: float, count: int, scale: float) -> Any:
    return np.floor((start + (np.arange(count) + 0.5) * ((stop - start) / count)) * scale).astype(np.intp)


def _opened(value: Any) -> Any:
    """Returns a PIL image, or an array with its channels last."""
    if isinstance(value, bytes):
        return parse_npy(value) if value.startswith(_NPY) else Image.open(io.BytesIO(value))
    if isinstance(value, torch.Tensor):
        return (value.permute(1, 2, 0) if value.ndim == 3 else value).numpy()
    if isinstance(value, list) and value and isinstance(value[0], bytes | np.ndarray | Image.Image):
        raise ValueError("it is a list of pictures, and a crop takes single ones; choose among them in a transform")
    if not isinstance(value, np.ndarray | Image.Image):
        raise ValueError(f"it is {type(value).__name__}, and not a file, an array or a PIL image")
    return value


def _as_rgb(array: Any) -> Pixels:
    if array.ndim == 2:
        array = array[:, :, None]
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise ValueError(f"an array must be uint8 of shape (height, width, channels), not {array.dtype} {array.shape}")
    if array.shape[2] != 3:
        return array.take((0, 0, 0) if array.shape[2] == 1 else (0, 1, 2), axis=2)
    # Torch takes neither an array that is read-only nor one that runs backwards.
    return array if array.flags.writeable and min(array.strides) > 0 else array.copy()


def _decode(jpeg: Jpeg, cut: Cut) -> torch.Tensor:
    box, resized = cut.box, cut.resized
    factor = min(box.width / resized.width, box.height / resized.height) / _LEFT_TO_THE_FILTER
    shrink = next((each for each in (8, 4, 2) if each <= factor), 1)
    with suppress(ValueError):  # Pillow reads some files that this decoder refuses, and explains the others.
        pixels = jpeg.decode(box.top + box.height, shrink)
        return _resize(pixels, cut) if shrink == 1 else _resize_shrunk(pixels, cut, shrink)
    return _resize(np.array(to_rgb(_opened(jpeg.data))), cut)


def _resize(pixels: Pixels, cut: Cut) -> torch.Tensor:
    left, top, width, height = cut.box
    part = torch.from_numpy(pixels[None, top : top + height, left : left + width].transpose(0, 3, 1, 2))
    if (width, height) != cut.resized:
        part = interpolate(part, cut.resized[::-1], mode="bilinear", antialias=True)
    return part[0] if cut.window == (0, 0, *cut.resized) else _window(part[0], cut.window)


def _window(pixels: torch.Tensor, window: Box) -> torch.Tensor:
    left, top, width, height = window
    inside = pixels[:, max(0, top) : top + height, max(0, left) : left + width]
    if inside.shape[1:] == (height, width):
        return inside
    padded = pixels.new_zeros((3, height, width))
    padded[:, max(0, -top) :, max(0, -left) :][:, : inside.shape[1], : inside.shape[2]] = inside
    return padded


def _resize_shrunk(pixels: Pixels, cut: Cut, shrink: int) -> torch.Tensor:
    """The edges now lie within pixels, which Pillow can resample from and torch cannot."""
    left, top, width, height = (number / shrink for number in cut.box)
    first_row, first_column = int(top), int(left)
    part = pixels[first_row : math.ceil(top + height), first_column : math.ceil(left + width)]
    box = (left - first_column, top - first_row, left - first_column + width, top - first_row + height)
    resized = Image.fromarray(part).resize(cut.resized, Image.Resampling.BILINEAR, box)
    return _window(torch.from_numpy(np.array(resized)).permute(2, 0, 1), cut.window)
