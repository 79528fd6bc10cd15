"""Checksums, and the hash from which every order comes. docs/format.md specifies both."""

from enum import IntEnum
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from aiinfra_data.base.buffers import Bytes

Ints = NDArray[np.signedinteger[Any]]
Hashes = NDArray[np.uint64]

value_checksum = xxhash.xxh3_64_intdigest


def file_checksum(data: Bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def digest(*parts: Bytes) -> str:
    """Returns one checksum for a sequence of byte strings."""
    return file_checksum("".join(map(file_checksum, parts)).encode())


class Purpose(IntEnum):
    """Keeps the orders that are drawn from one seed independent of each other."""

    SUBSET = 0
    PACK = 1
    SHARDS = 2
    ROTATION = 3
    WINDOW = 4
    BATCHES = 5
    TRANSFORM = 6
    DRAWS = 8
    SOURCES = 9
    STAND_IN = 10
    MARKS = 11
    HOLDOUT = 12


def order_hash(positions: Ints, purpose: Purpose, *context: int) -> Hashes:
    """Returns one hash for each position. Distinct positions never collide."""
    state = np.zeros(1, np.uint64)
    for value in (purpose, *context):
        state = _splitmix64(state ^ np.uint64(value % 2**64))
    return _splitmix64(state ^ positions.astype(np.uint64))


def permutation(count: int, purpose: Purpose, *context: int) -> Ints:
    """Returns the numbers below `count` in the order of their hashes."""
    return np.argsort(order_hash(np.arange(count), purpose, *context))


def _splitmix64(values: Hashes) -> Hashes:
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
