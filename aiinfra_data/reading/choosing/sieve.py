"""Rules out most keys without making a Python object of each, which would take three times as long."""

from collections.abc import Collection

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.strings import Strings, to_bytes

_SLOTS_PER_KEY = 16
_MOST_BYTES = 128  # Only this much of the end of a key is looked at.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


class KeySieve:
    def __init__(self, keys: Collection[str]) -> None:
        self._bits = max(16, (len(keys) * _SLOTS_PER_KEY).bit_length())
        self._is_taken = np.zeros(2**self._bits, bool)
        self._is_taken[self._slots(Strings.of(map(stored_bytes, keys)))] = True

    def candidates(self, keys: Strings) -> Ints:
        """Returns the rows of all keys that are among the sieve's, and of a few that are not."""
        return np.flatnonzero(self._is_taken[self._slots(keys)])

    def _slots(self, keys: Strings) -> Hashes:
        keys = keys.packed()
        # Each item is the 8 bytes that start at one byte of the blob.
        words: Hashes = np.ndarray(len(keys.blob) + 1, "<u8", keys.blob + bytes(8), strides=(1,))
        starts = np.maximum(keys.starts, keys.ends - _MOST_BYTES)
        hashes = np.zeros(len(keys), np.uint64)
        for step, offset in enumerate(range(0, int((keys.ends - starts).max(initial=0)), 8)):
            places = np.minimum(starts + offset, keys.ends)
            # Past a key's end this adds 0, so its hash does not depend on the longest key beside it.
            mixed = (words[places] & _LOW_BYTES[np.minimum(keys.ends - places, 8)]) * _MULTIPLIER
            hashes += (mixed ^ (mixed >> np.uint64(29))) * np.uint64(2 * step + 1)
        return (hashes * _MULTIPLIER) >> np.uint64(64 - self._bits)


def stored_bytes(key: str) -> bytes:
    """Returns the bytes that an index would hold for a key. Text that no bytes decode to gives none."""
    try:
        return to_bytes(key)
    except UnicodeEncodeError:
        return b""
