"""Lists a dataset's samples from its indexes alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints, Purpose, order_hash
from aiinfra_data.base.strings import Rows, Strings
from aiinfra_data.dataset.equal_files import (
    groups_of,
    in_order_of_use,
    is_compared,
    main_field,
    repeated,
    stored_checksums,
)
from aiinfra_data.dataset.fields import KEY, NUMBER_TYPES, Field
from aiinfra_data.dataset.sample_table import Numbers
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.fetch.sweep import Piece, sweep
from aiinfra_data.reading.rows import RowMap
from aiinfra_data.stores import Location, StorageOptions

Column = Strings | Numbers
Block = dict[str, Column]
"""Holds some rows of a listing, by column. An empty string stands for no value."""
_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class Listing:
    empty: Block
    """Has the columns and their types, and no rows."""
    blocks: Iterator[Block]


def ls(
    dataset: Location, *, split: str | None = None, equal: bool = False, storage_options: StorageOptions | None = None
) -> Any:
    """Returns a pyarrow table with a row for each sample. It reads only the indexes.

    The columns are `__key__`, `split`, `shard`, each field that is a number, `size` and `checksum`. The last two cover
    all of a sample's other values. A field keeps its name, so with a field `size` the size is in `size_`. In a key,
    a byte that is not UTF-8 is written as `\\xe9`, which every function that takes keys understands.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        split: List only this split.
        equal: List only the samples whose picture, or other main file, equals another sample's in any split. Equal
            ones follow each other and share a number in the column `group`. The column `copy` counts them from 0,
            starting in the training split.
        storage_options: Reach a URL with these settings, such as `{"endpoint_url": "https://host:9000"}`.
    """
    import pyarrow as pa  # The command writes text, and starts sooner without this.

    from aiinfra_data.formats.parquet import number_array, string_array

    def array(column: Column) -> Any:
        if isinstance(column, Strings):
            return string_array(column)
        return number_array(pa.from_numpy_dtype(column.dtype), column)

    listing = open_listing(dataset, split=split, equal=equal, storage_options=storage_options)
    tables = (pa.table({name: array(column) for name, column in block.items()}) for block in listing.blocks)
    empty = pa.table({name: array(column) for name, column in listing.empty.items()})
    return pa.concat_tables(list(tables) or [empty])


def open_listing(
    dataset: Location, *, split: str | None, equal: bool, storage_options: StorageOptions | None
) -> Listing:
    stored = StoredDataset.open(dataset, storage_options)
    chosen = [each.whole() for each in (stored.splits() if split is None else [stored.split(split)])]
    lister = _Lister(stored.manifest.fields)
    if not equal:
        return Listing(lister.empty(), (block for each in chosen for block in lister.blocks(each)))
    names = {each.manifest.split for each in chosen}
    no_numbers = _numbers(np.zeros(0, np.int64))
    return Listing(
        lister.empty() | {lister.name("group"): no_numbers, lister.name("copy"): no_numbers},
        lister.equal_blocks(in_order_of_use(stored.splits()), names),
    )


class _Lister:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._taken = {field.name for field in fields}

    def name(self, column: str) -> str:
        """Keeps a column of ours apart from all fields, so that `update` never takes it for one of them."""
        while column in self._taken:
            column += "_"
        return column

    def empty(self) -> Block:
        no_texts = Strings.blank(0)
        numbers = {each.name: _numbers(np.zeros(0, NUMBER_TYPES[each.kind])) for each in self._fields if each.is_number}
        return {
            KEY: no_texts,
            self.name("split"): no_texts,
            self.name("shard"): no_texts,
            **numbers,
            self.name("size"): _numbers(np.zeros(0, np.int64)),
            self.name("checksum"): no_texts,
        }

    def blocks(self, split: StoredDataset) -> Iterator[Block]:
        return (self._block(split, shard, piece, piece.rows) for shard, piece in self._pieces(split))

    def equal_blocks(self, splits: Sequence[StoredDataset], shown: set[str]) -> Iterator[Block]:
        """Goes through the indexes twice, so as to hold only the rows that are listed."""
        field = main_field(splits)
        if not field or not len(checksums := repeated(stored_checksums(splits, field))):
            return
        blocks, found, is_shown = [], [], []
        for split in splits:
            for shard, piece in self._pieces(split):
                rows = piece.rows[is_compared(piece.index, field)[piece.rows]]
                groups = groups_of(piece.index.values[field.name].checksum[rows], checksums)
                blocks.append(self._block(split, shard, piece, rows[groups >= 0]))
                found.append(groups[groups >= 0])
                is_shown.append(np.full(len(found[-1]), split.manifest.split in shown))
        order, group, copy = _grouped(np.concatenate(found))
        joined = {name: _concat([block[name] for block in blocks]) for name in blocks[0]}
        joined |= {self.name("group"): _numbers(group), self.name("copy"): _numbers(copy)}
        order = order[np.concatenate(is_shown)[order]]
        for start in range(0, len(order), _BLOCK_ROWS):
            yield {name: _take(column, order[start : start + _BLOCK_ROWS]) for name, column in joined.items()}

    def _pieces(self, split: StoredDataset) -> Iterator[tuple[str, Piece]]:
        row_map, done = RowMap(split), 0
        for piece in sweep(split, row_map, lambda piece: piece, indexed=self._fields):
            yield split.manifest.shards[row_map.locate(done)[0]].name, piece
            done += len(piece.rows)

    def _block(self, split: StoredDataset, shard: str, piece: Piece, rows: Ints) -> Block:
        index = piece.index
        sizes, checksums = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.uint64)
        has_value = np.zeros(len(rows), bool)
        for spans in (index.values[field.name] for field in self._fields if not field.is_number):
            size = spans.size[rows].astype(np.int64)
            # A sample with one value gets that value's own checksum, which `xxhsum -H3` gives for the file too.
            so_far = np.where(has_value, order_hash(checksums.view(np.int64), Purpose.MARKS), np.uint64(0))
            checksums = np.where(size >= 0, so_far ^ spans.checksum[rows], checksums)
            sizes += np.maximum(size, 0)
            has_value |= size >= 0
        return {
            KEY: index.keys.take(rows).packed(),
            self.name("split"): _repeat(split.manifest.split, len(rows)),
            self.name("shard"): _repeat(shard, len(rows)),
            **{field.name: index.numbers[field.name][rows] for field in self._fields if field.is_number},
            self.name("size"): _numbers(sizes),
            self.name("checksum"): _in_hex(checksums, has_value),
        }


def _grouped(found: Ints) -> tuple[Ints, Ints, Ints]:
    """Returns the order that brings equal rows together, and for each row its group and its place in that."""
    _, firsts, inverse = np.unique(found, return_index=True, return_inverse=True)
    group = np.argsort(np.argsort(firsts))[inverse]
    order = np.argsort(group, kind="stable")
    copy = np.empty(len(order), np.int64)
    copy[order] = np.arange(len(order)) - group[order].searchsorted(group[order])
    return order, group.astype(np.int64), copy


def _numbers(values: Any) -> Numbers:
    return np.ma.MaskedArray(values)


def _repeat(text: str, rows: int) -> Strings:
    data = text.encode("utf-8", "surrogateescape")
    return Strings.from_lengths(data * rows, np.full(rows, len(data)))


def _in_hex(checksums: Hashes, present: Any) -> Strings:
    return Strings.from_lengths(checksums[present].astype(">u8").tobytes().hex().encode(), np.where(present, 16, 0))


def _take(column: Column, rows: Rows) -> Column:
    return column.take(rows) if isinstance(column, Strings) else column[rows]


def _concat(columns: list[Any]) -> Column:
    concat: Any = Strings.concat if isinstance(columns[0], Strings) else np.ma.concatenate
    joined: Column = concat(columns)
    return joined
