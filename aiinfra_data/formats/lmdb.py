"""LMDB in the 0.9 file format, for 64-bit little-endian machines with 4 KB pages.

The pages are laid out here rather than by liblmdb, which cannot say beforehand how large a file will be, uses the
page size of the host that writes, and copies each value twice more. A tree built once from sorted keys is simple.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.fields import KEY, Field
from aiinfra_data.dataset.lists import MSGPACK, Framing
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError
from aiinfra_data.formats.base import Encoded, Fill, decimal_digits, number_texts, repeated, scatter, zero

_PAGE = 4096
_PAGE_HEADER, _NODE_HEADER, _POINTER, _PAGE_NUMBER = 16, 8, 2, 8
_ROOM = _PAGE - _PAGE_HEADER
_LARGEST_NODE = 2038  # A larger value goes to overflow pages of its own.
_META_PAGES = 2
_BRANCH, _LEAF, _OVERFLOW, _META = 1, 2, 4, 8
_DIGITS = 10
_LARGEST_KEY = 511
_LENGTH_KEY = b"__len__"  # It sorts after every sample's keys.


class _Column(NamedTuple):
    """One entry of every sample that has it. It holds a text made here, and then a field's value if it has a field."""

    name: bytes
    text: Strings
    sizes: Ints
    present: Any
    field: Field | None = None


class _Nodes(NamedTuple):
    """Describes all entries, in the order of their keys."""

    row: Ints
    column: Ints
    value_size: Ints
    node_size: Ints
    overflow_pages: Ints


class LmdbFormat:
    suffix = "lmdb"
    framing: Framing = MSGPACK
    largest_value = 2**32 - _PAGE
    can_pad = True

    def __init__(self, fields: tuple[Field, ...], classes: tuple[str, ...]) -> None:
        longest = max((to_bytes(name) for name in (KEY, *(field.name for field in fields))), key=len)
        if _key_size(longest) > _LARGEST_KEY:
            raise UsageError(f"The field name {longest!r} is too long for an LMDB key.", "Rename it, or use wds.")
        self._fanout = _ROOM // (_POINTER + _even(_NODE_HEADER + _key_size(longest)))

    def running_size(self, samples: Samples) -> Ints:
        nodes = _nodes(_columns(samples))
        last_nodes = np.searchsorted(nodes.row, np.arange(len(samples)), side="right") - 1
        level = np.searchsorted(_first_nodes(nodes.node_size), last_nodes, side="right") + 1  # __len__ may need a leaf.
        pages = _META_PAGES + level + np.cumsum(nodes.overflow_pages)[last_nodes]
        while level.max() > 1:
            level = np.where(level > 1, ceil_div(level, self._fanout), 0)
            pages += level
        return np.asarray(pages * _PAGE)

    def encode(self, samples: Samples, first: int, fill: Fill, buffer: memoryview) -> Encoded:
        columns = _columns(samples)
        nodes = _nodes(columns)
        length = b"%d" % len(samples)
        length_node = struct.pack("<IHH", len(length), 0, len(_LENGTH_KEY)) + _LENGTH_KEY + length
        node_sizes = np.append(nodes.node_size, _even(len(length_node)))
        firsts = _first_nodes(node_sizes)
        first_overflow = _META_PAGES + len(firsts)
        overflow_starts = first_overflow + np.cumsum(nodes.overflow_pages) - nodes.overflow_pages
        overflow_pages = int(nodes.overflow_pages.sum())

        zero(buffer[: first_overflow * _PAGE])
        positions = _write_leaves(buffer, firsts, node_sizes)
        buffer[positions[-1] : positions[-1] + len(length_node)] = length_node
        _write_overflow_headers(buffer, overflow_starts, nodes.overflow_pages)
        offsets = {}
        nodes_by_column = np.split(
            np.argsort(nodes.column, kind="stable"), np.bincount(nodes.column, minlength=len(columns)).cumsum()[:-1]
        )
        for column, mine in zip(columns, nodes_by_column, strict=True):
            starts = np.zeros(len(samples), np.int64)
            overflow = np.where(nodes.overflow_pages[mine], overflow_starts[mine], 0)
            starts[column.present] = _write_nodes(buffer, positions[mine], column, overflow)
            if column.text.lengths.any():
                scatter(buffer, starts, column.text)
            if column.field:
                offsets[column.field.name] = starts + column.text.lengths
                fill(column.field, buffer, offsets[column.field.name])

        children = [(_key_at(buffer, at), _META_PAGES + leaf) for leaf, at in enumerate(positions[firsts].tolist())]
        pages, depth = first_overflow + overflow_pages, 1
        while len(children) > 1:
            children = _write_branches(buffer, children, pages, self._fanout)
            pages, depth = pages + len(children), depth + 1
        branch_pages = pages - first_overflow - overflow_pages
        _write_meta(buffer, pages, (depth, branch_pages, len(firsts), overflow_pages, len(node_sizes), children[0][1]))
        return Encoded(pages * _PAGE, offsets)

    def pad(self, buffer: memoryview, size: int) -> None:
        zero(buffer[size:])


