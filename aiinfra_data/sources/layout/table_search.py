"""Finds the tables to join."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.errors import SourceError, UsageError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import Table, described
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.remote_files import THREADS
from aiinfra_data.sources.files.values import copy_ahead, local_path, locate, remote_file, stream_value
from aiinfra_data.sources.layout.folder_names import is_split_word
from aiinfra_data.sources.layout.wildcards import Pattern, as_glob
from aiinfra_data.stores import Location

_FEW_OBJECTS = 8
_AUTOMATIC = ("metadata.csv", "metadata.jsonl")


class FoundTable(NamedTuple):
    name: str
    path: str
    row: int | None = None
    """This is its row in the listing, or None if it lies outside the source."""
    split: str | None = None
    automatic: bool = False
    description: Table = Table("*")
    is_spare: bool = False
    """A bare `{split}` matched it beside lists with split words for names, so it may be no split of its own."""


def find_tables(listing: Listing, tables: Sequence[Location | Table], scan: Scan) -> list[FoundTable]:
    """A plain path is looked for on disk and then inside the source, and a `Table` only where its path says."""
    patterns = [described(table).pattern for table in tables]
    paths = [
        files_matching(pattern) if not isinstance(table, Table) or table.is_on_disk else []
        for table, pattern in zip(tables, patterns, strict=True)
    ]
    rows_of_paths = _rows_of_paths([path for found in paths for path in found], listing)
    in_source = _in_source([each for each, found in zip(patterns, paths, strict=True) if not found], listing, scan)
    by_file: dict[int | str, FoundTable] = {}
    for table, pattern, on_disk in zip(tables, patterns, paths, strict=True):
        found = _on_disk(pattern, on_disk, rows_of_paths, listing)
        if not found and not (isinstance(table, Table) and table.is_on_disk):
            found = in_source[pattern]
        for each in _as_described(found, table):
            # A file that is named twice is read once. A bare path does not replace a description.
            file = os.path.abspath(each.path) if each.row is None else each.row
            earlier = by_file.setdefault(file, each)
            if isinstance(table, Table) or not (
                each.is_spare or earlier.description != Table(earlier.description.path)
            ):
                by_file[file] = each
    for each in by_file.values():
        if each.row is None:
            scan.findings.add_stamp(_stamp_of(each.path))
    return list(by_file.values())


def _as_described(found: list[FoundTable], table: Location | Table) -> list[FoundTable]:
    description = described(table)
    if not found and not description.optional:
        advice = "Give --table its path, from here or from the top of the source."
        if isinstance(table, Table):
            advice = "Give its path from the top of the source, or start it with / or ./ for a file on disk."
        raise UsageError(f"No table matches {description.pattern!r}.", advice)
    is_stated = isinstance(table, Table) or "split" in Pattern(description.pattern).choices
    has_spares = not is_stated and any(is_split_word(each.split or "") for each in found)
    return [
        each._replace(
            split=description.split or each.split,
            description=description,
            is_spare=has_spares and not is_split_word(each.split or ""),
        )
        for each in found
    ]


def _stamp_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return digest(*iter(lambda: file.read(MB), b""))
    except OSError as error:
        stop_on_machine_trouble(error, path)
        raise SourceError(f"Cannot read the table {path}: {error.strerror}.", "Check its permissions.") from None


def automatic_tables(listing: Listing, rows: Ints, scan: Scan) -> list[FoundTable]:
    """Returns the files among these rows that may join by themselves: `metadata.*`, and JSON that may be COCO."""
    rows = rows[listing.where(lambda group: group.extension.lower() in ("csv", "jsonl", "json"))[rows]]
    names = dict(zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True))
    coco = _coco_rows(listing, [row for row, name in names.items() if name.lower().endswith(".json")])
    chosen = [row for row, name in names.items() if row in coco or posixpath.basename(name).lower() in _AUTOMATIC]
    copy_ahead(listing.files, chosen, scan.scratch)
    return [FoundTable(names[row], local_path(listing.files, row, scan.scratch), row, automatic=True) for row in chosen]


def _coco_rows(listing: Listing, rows: list[int]) -> set[int]:
    """Each object costs a request, so of many only the largest are looked into, unless one of those is COCO."""
    objects = sorted((row for row in rows if remote_file(listing.files, row)), key=lambda row: -listing.files.size[row])
    found = {row for row in set(rows).difference(objects) if _may_be_coco(listing, row)}

    def among(some: list[int]) -> set[int]:
        return set(compress(some, map_in_threads(lambda row: _may_be_coco(listing, row), some, THREADS)))

    largest = among(objects[:_FEW_OBJECTS])
    return found | largest | (among(objects[_FEW_OBJECTS:]) if largest else set())


def _head(listing: Listing, row: int) -> bytes:
    try:
        return next(stream_value(listing.files, row), b"")[: 64 * KB]
    except SourceError:  # Trouble of the machine is another kind of error, and stops the job.
        return b""  # The failure is reported when the file is packed.


def _may_be_coco(listing: Listing, row: int) -> bool:
    return bool(re.search(rb'"(images|annotations|categories|licenses)"\s*:\s*\[', _head(listing, row)))


def files_matching(pattern: str) -> list[str]:
    """Lists the files on disk that a `--table` pattern names."""
    compiled = Pattern(os.path.expanduser(pattern))
    paths = sorted(filter(os.path.isfile, glob.glob(as_glob(os.path.expanduser(pattern)), recursive=True)))
    return [path for path in paths if not compiled.choices or compiled.match(path.removeprefix("./")) is not None]


def _on_disk(pattern: str, paths: list[str], rows_of_paths: dict[str, int], listing: Listing) -> list[FoundTable]:
    compiled = Pattern(os.path.expanduser(pattern))
    tables = []
    for path in paths:
        captures = compiled.match(path.removeprefix("./")) or {}
        row = rows_of_paths.get(path)
        tables.append(
            FoundTable(path if row is None else listing.files.names.text(row), path, row, captures.get("split"))
        )
    return tables


def _rows_of_paths(paths: list[str], listing: Listing) -> dict[str, int]:
    """Returns the row of each of these files that is also a file of the source."""
    statuses = {path: os.stat(path) for path in paths}
    sizes = [status.st_size for status in statuses.values()]
    rows_by_inode: dict[tuple[int, int], int] = {}
    for row in np.flatnonzero(np.isin(listing.files.size, sizes)).tolist():
        position = locate(listing.files, row)
        if position and position.is_whole_file:
            try:
                rows_by_inode.setdefault(_inode(os.stat(position.path)), row)
            except OSError as error:  # A file that has gone is reported when it is packed.
                stop_on_machine_trouble(error, position.path)
    return {path: rows_by_inode[_inode(status)] for path, status in statuses.items() if _inode(status) in rows_by_inode}


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _in_source(patterns: list[str], listing: Listing, scan: Scan) -> dict[str, list[FoundTable]]:
    """Returns the tables that each pattern names in the source."""
    if not patterns:
        return {}
    names = listing.files.names.texts()
    compiled = {pattern: Pattern(pattern) for pattern in patterns}
    # One pass serves all the plain names, of which a script may give thousands.
    rows_by_base: dict[str, list[int]] = {posixpath.basename(each.plain_text): [] for each in compiled.values()}
    for row, name in enumerate(names):
        if (base := name.rpartition("/")[2]) in rows_by_base:
            rows_by_base[base].append(row)
    rows_by_name = {names[row]: row for rows in rows_by_base.values() for row in rows}

    def tables_among(rows: Iterable[int], pattern: Pattern) -> list[FoundTable]:
        matches = {row: captures for row in rows if (captures := pattern.match(names[row])) is not None}
        copy_ahead(listing.files, matches, scan.scratch)
        return [
            FoundTable(names[row], local_path(listing.files, row, scan.scratch), row, captures.get("split"))
            for row, captures in matches.items()
        ]

    tables = {}
    for text, pattern in compiled.items():
        rows: Iterable[int] = range(len(names))
        if pattern.is_plain and pattern.plain_text in rows_by_name:
            rows = [rows_by_name[pattern.plain_text]]
        elif pattern.is_plain:
            rows = rows_by_base[posixpath.basename(pattern.plain_text)]
        tables[text] = tables_among(rows, pattern) or tables_among(rows, Pattern(text, anywhere=True))
    return tables
