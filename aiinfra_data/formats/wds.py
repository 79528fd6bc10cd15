"""WebDataset, which is a plain USTAR file in which adjacent members with one stem are one sample."""

import json
import re
import string
import tarfile
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.lists import MSGPACK, Framing
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.formats.base import Encoded, Fill, decimal_digits, number_texts, repeated, scatter, zero

_BLOCK = 512
_END_MARKER = 2 * _BLOCK
_MSGPACK_NIL = b"\xc0"
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 154)
# A member's name has 100 bytes for the position, the end of the source path and the suffix.
_POSITION_DIGITS, _PATH_BYTES, _SUFFIX_BYTES = 10, 48, 32
# webdataset ends a key at its first dot, and other readers garble or skip names that are not plain ASCII.
_PLAIN = (string.ascii_letters + string.digits + "_-").encode()
_READABLE = bytes(byte if byte in _PLAIN else ord("-" if byte == ord("/") else "_") for byte in range(256))


class _Member(NamedTuple):
    """One member of every sample. It holds a text made here, and then a field's value if it has a field."""

    suffix: bytes
    text: Strings
    field: Field | None = None


class WebDatasetFormat:
    suffix = "tar"
    framing: Framing = MSGPACK
    largest_value = 8**11 - _BLOCK  # A header has eleven octal digits for the size.
    can_pad = True

    def __init__(self, fields: tuple[Field, ...], classes: tuple[str, ...]) -> None:
        self._suffixes = member_suffixes(fields)

    def running_size(self, samples: Samples) -> Ints:
        costs = _blocks(_sizes(self._members(samples), samples)).sum(axis=1) * _BLOCK
        return np.asarray(np.cumsum(costs) + _END_MARKER)

    def encode(self, samples: Samples, first: int, fill: Fill, buffer: memoryview) -> Encoded:
        members = self._members(samples)
        sizes = _sizes(members, samples)
        ends = np.cumsum(_blocks(sizes)).reshape(sizes.shape)
        headers = ends - _blocks(sizes)
        size = int(ends[-1, -1]) * _BLOCK + _END_MARKER
        blocks = np.frombuffer(buffer[:size], np.uint8).reshape(-1, _BLOCK)
        blocks[ends.ravel() - 1] = 0  # Only a member's last block holds padding.
        blocks[-2:] = 0
        stems = _stems(samples.keys, first)
        offsets = {}
        for column, member in enumerate(members):
            _write_headers(blocks, headers[:, column], np.char.add(stems, member.suffix), sizes[:, column])
            starts = (headers[:, column] + 1) * _BLOCK
            if member.text.lengths.any():
                scatter(buffer, starts, member.text)
            if member.field:
                offsets[member.field.name] = starts + member.text.lengths
                fill(member.field, buffer, offsets[member.field.name])
        return Encoded(size, offsets)

    def pad(self, buffer: memoryview, size: int) -> None:
        zero(buffer[size:])

    def _members(self, samples: Samples) -> list[_Member]:
        members = []
        for field in samples.value_fields:
            present = samples.values[field.name].present
            null = _null_of(field)
            text = repeated(null, ~present) if null else repeated(field.npy_header(), present)
            members.append(_Member(self._suffixes[field.name].encode(), text, field))
        numbers = {field.name: samples.numbers[field.name] for field in samples.number_fields}
        if any(map(_is_class, samples.fields)):
            members.append(_Member(b"cls", number_texts(numbers.pop(LABEL), b"-1")))
        if numbers:  # They share one member, since each member costs a kilobyte.
            template = ",".join(json.dumps(name).replace("%", "%%") + ":%s" for name in numbers)
            rows = zip(*(number_texts(column) for column in numbers.values()), strict=True)
            members.append(_Member(b"numbers.json", Strings.of(map(f"{{{template}}}".encode().__mod__, rows))))
        return members


