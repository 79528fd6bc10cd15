"""Defines the public options that say what to do with the pictures of a source."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from aiinfra_data.errors import UsageError, some_of

MAX_PIXELS = 178_956_970
"""Pillow itself refuses a larger picture by default."""


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Says what to do with the pictures of a source. By default they are packed as they are, without being decoded.

    Args:
        check: Decodes every picture, and treats a broken one as a bad file.
        resize: Shrinks each picture so that its short side has at most this many pixels. It also checks them.
        quality: Sets the quality, from 1 to 100, at which a resized JPEG or WebP picture is saved.
        masks: Names the fields that hold masks, which `resize` never blends and turns with their photos. For a field
            that neither this nor `not_masks` names, that is guessed from its name and its pictures.
        not_masks: Names the fields that hold ordinary pictures, whatever they look like.
        max_pixels: Makes a bad file of any picture with more pixels than this, when it is checked or resized.
    """

    check: bool = False
    resize: int | None = None
    quality: int = 90
    masks: Sequence[str] = ()
    not_masks: Sequence[str] = ()
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        if (self.resize is not None and self.resize < 1) or not 1 <= self.quality <= 100:
            raise UsageError("The picture size or quality is out of range.", "For example: --resize 256 --quality 90.")
        if self.max_pixels < 1:
            raise UsageError(f"--max-pixels is {self.max_pixels}.", "Give a positive number, such as 500000000.")
        for name in ("masks", "not_masks"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(sorted(set(given))))
        if (self.masks or self.not_masks) and not self.resize:
            raise UsageError("--mask and --not-mask do nothing without --resize.", "Add it, or leave them out.")
        if both := [name for name in self.masks if name in self.not_masks]:
            raise UsageError(f"Both --mask and --not-mask name {some_of(both)}.", "Leave one of them out.")

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments that change the stored bytes, as the manifest records them."""
        if not self.resize:
            return {}
        optional = {
            "masks": list(self.masks),
            "not_masks": list(self.not_masks),
            "max_pixels": None if self.max_pixels == MAX_PIXELS else self.max_pixels,
        }
        return {"resize": self.resize, "quality": self.quality} | {
            key: value for key, value in optional.items() if value
        }

    @classmethod
    def from_json(cls, layout: Mapping[str, Any]) -> Self:
        """Returns the options that a manifest records in `layout`. The keys of `Layout` are passed by."""
        return cls(**{name: layout[name] for name in PICTURE_KEYS if name in layout})


PICTURE_KEYS = tuple(argument.name for argument in dataclasses.fields(ImageOptions))
