"""TFRecord, in which each sample is one `tf.train.Example` between its length and its checksum.

Protobuf lets a varint take more bytes than it needs. With one width for all, a feature's head has the same size in
every record, so numpy writes the heads of a whole shard at once and each value is read straight to its place.
"""

from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.record_crc import crc32c, masked
from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.fields import KEY, Field
from aiinfra_data.dataset.lists import PROTOBUF, Framing
from aiinfra_data.dataset.sample_table import Numbers, Samples
from aiinfra_data.errors import UsageError
from aiinfra_data.formats.base import Encoded, Fill, scatter

_LENGTH, _CRC = 8, 4
_HEADER = _LENGTH + _CRC
_SIZE_WIDTH, _INT64_WIDTH = 5, 10
_LARGEST_RECORD = 2**31 - MB  # Protobuf parses no message of 2 GB, and some parsers stop just short of that.
# These are the tags of the parts of an Example, from the outside in.
_FEATURES, _ENTRY, _NAME, _FEATURE, _VALUE = 0x0A, 0x0A, 0x0A, 0x12, 0x0A
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 0x0A, 0x12, 0x1A
_EXAMPLE_HEAD = 1 + _SIZE_WIDTH
_EXACT_SUFFIX = "/float64"


class _Head:
    """Holds the bytes that lead up to a feature's value, which open one message inside another."""

    def __init__(self, name: str, list_tag: int, *, is_whole_list: bool = False) -> None:
        self._openings = [bytes([_ENTRY]), _name_part(name) + bytes([_FEATURE]), bytes([list_tag])]
        if not is_whole_list:
            self._openings.append(bytes([_VALUE]))
        self.size = sum(len(opening) + _SIZE_WIDTH for opening in self._openings)

    def rows(self, value_sizes: Ints) -> Any:
        """Returns a row of bytes for each value. Every message ends where the value ends."""
        rows = np.empty((len(value_sizes), self.size), np.uint8)
        end = 0
        for opening in self._openings:
            start = end + len(opening)
            rows[:, end:start] = np.frombuffer(opening, np.uint8)
            end = start + _SIZE_WIDTH
            rows[:, start:end] = _varints(value_sizes + self.size - end, _SIZE_WIDTH)
        return rows


class _NumberFeature(NamedTuple):
    field: str
    head: bytes
    dtype: str
    """A float is stored in this type. It is empty for an integer, which is a varint."""

    @classmethod
    def of(cls, field: Field, name: str, list_tag: int, dtype: str = "") -> "_NumberFeature":
        width = np.dtype(dtype).itemsize if dtype else _INT64_WIDTH
        values = bytes([_VALUE, width])
        feature = bytes([_FEATURE, 2 + len(values) + width, list_tag, len(values) + width]) + values
        entry = _name_part(name) + feature
        return cls(field.name, bytes([_ENTRY]) + _shortest_varint(len(entry) + width) + entry, dtype)

    @property
    def size(self) -> int:
        return len(self.head) + (np.dtype(self.dtype).itemsize if self.dtype else _INT64_WIDTH)

    def rows(self, numbers: Numbers) -> Any:
        """Returns the whole feature as a row of bytes, for each number that is not missing."""
        present = numbers.compressed()
        with np.errstate(over="ignore", invalid="ignore"):  # A float64 past the range of float32 becomes infinite.
            values = _bytes_of(present, self.dtype) if self.dtype else _varints(present, _INT64_WIDTH)
        return np.hstack([np.tile(np.frombuffer(self.head, np.uint8), (len(present), 1)), values])


