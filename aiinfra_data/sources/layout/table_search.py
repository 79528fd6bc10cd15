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
from aiinfra_data.base.strings import to_text
from aiinfra_data.errors import SourceError, UsageError, one_line, shell_command, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import local_path, locate, stream_value
from aiinfra_data.sources.layout.folder_names import is_split_word
from aiinfra_data.sources.layout.wildcards import Pattern, as_glob, escape
from aiinfra_data.sources.tables.text import encoding_of

_AUTOMATIC = ("metadata.csv", "metadata.jsonl")
_TABLE_EXTENSIONS = ("csv", "tsv", "jsonl", "json", "txt", "lst", "parquet")
_MOST_EXAMINED = 32


class Table(NamedTuple):
    name: str
    path: str
    row: int | None = None
    """This is its row in the listing, or None if it lies outside the source."""
    split: str | None = None
    automatic: bool = False


def requested_tables(listing: Listing, scan: Scan) -> list[Table]:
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


def automatic_tables(listing: Listing, rows: Ints, scan: Scan) -> list[Table]:
    """Returns the files among these rows that may join by themselves: `metadata.*`, and JSON that may be COCO."""
    rows = rows[listing.where(lambda group: group.extension.lower() in ("csv", "jsonl", "json"))[rows]]
    tables = []
    for row, name in zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True):
        if posixpath.basename(name).lower() in _AUTOMATIC or (
            name.lower().endswith(".json") and _may_be_coco(listing, row)
        ):
            tables.append(Table(name, local_path(listing.files, row, scan.scratch), row, automatic=True))
    return tables


def note_unjoined_tables(listing: Listing, rows: Ints, keys: Listing, scan: Scan) -> None:
    """Tells the user about files that name several samples, and so are probably tables that should be joined."""
    rows = rows[listing.where(lambda group: group.extension.lower() in _TABLE_EXTENSIONS)[rows]]
    rows = rows[np.argsort(-listing.files.size[rows], kind="stable")][:_MOST_EXAMINED].tolist()
    words = {row: _words(_head(listing, row)) for row in rows}
    wanted = set().union(*words.values())
    names = (to_text(key.rpartition(b"/")[2]) for key in keys.files.names) if wanted else ()
    named = {
        word
        for name in names
        for word in (name, name.rpartition(".")[0])
        if word in wanted and not (word.isdecimal() and len(word) < 4)
    }
    for row in sorted(rows):
        if len(words[row] & named) >= min(3, len(keys) / 2):
            name = listing.files.names.text(row)
            scan.findings.note(f"{one_line(name)} names samples but was not joined. {_offer_to_join(listing, row)}")


def _offer_to_join(listing: Listing, row: int) -> str:
    pattern = escape(listing.files.names.text(row))
    how = "add"
    # `--table` looks on disk first, where another file may have the same name.
    if any(_rows_of_paths([path], listing).get(path) != row for path in files_matching(pattern)):
        position = locate(listing.files, row)
        if position and position.is_whole_file:
            pattern = escape(position.path)
        else:
            how = "run the command from a folder that has no file of that name, and add"
    return f"To join it, {how}: {shell_command(['--table', pattern])}"


def _words(head: bytes) -> set[str]:
    return set(re.findall(r"[\w.-]+", head.decode(encoding_of(head), errors="replace")))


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


def _on_disk(pattern: str, paths: list[str], rows_of_paths: dict[str, int], listing: Listing) -> list[Table]:
    compiled = Pattern(os.path.expanduser(pattern))
    tables = []
    for path in paths:
        captures = compiled.match(path.removeprefix("./")) or {}
        row = rows_of_paths.get(path)
        tables.append(Table(path if row is None else listing.files.names.text(row), path, row, captures.get("split")))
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


def _in_source(patterns: list[str], listing: Listing, scan: Scan) -> dict[str, list[Table]]:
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

    def tables_among(rows: Iterable[int], pattern: Pattern) -> list[Table]:
        return [
            Table(names[row], local_path(listing.files, row, scan.scratch), row, captures.get("split"))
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
