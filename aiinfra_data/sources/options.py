"""Defines the public options that say how to read a source."""

import codecs
import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.stores import Location

MAX_PIXELS = 178_956_970
"""Pillow itself refuses a larger picture by default."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Says how to read a source where a guess would not do. Whatever is left out is guessed.

    Args:
        fields: Maps each field to a pattern, such as `{"image": "img/{id}.jpg"}`. Files with equal captures form a
            sample. The patterns replace the guesses.
        tables: Names the tables to join, as paths or patterns, on disk or inside the source. A `{split}` in a pattern
            gives the split of the samples that the table lists.
        label: Says where labels come from: `"folder"`, `"none"`, or the name of a column.
        classes: Names a text file with one class a line. The first line gets the id 0.
        exclude: Lists globs of the files and folders to leave out.
        splits: Is `"none"`, or the folder level, counted from 1, whose names are the splits.
        zip_encoding: Names the encoding, such as `"gbk"`, of the names in a zip that are not marked as UTF-8.
    """

    fields: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Location] = ()
    label: str | None = None
    classes: Location | None = None
    exclude: Sequence[str] = ()
    splits: int | str | None = None
    zip_encoding: str | None = None

    def __post_init__(self) -> None:
        for name in ("tables", "exclude"):
            given = getattr(self, name)
            listed = [given] if isinstance(given, str | os.PathLike) else given
            object.__setattr__(self, name, tuple(map(os.fspath, listed)))
        if self.splits not in (None, "none") and not (str(self.splits).isdecimal() and int(str(self.splits))):
            raise UsageError(f"--splits is {self.splits!r}.", "Give `none`, or a folder level counted from 1.")
        try:
            codecs.lookup(self.zip_encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"There is no encoding {self.zip_encoding!r}.", "Try --zip-encoding with gbk, cp932 or cp866."
            ) from None

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments that were given, as the manifest records them."""
        given = {**vars(self), "fields": dict(self.fields), "classes": self.classes and os.fspath(self.classes)}
        return {name: value for name, value in given.items() if value}

    @classmethod
    def from_json(cls, layout: Mapping[str, Any]) -> Self:
        """Returns the layout that a manifest records in `layout`. The keys of `ImageOptions` are passed by."""
        picture_keys = _argument_names(ImageOptions)
        return cls(**{name: value for name, value in layout.items() if name not in picture_keys})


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
        return cls(**{name: layout[name] for name in _argument_names(cls) if name in layout})


def _argument_names(options: type[ImageOptions]) -> list[str]:
    return [argument.name for argument in dataclasses.fields(options)]
