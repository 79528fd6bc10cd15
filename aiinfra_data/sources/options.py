"""How to read a source where a guess would not do, and what to do with its pictures."""

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aiinfra_data.errors import UsageError
from aiinfra_data.stores import Location


@dataclass(frozen=True, kw_only=True)
class Layout:
    fields: Mapping[str, str] = field(default_factory=dict)
    """A pattern for each field, such as `{"image": "img/{id}.jpg"}`. Replaces the guesses."""
    tables: Sequence[Location] = ()
    """Tables to join, as paths or patterns. `{split}` in one gives the split."""
    label: str | None = None
    """`"folder"`, `"none"`, or the column that holds the label."""
    classes: Location | None = None
    """A file of class names, one a line, that fixes the ids."""
    exclude: Sequence[str] = ()
    splits: int | str | None = None
    """`"none"`, or the folder level, from 1, whose names are the splits."""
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
            raise UsageError(f"There is no encoding {self.zip_encoding!r}.", "Try gbk, cp932 or cp866.") from None

    def to_json(self) -> dict[str, Any]:
        given = {**vars(self), "fields": dict(self.fields), "classes": self.classes and os.fspath(self.classes)}
        return {name: value for name, value in given.items() if value}


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    check: bool = False
    """Decode every picture, and report those that are broken."""
    resize: int | None = None
    """Shrink the short side to this many pixels."""
    quality: int = 90

    def __post_init__(self) -> None:
        if (self.resize is not None and self.resize < 1) or not 1 <= self.quality <= 100:
            raise UsageError("The picture size or quality is out of range.", "For example: --resize 256 --quality 90.")

    def to_json(self) -> dict[str, Any]:
        return {"resize": self.resize, "quality": self.quality} if self.resize else {}
