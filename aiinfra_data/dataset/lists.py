"""Stores a list of values as one value, in the way that a shard format's stock readers take a list."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.base.strings import to_text

NAME_SEPARATOR = b"\0"  # It stands between the names of a list's files, and no file's name can hold it.


def item_names(name: bytes) -> list[str]:
    """Returns the names of a list's files. There are none if its items never were files."""
    return list(map(to_text, name.split(NAME_SEPARATOR))) if name else []


def file_names(names: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the name of each file that these values were, whether they are lists or not."""
    return (each for name in names if name for each in name.split(NAME_SEPARATOR))


class Framing:
    """Puts a head before the list and one before each item. The heads have fixed sizes, so a plan can count them."""

    name: ClassVar[str]
    head_size: ClassVar[int] = 0
    item_head_size: ClassVar[int]

    def head(self, count: int) -> bytes:
        return b""

    def item_head(self, size: int) -> bytes:
        raise NotImplementedError

    def item_size(self, item_head: Bytes) -> int:
        raise NotImplementedError

    def size(self, count: Any, payload: Any) -> Any:
        """Returns the bytes that a list takes whose items take `payload` together. Arrays give an array."""
        return self.head_size + count * self.item_head_size + payload

    def join(self, items: Sequence[bytes]) -> bytes:
        pieces = [self.head(len(items))]
        for item in items:
            pieces += (self.item_head(len(item)), item)
        return b"".join(pieces)

    def spans(self, data: Bytes) -> list[tuple[int, int]]:
        """Returns where each item starts and ends. Raises ValueError if the data is no such list."""
        spans, end = [], self.head_size
        while end + self.item_head_size <= len(data):
            start = end + self.item_head_size
            end = start + self.item_size(data[end:start])
            spans.append((start, end))
        if end != len(data):
            raise ValueError("the items of a list do not add up to its size")
        return spans

    def split(self, data: bytes) -> list[bytes]:
        return [data[start:end] for start, end in self.spans(data)]


class _MessagePack(Framing):
    """Writes an `array 32` of `bin 32` items, which webdataset decodes from a member that ends in `.mp`."""

    name, head_size, item_head_size = "msgpack", 5, 5

    def head(self, count: int) -> bytes:
        return struct.pack(">BI", 0xDD, count)

    def item_head(self, size: int) -> bytes:
        return struct.pack(">BI", 0xC6, size)

    def item_size(self, item_head: Bytes) -> int:
        return int.from_bytes(item_head[1:], "big")


class _Lengths(Framing):
    """Writes the items as a plain Parquet page holds those of a `list<binary>`."""

    name, item_head_size = "lengths", 4

    def item_head(self, size: int) -> bytes:
        return size.to_bytes(4, "little")

    def item_size(self, item_head: Bytes) -> int:
        return int.from_bytes(item_head, "little")


class _Protobuf(Framing):
    """Writes the body of a `tf.train.BytesList`. Each length is a varint that is padded to five bytes."""

    name, item_head_size = "protobuf", 6

    def item_head(self, size: int) -> bytes:
        return bytes([0x0A, *(size >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)), size >> 28])

    def item_size(self, item_head: Bytes) -> int:
        return sum((byte & 0x7F) << 7 * position for position, byte in enumerate(item_head[1:]))


MSGPACK, LENGTHS, PROTOBUF = _MessagePack(), _Lengths(), _Protobuf()
FRAMINGS = {framing.name: framing for framing in (MSGPACK, LENGTHS, PROTOBUF)}
LARGEST_ITEM = 2**32 - 1
