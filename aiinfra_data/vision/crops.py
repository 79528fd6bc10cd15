"""Defines the transforms, each of which cuts all the pictures and masks of a sample alike."""

import operator
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError

from aiinfra_data.dataset.fields import KEY, Sample
from aiinfra_data.errors import SourceError, UsageError, one_line, some_of
from aiinfra_data.vision.cuts import Box, Cut, Size, centre_cut, random_box
from aiinfra_data.vision.pictures import cut_mask, cut_picture, is_mask, open_picture, size_of

CROP_BOX = "crop_box"
_PICTURE_FIELDS = ("image", "jpg", "jpeg", "img", "png", "webp")
_BAD_DATA = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_GLOBAL_GENERATOR: Any = random  # The module has the methods of a generator.

Allocate = Callable[[tuple[int, ...], Any], Any]
"""Returns an empty array of a shape and a type."""


class Crop(ABC):
    """Is a function of one sample. `ShardLoader` calls `fill_batch` instead, which gives the same with fewer copies."""

    def __init__(
        self, size: int | Sequence[int], images: Sequence[str] | None, masks: Sequence[str] | None, keep_box: bool
    ) -> None:
        self._size = _as_size(size)
        self._images, self._masks = (None if each is None else _as_names(each) for each in (images, masks))
        self._keep_box = keep_box
        if self._images == () or {*(self._images or ())} & {*(self._masks or ())}:
            raise UsageError(
                f"images is {images!r}, and masks is {masks!r}.", "Name a picture that is not also a mask."
            )

    @abstractmethod
    def _cut(self, picture: Size, draw: random.Random) -> Cut: ...

    def __call__(self, sample: Sample) -> Sample:
        cropped, images = self._crop(sample, _GLOBAL_GENERATOR)
        # A crop may be a view of the sample's own array, which a later step must not change.
        return cropped | {name: cropped[name].clone(memory_format=torch.contiguous_format) for name in images}

    def fill_batch(
        self, samples: Sequence[Sample], seeds: Sequence[int], allocate: Allocate
    ) -> tuple[list[Sample], dict[str, torch.Tensor]]:
        """Returns the samples, and a batch for each picture that they all have. This is not public."""
        width, height = self._size
        names = [
            name for name in self._picture_fields(samples[0]) if all(each.get(name) is not None for each in samples)
        ]
        batches = {name: allocate((len(samples), height, width, 3), np.uint8) for name in names}
        results, draw = [], random.Random()
        for row, (sample, seed) in enumerate(zip(samples, seeds, strict=True)):
            draw.seed(seed)
            cropped, _ = self._crop(sample, draw)
            for name, batch in batches.items():
                batch[row] = cropped[name].numpy().transpose(1, 2, 0)
                cropped[name] = None
            results.append(cropped)
        return results, {name: torch.from_numpy(batch).permute(0, 3, 1, 2) for name, batch in batches.items()}

    def _crop(self, sample: Sample, draw: random.Random) -> tuple[Sample, list[str]]:
        """Returns the cropped sample, and the names of the pictures that it has."""
        name, *others = fields = self._picture_fields(sample)
        cropped = dict(sample)
        try:
            picture = open_picture(sample[name])
            size = size_of(picture)
            cut = self._cut(size, draw)
            cropped[name] = cut_picture(picture, cut)
            for name in others:
                if sample[name] is not None:
                    cropped[name] = cut_picture(_of_size(open_picture(sample[name]), size), cut)
            for name, value in sample.items():
                if name not in fields and self._is_mask(name, value, size):
                    cropped[name] = cut_mask(value, cut, size)
        except _BAD_DATA as error:
            cause = "it is no picture that Pillow can read" if isinstance(error, UnidentifiedImageError) else error
            raise SourceError(
                f"Cannot crop the field {one_line(name)} of {one_line(str(sample.get(KEY)))}: {cause}.",
                "`aiinfra-pack --check-images` finds broken pictures. If the field is no mask, give masks=[].",
            ) from None
        if self._keep_box:
            cropped[CROP_BOX] = _in_fractions(cut, size)
        return cropped, [name for name in fields if sample[name] is not None]

    def _picture_fields(self, sample: Sample) -> Sequence[str]:
        if not isinstance(sample, Mapping):
            raise UsageError(
                f"{type(self).__name__} takes a sample, and got {type(sample).__name__}.", "Give it the whole dict."
            )
        names = self._images or next(((name,) for name in _PICTURE_FIELDS if sample.get(name) is not None), ("image",))
        if missing := [name for name in (*names, *(self._masks or ())) if name not in sample]:
            raise UsageError(
                f"The sample has no field {one_line(missing[0])}, only {some_of(list(sample), 20)}.",
                "Name its pictures with images=[...], and its masks with masks=[...].",
            )
        return names

    def _is_mask(self, name: str, value: Any, picture: Size) -> bool:
        return is_mask(name, value, picture) if self._masks is None else name in self._masks and value is not None


