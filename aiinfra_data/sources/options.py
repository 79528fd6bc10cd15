"""Defines the options that say what to do with the samples of a source."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from aiinfra_data.errors import UsageError, some_of

MAX_PIXELS = 178_956_970
"""Pillow itself refuses a larger picture by default."""
PIXELS_ENDING = ".pixels.npy"
"""The array of a picture is named like its file, with this added, so that no reader takes it for a JPEG."""
SIZE_FIELDS_KEY = "original_size"
"""Under this key a manifest's layout names the fields that hold each sample's size before it was resized."""
FIRST_LAYOUT_KEY = "first_layout"
"""Under this key a dataset that was packed anew from a changed one keeps that one's layout, for further changes."""
MAP_KEY = "map"
"""Under this key a manifest's layout names the function that made the samples."""
MAP_CLASSES_KEY = "map_classes"
"""Under this key it lists the classes whose ids that function was given, unless they are the dataset's own."""
MAP_KEYS = (MAP_KEY, MAP_CLASSES_KEY)
DEFAULT_QUALITY = 90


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
        pixels: Stores each picture as a decoded array, which takes more disk and far less CPU to read. A photo
            becomes uint8 RGB of shape (height, width, 3), and a mask keeps its values.
    """

    check: bool = False
    resize: int | None = None
    quality: int = DEFAULT_QUALITY
    masks: Sequence[str] = ()
    not_masks: Sequence[str] = ()
    max_pixels: int = MAX_PIXELS
    pixels: bool = False

    def __post_init__(self) -> None:
        if (self.resize is not None and self.resize < 1) or not 1 <= self.quality <= 100:
            raise UsageError("The picture size or quality is out of range.", "For example: --resize 256 --quality 90.")
        if self.max_pixels < 1:
            raise UsageError(f"--max-pixels is {self.max_pixels}.", "Give a positive number, such as 500000000.")
        for name in ("masks", "not_masks"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(sorted(set(given))))
        if (self.masks or self.not_masks) and not self.changes_pictures:
            raise UsageError(
                "--mask and --not-mask do nothing without --resize or --pixels.", "Add one, or leave them out."
            )
        if self.pixels and self.quality != DEFAULT_QUALITY:
            raise UsageError("--quality does nothing with --pixels, which encodes no picture.", "Leave it out.")
        if both := [name for name in self.masks if name in self.not_masks]:
            raise UsageError(f"Both --mask and --not-mask name {some_of(both)}.", "Leave one of them out.")

    @property
    def changes_pictures(self) -> bool:
        """Says whether the dataset may hold other bytes than the source's files."""
        return bool(self.resize or self.pixels)

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments that change the stored bytes, as the manifest records them."""
        if not self.changes_pictures:
            return {}
        arguments = {
            "resize": self.resize,
            "quality": None if self.pixels else self.quality,
            "pixels": self.pixels,
            "masks": list(self.masks),
            "not_masks": list(self.not_masks),
            "max_pixels": None if self.max_pixels == MAX_PIXELS else self.max_pixels,
        }
        return {key: value for key, value in arguments.items() if value}

    @classmethod
    def from_json(cls, layout: Mapping[str, Any]) -> Self:
        """Returns the options that a manifest records in `layout`. The keys of `Layout` are passed by."""
        return cls(**{name: layout[name] for name in PICTURE_KEYS if name in layout})


@dataclass(frozen=True, kw_only=True)
class MapOptions:
    function: Any
    name: str
    seed: int
    in_workers: bool
    """It is false if the function runs in this process, so that it need not be sent anywhere."""
    threads: int
    """The libraries in each worker may use this many threads."""
    is_trial: bool
    """A trial calls the function on a few samples only, and the corpus then holds just their results."""
    earlier_classes: tuple[str, ...] = ()
    """In an append, these are the classes whose ids the function was given for the dataset's other samples."""


def lacks_original_sizes(layout: Mapping[str, Any]) -> bool:
    """Says whether a pack was resized by release 1, which did not record the sizes."""
    return "resize" in layout and SIZE_FIELDS_KEY not in layout


def layout_for_changes(layout: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options with which a dataset's files and tables were read, given its manifest's layout."""
    return {**layout.get(FIRST_LAYOUT_KEY, {}), **{key: layout[key] for key in layout if key != FIRST_LAYOUT_KEY}}


def about_function(layout: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a manifest's layout says of the function that made the samples, now or before a copy."""
    return {key: value for key, value in layout_for_changes(layout).items() if key in MAP_KEYS}


def layout_of_split(root_layout: Mapping[str, Any]) -> dict[str, Any]:
    """A split may be packed anew without its root, and a holdout must then know that a function made its keys."""
    name = about_function(root_layout).get(MAP_KEY)
    return {FIRST_LAYOUT_KEY: {MAP_KEY: name}} if name else {}


PICTURE_KEYS = tuple(argument.name for argument in dataclasses.fields(ImageOptions))
KEYS_BESIDE_LAYOUT = (*PICTURE_KEYS, SIZE_FIELDS_KEY, FIRST_LAYOUT_KEY, *MAP_KEYS)
"""These keys of a manifest's layout are no arguments of `Layout`."""
