"""Finds the tables to join."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.errors import SourceError, UsageError, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import local_path, locate, stream_value
from aiinfra_data.sources.layout.folder_names import is_split_word
from aiinfra_data.sources.layout.wildcards import Pattern, as_glob

_AUTOMATIC = ("metadata.csv", "metadata.jsonl")


class FoundTable(NamedTuple):
    name: str
    path: str
    row: int | None = None
    """This is its row in the listing, or None if it lies outside the source."""
    split: str | None = None
    automatic: bool = False


def requested_tables(listing: Listing, scan: Scan) -> list[FoundTable]:
    """Each `--table` is looked for on disk, and then inside the source."""
    paths = {pattern: files_matching(pattern) for pattern in map(str, scan.layout.tables)}
    rows_of_paths = _rows_of_paths([path for found in paths.values() for path in found], listing)
    in_source = _in_source([pattern for pattern, found in paths.items() if not found], listing, scan)
    tables = []
    for pattern in map(str, scan.layout.tables):
        found = _on_disk(pattern, paths[pattern], rows_of_paths, listing) or in_source[pattern]
        if not found:
            raise UsageError(
                f"No table matches {pattern!r}.", "Give --table its path, from here or from the top of the source."
            )
        # VOC's trainval.txt, beside train.txt and val.txt, is not another split.
        tables += [table for table in found if is_split_word(table.split or "")] or found
    for table in tables:
        if table.row is None:
            try:
                with open(table.path, "rb") as file:
                    scan.findings.add_stamp(digest(*iter(lambda: file.read(MB), b"")))
            except OSError as error:
                stop_on_machine_trouble(error, table.path)
                raise SourceError(
                    f"Cannot read the table {table.path}: {error.strerror}.", "Check its permissions."
                ) from None
    tables = list({table.path: table for table in tables}.values())
    if outside := [table.name for table in tables if table.row is None]:
        scan.findings.note(
            f"A table from outside the source is joined, but the file itself is not kept: {some_of(outside)}."
        )
    return tables


def automatic_tables(listing: Listing, rows: Ints, scan: Scan) -> list[FoundTable]:
    """Returns the files among these rows that may join by themselves: `metadata.*`, and JSON that may be COCO."""
    rows = rows[listing.where(lambda group: group.extension.lower() in ("csv", "jsonl", "json"))[rows]]
    tables = []
    for row, name in zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True):
        if posixpath.basename(name).lower() in _AUTOMATIC or (
            name.lower().endswith(".json") and _may_be_coco(listing, row)
        ):
            tables.append(FoundTable(name, local_path(listing.files, row, scan.scratch), row, automatic=True))
    return tables


def _head(listing: Listing, row: int) -> bytes:
    try:
        return next(stream_value(listing.files, row), b"")[: 64 * KB]
    except SourceError:  # Trouble of the machine is another kind of error, and stops the job.
        return b""  # The failure is reported when the file is packed.


def _may_be_coco(listing: Listing, row: int) -> bool:
    return bool(re.search(rb'"(images|annotations|categories|licenses)"\s*:\s*\[', _head(listing, row)))


def files_matching(pattern: str) -> list[str]:
    """Lists the files on disk that a `--table` pattern names."""
    wildcard = as_glob(os.path.expanduser(pattern))
    return sorted(filter(os.path.isfile, glob.glob(wildcard, recursive=True)))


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
        return [
            FoundTable(names[row], local_path(listing.files, row, scan.scratch), row, captures.get("split"))
            for row in rows
            if (captures := pattern.match(names[row])) is not None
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
