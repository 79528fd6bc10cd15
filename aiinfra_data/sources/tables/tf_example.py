"""Parses a `tf.train.Example`. A protobuf library would pass over what it does not know, and this refuses it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Feature = list[bytes] | NDArray[Any]
"""Is a list of bytes, or an array of int64 or float32."""

# A tag is a field's number times 8, plus the way in which its value is written.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_ONE_INTEGER, _ONE_FLOAT = 0x08, 0x0D
_FEATURES, _FEATURE_LISTS = _FIRST, _SECOND
_NAME, _FEATURE = _FIRST, _SECOND
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = _FIRST, _SECOND, _THIRD
_LONGEST_VARINT = 10
_FEW_BYTES = 32  # Python decodes this many bytes of varints in less time than numpy takes to start.


class NoExampleError(ValueError):
    """The record holds something else."""


class SequenceExampleError(NoExampleError):
    """The record has `feature_lists`."""


def parse_example(record: bytes) -> dict[str, Feature | None]:
    """Returns the features by name. One that holds no list at all is None."""
    features: dict[str, Feature | None] = {}
    try:
        for tag, body in _parts(record, _FEATURES, _FEATURE_LISTS):
            for _, entry in _parts(body, _FIRST):
                if tag == _FEATURE_LISTS:
                    raise SequenceExampleError
                name, feature = _entry(entry)
                features[name] = feature
    except (IndexError, UnicodeDecodeError):
        raise NoExampleError from None
    return features


def _entry(entry: bytes) -> tuple[str, Feature | None]:
    """Follows protobuf where a part comes twice: the last name and kind count, and lists of one kind are joined."""
    name, kind, values = b"", None, b""
    for tag, body in _parts(entry, _NAME, _FEATURE):
        if tag == _NAME:
            name = body
            continue
        for list_kind, list_body in _parts(body, _BYTES_LIST, _FLOAT_LIST, _INT64_LIST):
            kind, values = list_kind, values + list_body if list_kind == kind else list_body
    return name.decode(), None if kind is None else _values(kind, values)


def _values(kind: int, body: bytes) -> Feature:
    """Numbers may be packed into one part or have a part each. Joined, both ways give the same bytes."""
    if kind == _BYTES_LIST:
        return [value for _, value in _parts(body, _FIRST)]
    if kind == _INT64_LIST:
        return _integers(b"".join([value for _, value in _parts(body, _FIRST, _ONE_INTEGER)]))
    packed = b"".join([value for _, value in _parts(body, _FIRST, _ONE_FLOAT)])
    if len(packed) % 4:
        raise NoExampleError
    return np.frombuffer(packed, "<f4")


def _parts(message: bytes, *tags: int) -> list[tuple[int, bytes]]:
    """Returns the tag and the bytes of each field of a message, which may have only these tags."""
    parts, end = [], 0
    while end < len(message):
        tag, start = message[end], end + 1
        if tag not in tags:
            raise NoExampleError
        if tag == _ONE_FLOAT:
            end = start + 4
        elif tag == _ONE_INTEGER:
            _, end = _varint(message, start)
        else:
            size, start = _varint(message, start)
            end = start + size
        parts.append((tag, message[start:end]))
    if end > len(message):
        raise NoExampleError
    return parts


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Returns the value, and where it ends."""
    if (value := data[start]) < 0x80:
        return value, start + 1
    value = 0
    for place, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value % 2**64, start + place + 1
    raise NoExampleError


def _integers(packed: bytes) -> NDArray[Any]:
    if len(packed) <= _FEW_BYTES:
        values, end = [], 0
        while end < len(packed):
            value, end = _varint(packed, end)
            values.append(value - 2**64 if value >= 2**63 else value)
        return np.array(values, np.int64)
    digits = np.frombuffer(packed, np.uint8)
    bounds = np.concatenate([[0], np.flatnonzero(digits < 0x80) + 1])
    widths = np.diff(bounds)
    if bounds[-1] < len(packed) or widths.max() > _LONGEST_VARINT:
        raise NoExampleError
    shifts = 7 * (np.arange(len(packed)) - np.repeat(bounds[:-1], widths))
    return np.add.reduceat((digits & 0x7F).astype(np.uint64) << shifts.astype(np.uint64), bounds[:-1]).view(np.int64)
