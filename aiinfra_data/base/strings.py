"""Millions of names in one block of bytes, at 16 bytes each where a Python object would cost 60."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints

Rows = Ints | NDArray[np.bool_] | slice
Category = TypeVar("Category", bound=Hashable)
_STEP = 65536  # Only this many rows become Python objects at a time.
_SHORT = 127  # Strings up to this length are joined by numpy, with 8-bit arithmetic.


def to_text(name: bytes) -> str:
    """Decodes a name. Bytes that are not UTF-8 survive as surrogates, as in `os.fsdecode`."""
    return name.decode("utf-8", "surrogateescape")


def to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def categorise(values: Iterable[Category]) -> tuple[Ints, list[Category]]:
    """Numbers the distinct values in order of appearance, and returns each value's number and those values."""
    ids: defaultdict[Category, int] = defaultdict(count().__next__)
    return np.fromiter(map(ids.__getitem__, values), np.int64), list(ids)


@dataclass(frozen=True, eq=False)
class Strings:
    """A sequence of byte strings, each of which is a range of one blob."""

    blob: bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, items: Iterable[bytes]) -> Self:
        listed = list(items)
        return cls.from_lengths(b"".join(listed), np.fromiter(map(len, listed), np.int64, len(listed)))

    @classmethod
    def from_lengths(cls, blob: bytes, lengths: NDArray[Any]) -> Self:
        bounds = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return cls(blob, bounds[:-1], bounds[1:])

    @classmethod
    def blank(cls, rows: int) -> Self:
        zeros = np.zeros(rows, np.int64)
        return cls(b"", zeros, zeros)

    @classmethod
    def concat(cls, parts: Sequence["Strings"]) -> Self:
        packed = [part.packed() for part in parts]
        lengths = np.concatenate([np.zeros(0, np.int64), *(part.lengths for part in parts)])
        return cls.from_lengths(b"".join(part.blob for part in packed), lengths)

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:
        return self.blob[self.starts[row] : self.ends[row]]

    def __iter__(self) -> Iterator[bytes]:
        steps = (self.take(slice(first, first + _STEP)) for first in range(0, len(self), _STEP))
        return chain.from_iterable(map(Strings.tolist, steps))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Strings)
            and np.array_equal(self.lengths, other.lengths)
            and self.packed().blob == other.packed().blob
        )

    def tolist(self) -> list[bytes]:
        blob = self.blob
        return [blob[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def text(self, row: int) -> str:
        return to_text(self[row])

    def texts(self) -> list[str]:
        packed = self.packed()
        if not packed.blob.isascii():
            return list(map(to_text, self.tolist()))
        text = packed.blob.decode()
        return [text[start:end] for start, end in zip(packed.starts.tolist(), packed.ends.tolist(), strict=True)]

    def take(self, rows: Rows) -> "Strings":
        return Strings(self.blob, self.starts[rows], self.ends[rows])

    def packed(self) -> "Strings":
        """Returns the same strings, end to end in a blob that holds nothing else."""
        lengths = self.lengths
        if lengths.sum() == len(self.blob) and np.array_equal(self.starts, np.cumsum(lengths) - lengths):
            return self
        steps = (self.take(slice(first, first + _STEP)) for first in range(0, len(self), _STEP))
        return Strings.from_lengths(b"".join(step._joined() for step in steps), lengths)

    def _joined(self) -> bytes:
        width = int(self.lengths.max())
        if not 0 < width <= _SHORT:
            return b"".join(self.tolist())
        # Copying a window of one width for each string, and dropping the excess, needs no Python object.
        starts = np.minimum(self.starts, len(self.blob) - width)
        windows = sliding_window_view(np.frombuffer(self.blob, np.uint8), width)[starts]
        columns = np.arange(width, dtype=np.uint8)
        skipped, lengths = (self.starts - starts).astype(np.uint8), self.lengths.astype(np.uint8)
        return bytes(windows[columns - skipped[:, None] < lengths[:, None]].tobytes())

    def prefixed(self, prefix: bytes) -> "Strings":
        """Puts a prefix before each string that is not empty."""
        return Strings.of(prefix + item if item else b"" for item in self) if prefix else self

    def argsort(self) -> Ints:
        return np.argsort(np.fromiter(self, object, len(self)), kind="stable")
