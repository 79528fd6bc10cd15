"""The checksum that a TFRecord file keeps for each record, and for each record's length."""

from typing import Any

from google_crc32c import value as crc32c

__all__ = ["crc32c", "masked"]


def masked(crc: Any) -> Any:
    """Turns a CRC-32C into the number that the file stores. An array of int64 gives an array."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