def _columns(samples: Samples) -> list[_Column]:
    columns = [_Column(KEY.encode(), samples.keys, samples.keys.lengths, np.ones(len(samples), bool))]
    for field in samples.fields:
        name = to_bytes(field.name)
        if field.is_number:
            text = number_texts(samples.numbers[field.name], b"")
            columns.append(_Column(name, text, text.lengths, text.lengths > 0))
        else:
            entries = samples.values[field.name]
            text = repeated(field.npy_header(), entries.present)
            columns.append(_Column(name, text, text.lengths + entries.lengths, entries.present, field))
    return sorted(columns, key=lambda column: column.name)


def _nodes(columns: list[_Column]) -> _Nodes:
    row, column = np.nonzero(np.stack([each.present for each in columns], axis=1))
    value_size = np.stack([each.sizes for each in columns], axis=1)[row, column]
    head = _NODE_HEADER + np.array([_key_size(each.name) for each in columns])[column]
    large = head + value_size > _LARGEST_NODE
    overflow_pages = np.where(large, ceil_div(_PAGE_HEADER + value_size, _PAGE), 0)
    return _Nodes(row, column, value_size, _even(head + np.where(large, _PAGE_NUMBER, value_size)), overflow_pages)


def _first_nodes(node_sizes: Ints) -> Ints:
    """Returns the first node of each leaf, when every leaf takes as many as fit."""
    ends = np.cumsum(node_sizes + _POINTER)
    following = np.searchsorted(ends, ends - node_sizes - _POINTER + _ROOM, side="right")
    firsts = [0]
    while (node := following.item(firsts[-1])) < len(ends):
        firsts.append(node)
    return np.array(firsts)


def _write_leaves(buffer: memoryview, firsts: Ints, node_sizes: Ints) -> Ints:
    """Writes the leaves' headers and pointers, and returns where each node belongs. Nodes fill a page from its end."""
    counts = np.diff(firsts, append=len(node_sizes))
    pages = _META_PAGES + np.arange(len(firsts))
    ends = np.cumsum(node_sizes)
    within = _PAGE - (ends - np.repeat((ends - node_sizes)[firsts], counts))
    page_starts = np.repeat(pages * _PAGE, counts)
    slots = np.arange(len(node_sizes)) - np.repeat(firsts, counts)
    lower, upper = _PAGE_HEADER + _POINTER * counts, within[firsts + counts - 1]
    _put(buffer, pages * _PAGE, pages.astype("<u8"), (np.full(len(pages), _LEAF) << 16).astype("<u4"))
    _put(buffer, pages * _PAGE + 12, lower.astype("<u2"), upper.astype("<u2"))
    _put(buffer, page_starts + _PAGE_HEADER + _POINTER * slots, within.astype("<u2"))
    return np.asarray(page_starts + within)