class TfRecordFormat:
    suffix = "tfrecord"
    framing: Framing = PROTOBUF
    largest_value = _LARGEST_RECORD
    can_pad = False  # Every byte of the file must belong to a record.

    def __init__(self, fields: tuple[Field, ...], classes: tuple[str, ...]) -> None:
        self._key = _Head(KEY, _BYTES_LIST)
        self._values = {field: _head_of(field) for field in fields if not field.is_number}
        self._numbers = _number_features(fields)

    def running_size(self, samples: Samples) -> Ints:
        sizes = self._record_sizes(samples)
        if len(sizes) and sizes.max() > _LARGEST_RECORD:
            raise UsageError(
                f"{samples.keys.text(int(sizes.argmax()))} has {format_size(int(sizes.max()))} in all its fields; "
                f"one sample in tfrecord can have at most {format_size(_LARGEST_RECORD)}, which is protobuf's limit.",
                "Leave it out with --exclude, or use --format wds.",
            )
        return np.cumsum(_HEADER + sizes + _CRC)

    def encode(self, samples: Samples, first: int, fill: Fill, buffer: memoryview) -> Encoded:
        sizes = self._record_sizes(samples)
        ends = np.cumsum(_HEADER + sizes + _CRC) - _CRC
        starts = ends - sizes
        example_heads = np.insert(_varints(sizes - _EXAMPLE_HEAD, _SIZE_WIDTH), 0, _FEATURES, axis=1)
        key_heads = self._key.rows(samples.keys.lengths)
        _put(buffer, starts - _HEADER, np.hstack([_headers(sizes), example_heads, key_heads]))
        positions = starts + _EXAMPLE_HEAD + self._key.size
        scatter(buffer, positions, samples.keys)
        positions = positions + samples.keys.lengths

        for feature in self._numbers:
            numbers = samples.numbers[feature.field]
            present = ~np.ma.getmaskarray(numbers)
            _put(buffer, positions[present], feature.rows(numbers))
            positions = positions + present * feature.size
        offsets = {}
        for field, head in self._values.items():
            entries = samples.values[field.name]
            _put(buffer, positions[entries.present], head.rows(entries.size[entries.present]))
            offsets[field.name] = positions + entries.present * head.size
            fill(field, buffer, offsets[field.name])
            positions = offsets[field.name] + entries.lengths

        _put(buffer, ends, _checksums(buffer, starts, ends))
        return Encoded(int(ends[-1]) + _CRC, offsets)

    def pad(self, buffer: memoryview, size: int) -> None:
        raise NotImplementedError

    def _record_sizes(self, samples: Samples) -> Ints:
        sizes = _EXAMPLE_HEAD + self._key.size + samples.keys.lengths + samples.payload()
        for feature in self._numbers:
            sizes += ~np.ma.getmaskarray(samples.numbers[feature.field]) * feature.size
        for field, head in self._values.items():
            sizes += samples.values[field.name].present * head.size
        return sizes


def _head_of(field: Field) -> _Head:
    """A raw array of float32 is byte for byte a packed `float_list`, and a list is the body of a `bytes_list`."""
    return _Head(field.name, _FLOAT_LIST if field.dtype == "<f4" else _BYTES_LIST, is_whole_list=field.kind == "list")


def _number_features(fields: tuple[Field, ...]) -> list[_NumberFeature]:
    """A `float_list` has only 32 bits, so a second feature holds each float exactly."""
    taken = {field.name for field in fields}
    features = []
    for field in fields:
        if field.kind == "float":
            exact = field.name + _EXACT_SUFFIX
            while exact in taken:
                exact += "_"
            taken.add(exact)
            features.append(_NumberFeature.of(field, field.name, _FLOAT_LIST, "<f4"))
            features.append(_NumberFeature.of(field, exact, _BYTES_LIST, "<f8"))
        elif field.is_number:
            features.append(_NumberFeature.of(field, field.name, _INT64_LIST))
    return features


def _name_part(name: str) -> bytes:
    """Returns the part of a feature's entry that holds its name."""
    encoded = name.encode("utf-8", "backslashreplace")
    return bytes([_NAME]) + _shortest_varint(len(encoded)) + encoded


def _headers(sizes: Ints) -> Any:
    """Returns each record's length, followed by the checksum of that length."""
    distinct, rows = np.unique(sizes, return_inverse=True)
    lengths, starts = _bytes_of(distinct, "<u8"), _LENGTH * np.arange(len(distinct))
    return np.hstack([lengths, _checksums(lengths.ravel().data, starts, starts + _LENGTH)])[rows]


def _checksums(buffer: memoryview, starts: Ints, ends: Ints) -> Any:
    data = np.frombuffer(buffer, np.uint8)  # Most releases of google-crc32c take an array, but no memoryview.
    crcs = [crc32c(data[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    return _bytes_of(masked(np.array(crcs, np.int64)), "<u4")


def _varints(values: Any, width: int) -> Any:
    """Returns a varint of exactly `width` bytes for each value. A negative one is taken modulo 2^64."""
    shifts = np.arange(0, 7 * width, 7, dtype=np.uint64)
    digits = (values.astype(np.uint64)[:, None] >> shifts).astype(np.uint8)
    digits[:, :-1] |= 0x80
    return digits


def _shortest_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _shortest_varint(value >> 7)


def _bytes_of(values: Any, dtype: str) -> Any:
    return values.astype(dtype).view(np.uint8).reshape(len(values), np.dtype(dtype).itemsize)


def _put(buffer: memoryview, positions: Ints, rows: Any) -> None:
    """Writes each row of bytes at its position."""
    if len(rows):
        width = rows.shape[1]
        # This view has an item at every byte, so numpy copies whole rows and needs no index for each byte.
        places = np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
        places[positions] = np.ascontiguousarray(rows).view(f"V{width}").ravel()