def member_suffixes(fields: tuple[Field, ...]) -> dict[str, str]:
    """Gives the first field and sidecars a suffix like `jpg`, and the others one like `mask.png`.

    The suffixes stay distinct when webdataset turns them to lower case.
    """
    taken = {"numbers.json", *(["cls"] if any(map(_is_class, fields)) else [])}
    suffixes = {}
    for position, field in enumerate(field for field in fields if not field.is_number):
        name, extension = (re.sub(r"[^a-z0-9_.-]", "_", text.lower()) for text in (field.name, field.file_extension()))
        bare = field.kind == "bytes" and "." not in name and (position == 0 or name == extension)
        if bare:
            suffix = extension
        elif name.endswith(f".{extension}"):
            suffix = name
        else:
            suffix = f"{name}.{extension}"
        suffix = suffix[-_SUFFIX_BYTES:]
        suffixes[field.name] = f"{position}.{suffix}" if suffix in taken else suffix
        taken.add(suffixes[field.name])
    return suffixes


def _is_class(field: Field) -> bool:
    return field.name == LABEL and field.kind == "int"


def _null_of(field: Field) -> bytes:
    """Returns what stands for a missing value. An empty member is no JSON or msgpack, and would stop stock readers."""
    if field.kind == "list":
        return _MSGPACK_NIL
    return b"null" if field.file_extension() == "json" else b""


def _stems(keys: Strings, first: int) -> Any:
    """Turns `cat/1.jpg` into `0000000042-cat-1.`, which the position makes unique and the path readable."""
    keys = keys.packed()
    blob = np.frombuffer(keys.blob, np.uint8)
    dots, slashes = (np.concatenate([[-1], np.flatnonzero(blob == ord(mark))]) for mark in "./")
    dot, slash = (marks[np.searchsorted(marks, keys.ends) - 1] for marks in (dots, slashes))
    ends = np.where(dot > np.maximum(slash, keys.starts), dot, keys.ends)
    starts = np.maximum(keys.starts, ends - _PATH_BYTES)
    readable = np.frombuffer(keys.blob.translate(_READABLE) + bytes(_PATH_BYTES + 1), np.uint8)
    paths = sliding_window_view(readable, _PATH_BYTES + 1)[starts]
    paths *= np.arange(_PATH_BYTES + 1) < (ends - starts)[:, None]
    paths[np.arange(len(keys)), ends - starts] = ord(".")
    positions = decimal_digits(first + np.arange(len(keys)), _POSITION_DIGITS)
    stems = np.hstack([positions, np.full((len(keys), 1), ord("-"), np.uint8), paths])
    return stems.view(f"S{stems.shape[1]}").ravel()


def _sizes(members: list[_Member], samples: Samples) -> Ints:
    columns = [each.text.lengths + (samples.values[each.field.name].lengths if each.field else 0) for each in members]
    return np.stack(columns, axis=1)


def _blocks(sizes: Ints) -> Ints:
    """Counts the blocks of each member, with its header."""
    return np.asarray(1 + ceil_div(sizes, _BLOCK))


def _octal(values: Ints, width: int) -> Any:
    return ((values[:, None] >> np.arange(3 * (width - 1), -1, -3)) & 7).astype(np.uint8) + ord("0")


def _write_headers(blocks: Any, rows: Ints, names: Any, sizes: Ints) -> None:
    """Writes all headers at once, from one template with no time and no owner."""
    template = np.frombuffer(bytearray(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)), np.uint8)
    template[_SIZE] = 0
    template[_CHECKSUM] = 0
    name_bytes = names.astype("S100").view(np.uint8).reshape(-1, 100)
    size_digits = _octal(sizes, 11)
    # The checksum counts its own eight bytes as spaces; the template already holds one.
    fixed = int(template.sum()) + 7 * ord(" ")
    sums = fixed + name_bytes.sum(axis=1, dtype=np.int32) + size_digits.sum(axis=1, dtype=np.int32)
    blocks[rows] = template
    blocks[rows, _NAME] = name_bytes
    blocks[rows, _SIZE] = size_digits
    blocks[rows, _CHECKSUM] = _octal(sums, 6)
