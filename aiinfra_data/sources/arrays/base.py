"""Defines what every format of arrays gives: named arrays, each with a shape, a dtype and blocks of rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.sources.files.places import FileRanges

READ_ERRORS = (OSError, RuntimeError, KeyError, TypeError, ValueError, OverflowError, MemoryError, EOFError)
"""Libraries report a damaged file with any of these."""
ONLY_ARRAY = "/data"
"""This is the path of an array that has no name but that of its file."""


class Array(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: str
    bytes: int

    @classmethod
    def of(cls, path: str, shape: Sequence[int], dtype: Any) -> "Array":
        return cls(path, tuple(shape), dtype.str, dtype.itemsize * math.prod(shape))


class OpenArray(NamedTuple):
    values: Any
    """It has a `shape` and a `dtype`, and gives a NumPy array for a slice of rows or for `...`."""
    chunk_rows: int = 1
    """This many rows are decompressed together."""
    verbatim: tuple[FileRanges, int] | None = None
    """Gives the file and the offset at which the rows lie one after another, byte for byte."""
    written_share: float = 1
    """The rest of the array takes no room in the file, and reads as a fill value."""
    holds_byte_rows: bool = False
    """It is true if each row is a run of bytes with its own length, which may be an encoded picture."""
    chunk_files: Sequence[int] | None = None
    """Says which of a zarr store's files hold the array."""


@dataclass(frozen=True)
class ArrayFile:
    arrays: Sequence[Array]
    open: Callable[[str], OpenArray]
    """Takes the path of one of the arrays, and fails if that array cannot be read."""
    left_out: Sequence[str] = ()
    """Names what the file holds besides its arrays and its description."""
    description: bytes = b""
    """Holds the attributes as JSON, if there are any."""
    is_one_array: bool = False
    """If it is true, the file holds just ONLY_ARRAY."""


@dataclass(frozen=True)
class Converted:
    """Gives the rows of an array in another dtype."""

    source: Any
    dtype: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape)

    def __getitem__(self, rows: Any) -> Any:
        return np.asarray(self.source[rows], self.dtype)


def in_native_order(values: Any) -> Any:
    """Torch takes no array whose bytes are in another machine's order."""
    return values if values.dtype.isnative else Converted(values, values.dtype.newbyteorder("="))
