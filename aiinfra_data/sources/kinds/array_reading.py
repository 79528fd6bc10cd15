"""Reads one file of arrays as its plan says. It runs in a worker."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.arrays.base import ONLY_ARRAY, ArrayFile, OpenArray
from aiinfra_data.sources.arrays.checks import ArrayChecks
from aiinfra_data.sources.arrays.columns import TEXT_BESIDE_BYTES, bytes_if_any, python_columns, row_columns
from aiinfra_data.sources.arrays.formats import ArraySource, open_arrays
from aiinfra_data.sources.layout.array_join import Part
from aiinfra_data.sources.layout.array_plan import ItemTable, Patterns, RowTable, Tables, plan_file, used_paths
from aiinfra_data.sources.scratch import Scratch, Spool
from aiinfra_data.sources.tables.batches import batch_length, batch_rows
from aiinfra_data.sources.tables.cells import concat_samples, parse_cells, tabulate
from aiinfra_data.sources.tables.limits import require_memory_for_rows


class FileContent(NamedTuple):
    parts: list[Part]
    paths: list[str]
    """Names all the arrays, also those that were not read."""
    left_out: list[str]
    description: bytes
    used_files: list[int]
    """Says which of a zarr store's files were read as chunks."""
    gappy: list[str]
    """Names the arrays of a zarr store that lack some of their chunks."""


def read_arrays(task: tuple[ArraySource, Patterns, Scratch]) -> FileContent | SourceError:
    source, patterns, scratch = task
    try:
        with open_arrays(source, [pattern for each in patterns.values() for pattern in each], scratch) as file:
            reader = _Reader(source.name, file, scratch.new_spool())
            tables = _plan(source.name, file, patterns)
            reader.check(tables)
            parts = [
                Part(source.name, reader.read(table), table.split, file.is_one_array, isinstance(table, RowTable))
                for table in tables
            ]
    except SourceError as error:
        return error
    paths, used = [array.path for array in file.arrays], used_paths(tables)
    left_out = [*(path for path in paths if path not in used), *file.left_out]
    return FileContent(parts, paths, left_out, file.description, reader.used_files, reader.gappy)


def _plan(name: str, file: ArrayFile, patterns: Patterns) -> Tables:
    if not file.is_one_array:
        return plan_file(name, file.arrays, patterns)
    shape = file.arrays[0].shape
    # Such an array is known by the name of its file, so the caller names the field.
    return [RowTable("", "", shape[0], {"data": ONLY_ARRAY})] if shape else []


class _Reader:
    def __init__(self, name: str, file: ArrayFile, spool: Spool) -> None:
        self.used_files: list[int] = []
        self.gappy: list[str] = []
        self._name, self._file, self._spool = name, file, spool
        self._arrays = {array.path: array for array in file.arrays}
        self._checks = ArrayChecks(name)
        self._opened: dict[str, OpenArray] = {}

    def check(self, tables: Tables) -> None:
        """Opens the arrays whose rows are samples, so that a fault in any shows before the others are copied."""
        for table in tables:
            if isinstance(table, RowTable):
                self._opened |= {path: self._open(path, by_rows=True) for path in sorted(table.paths.values())}

    def read(self, table: RowTable | ItemTable) -> Samples:
        return self._read_rows(table) if isinstance(table, RowTable) else self._read_items(table)

    def _open(self, path: str, *, by_rows: bool) -> OpenArray:
        opened = self._file.open(path)
        self._checks.require_readable(self._arrays[path], opened, by_rows=by_rows)
        if opened.chunk_files is not None:
            self.used_files += opened.chunk_files
            if opened.written_share < 1:
                self.gappy.append(f"{self._name}{path}")
        return opened

    def _key(self, path: str) -> str:
        """A zarr store that is the whole source has no name."""
        return self._name + path if self._name else path.lstrip("/")

    def _read_rows(self, table: RowTable) -> Samples:
        require_memory_for_rows(self._name, table.rows)
        columns = [
            column
            for field, path in table.paths.items()
            for column in row_columns(field, self._name, self._arrays[path], self._opened[path], self._spool)
        ]
        self._require_distinct([field.name for field, _ in columns])
        start = self._key(f"{table.group}/")
        return Samples.of(Strings.of(to_bytes(f"{start}{row}") for row in range(table.rows)), columns)

    def _read_items(self, table: ItemTable) -> Samples:
        captures = {field: parse_cells(cells) for field, cells in table.captures.items()}

        def row(number: int) -> dict[str, Any]:
            values = [(field, cells[number]) for field, cells in captures.items()]
            for field, paths in table.paths.items():
                if path := paths[number]:
                    whole = np.array(self._open(path, by_rows=False).values[...])[np.newaxis]
                    values += [(member, cells[0]) for member, cells in python_columns(field, whole)]
            self._require_distinct([field for field, _ in values])
            return dict(values)

        pieces, done = [], 0
        for batch in batch_rows(map(row, range(len(table.keys)))):
            keys = table.keys[done : done + batch_length(batch)]
            columns = {field: bytes_if_any(cells) for field, cells in batch.items()}
            pieces.append(tabulate(list(map(self._key, keys)), columns, self._spool))
            done += len(keys)
        return concat_samples(pieces, self._spool, TEXT_BESIDE_BYTES)

    def _require_distinct(self, fields: list[str]) -> None:
        if len(set(fields)) < len(fields):
            twice = [field for field, count in Counter(fields).items() if count > 1]
            raise SourceError(
                f"Two arrays of {self._name} would both be the field {some_of(twice)}.",
                "Give them other names with --field.",
            )
