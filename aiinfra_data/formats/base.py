"""What every shard format must do."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import Framing
from aiinfra_data.dataset.sample_table import Numbers, Samples

Fill = Callable[[Field, memoryview, Ints], None]
"""Reads each sample's value of a field from the source, straight to its offset in a buffer."""


class Encoded(NamedTuple):
    size: int
    offsets: dict[str, Ints]
    """Says for each field where each sample's value lies, verbatim."""


class Format(Protocol):
    suffix: str
    largest_value: int
    can_pad: bool
    framing: Framing
    """Lists reach the format joined in this way."""

    def __init__(self, fields: tuple[Field, ...], classes: tuple[str, ...]) -> None: ...

    def running_size(self, samples: Samples) -> Ints:
        """Returns for each sample a close upper bound on the size of a shard that ends with it.

        The bound also holds if some of the samples are left out.
        """

    def encode(self, samples: Samples, first: int, fill: Fill, buffer: memoryview) -> Encoded:
        """Builds a shard in a buffer that holds old bytes. `first` is the first sample's position in its split."""

    def pad(self, buffer: memoryview, size: int) -> None:
        """Grows the shard of `size` bytes to fill the buffer, moving no value. It is called only if `can_pad`."""


def number_texts(numbers: Numbers, missing: bytes = b"null") -> Strings:
    """Returns each number as JSON text."""
    distinct, rows = np.unique(numbers.filled(0).view(f"u{numbers.itemsize}"), return_inverse=True)
    texts = Strings.of([*(json.dumps(value).encode() for value in distinct.view(numbers.dtype).tolist()), missing])
    return texts.take(np.where(np.ma.getmaskarray(numbers), len(distinct), rows))


def decimal_digits(values: Ints, width: int) -> Any:
    """Returns a row of ASCII digits for each value."""
    return (values[:, None] // 10 ** np.arange(width - 1, -1, -1) % 10 + ord("0")).astype(np.uint8)


def scatter(buffer: memoryview, offsets: Ints, strings: Strings) -> None:
    """Writes each string at its offset."""
    strings = strings.packed()
    positions = np.repeat(offsets - strings.starts, strings.lengths) + np.arange(len(strings.blob))
    np.frombuffer(buffer, np.uint8)[positions] = np.frombuffer(strings.blob, np.uint8)


def repeated(string: bytes, present: Ints) -> Strings:
    """Returns the string in each row where `present` is true, and an empty one elsewhere."""
    return Strings.of([b"", string]).take(present.astype(np.int64))


def zero(buffer: memoryview) -> None:
    np.frombuffer(buffer, np.uint8).fill(0)