class RandomResizedCrop(Crop):
    """Crops a random part of a sample's picture and resizes it, as torchvision's class of this name does.

    It returns a copy of the sample, in which the picture is a uint8 tensor of shape (3, height, width). It draws from
    Python's `random`, which the reader seeds for each sample.

    Args:
        size: The side of the result, or its height and width.
        scale: The least and the most of the picture's area that is taken.
        ratio: The least and the most width for each unit of height.
        flip: The chance that the result is mirrored from left to right.
        images: The fields of pictures, which all get the same crop. By default it is `image`, or one such as `jpg`.
        masks: The fields that get the same crop without blending. By default they are those named like `mask`.
        keep_box: Adds the field `crop_box`: left, top, right and bottom, as fractions of the picture. A flip swaps
            left and right.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        flip: float = 0.0,
        images: Sequence[str] | None = None,
        masks: Sequence[str] | None = None,
        keep_box: bool = False,
    ) -> None:
        super().__init__(size, images, masks, keep_box)
        self._scale, self._ratio, self._flip = _as_range("scale", scale), _as_range("ratio", ratio), flip
        if not 0 <= flip <= 1:
            raise UsageError(f"flip is {flip!r}.", "Give a chance from 0 to 1, such as 0.5.")

    def _cut(self, picture: Size, draw: random.Random) -> Cut:
        box = random_box(picture, self._scale, self._ratio, draw)
        return Cut(box, self._size, Box(0, 0, *self._size), flip=draw.random() < self._flip)


class CenterCrop(Crop):
    """Takes the middle of a sample's picture, as torchvision's `Resize` and `CenterCrop` do together.

    It returns a copy of the sample, in which the picture is a uint8 tensor of shape (3, height, width).

    Args:
        size: The side of the result, or its height and width. A smaller picture is padded with black.
        resize: First resizes the picture so that its short side has this many pixels.
        images: The fields of pictures, which all get the same crop. By default it is `image`, or one such as `jpg`.
        masks: The fields that get the same crop without blending. By default they are those named like `mask`.
        keep_box: Adds the field `crop_box`: left, top, right and bottom, as fractions of the picture.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        resize: int | None = None,
        images: Sequence[str] | None = None,
        masks: Sequence[str] | None = None,
        keep_box: bool = False,
    ) -> None:
        super().__init__(size, images, masks, keep_box)
        if resize is not None and (not isinstance(resize, int) or resize < 1):
            raise UsageError(f"resize is {resize!r}.", "Give the length of the short side, such as 256.")
        self._resize = resize

    def _cut(self, picture: Size, draw: random.Random) -> Cut:
        return centre_cut(picture, self._size, self._resize)


def _as_size(size: Any) -> Size:
    try:
        height, width = map(operator.index, size if isinstance(size, Sequence) else (size, size))
    except (TypeError, ValueError):
        height = width = 0
    if min(height, width) < 1:
        raise UsageError(f"size is {size!r}.", "Give a number of pixels, or a height and a width.")
    return Size(width, height)


def _as_range(name: str, given: Any) -> tuple[float, float]:
    if not (isinstance(given, Sequence) and len(given) == 2 and 0 < given[0] <= given[1]):
        raise UsageError(f"{name} is {given!r}.", "Give the least and the most, both above 0.")
    return given[0], given[1]


def _as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _of_size(picture: Any, size: Size) -> Any:
    if (own := size_of(picture)) != size:
        raise ValueError(f"it is {own.width} x {own.height}, and the first picture is {size.width} x {size.height}")
    return picture


def _in_fractions(cut: Cut, picture: Size) -> torch.Tensor:
    left, top, right, bottom = cut.edges()
    if cut.flip:
        left, right = right, left
    return torch.tensor([left / picture.width, top / picture.height, right / picture.width, bottom / picture.height])