def _write_overflow_headers(buffer: memoryview, starts: Ints, counts: Ints) -> None:
    starts, counts = starts[counts > 0], counts[counts > 0]
    pages = np.frombuffer(buffer[: len(buffer) // _PAGE * _PAGE], np.uint8).reshape(-1, _PAGE)
    pages[starts + counts - 1] = 0  # Only a value's last page holds padding.
    flags = (np.full(len(starts), _OVERFLOW) << 16).astype("<u4")
    _put(buffer, starts * _PAGE, starts.astype("<u8"), flags, counts.astype("<u4"))


def _write_nodes(buffer: memoryview, positions: Ints, column: _Column, overflow: Ints) -> Ints:
    """Writes the nodes' headers and keys, and returns where each value belongs."""
    rows, large = np.flatnonzero(column.present), overflow > 0
    digits = decimal_digits(rows, _DIGITS)
    name = np.tile(np.frombuffer(b"/" + column.name, np.uint8), (len(rows), 1))
    key_sizes = np.full(len(rows), _key_size(column.name), "<u2")
    _put(buffer, positions, column.sizes[rows].astype("<u4"), large.astype("<u2"), key_sizes, digits, name)
    inline = positions + _NODE_HEADER + _key_size(column.name)
    _put(buffer, inline[large], overflow[large].astype("<u8"))
    return np.where(large, overflow * _PAGE + _PAGE_HEADER, inline)


def _write_branches(
    buffer: memoryview, children: list[tuple[bytes, int]], first_page: int, fanout: int
) -> list[tuple[bytes, int]]:
    """Writes one level of the tree. Children are shared out evenly, since a branch needs at least two."""
    count = ceil_div(len(children), fanout)
    parents = []
    for number in range(count):
        mine = children[len(children) * number // count : len(children) * (number + 1) // count]
        page, upper = bytearray(_PAGE), _PAGE
        for slot, (key, child) in enumerate(mine):
            key = key if slot else b""
            upper -= _even(_NODE_HEADER + len(key))
            struct.pack_into(f"<IHH{len(key)}s", page, upper, child, 0, len(key), key)
            struct.pack_into("<H", page, _PAGE_HEADER + _POINTER * slot, upper)
        struct.pack_into("<QHHHH", page, 0, first_page + number, 0, _BRANCH, _PAGE_HEADER + _POINTER * len(mine), upper)
        buffer[(first_page + number) * _PAGE : (first_page + number + 1) * _PAGE] = page
        parents.append((mine[0][0], first_page + number))
    return parents


def _write_meta(buffer: memoryview, pages: int, tree: tuple[int, ...]) -> None:
    magic, version, integer_keys, no_page = 0xBEEFC0DE, 1, 8, 2**64 - 1
    free_list = struct.pack("<IHH5Q", _PAGE, integer_keys, 0, 0, 0, 0, 0, no_page)
    for number in range(_META_PAGES):
        meta = struct.pack("<QHHIIIQQ", number, 0, _META, 0, magic, version, 0, pages * _PAGE)
        meta += free_list + struct.pack("<IHH5Q", 0, 0, *tree) + struct.pack("<QQ", pages - 1, number)
        buffer[number * _PAGE : number * _PAGE + len(meta)] = meta


def _put(buffer: memoryview, positions: Ints, *columns: Any) -> None:
    """Writes one record at each position, made of that row of every column."""
    if len(positions):
        records = np.hstack([column.view(np.uint8).reshape(len(positions), -1) for column in columns])
        np.frombuffer(buffer, np.uint8)[positions[:, None] + np.arange(records.shape[1])] = records


def _key_at(buffer: memoryview, node: int) -> bytes:
    (size,) = struct.unpack_from("<H", buffer, node + 6)
    return bytes(buffer[node + _NODE_HEADER : node + _NODE_HEADER + size])


def _key_size(name: bytes) -> int:
    return _DIGITS + 1 + len(name)


def _even(size: Any) -> Any:
    return size + size % 2
