"""Finds the tables to join."""

import glob
import os
import posixpath
import re
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.errors import SourceError, UsageError
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import local_path, locate, stream_value
from aiinfra_data.sources.layout.folder_names import is_split_word
from aiinfra_data.sources.layout.patterns import compile_pattern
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
    tables = []
    for pattern in map(str, scan.layout.tables):
        found = _on_disk(pattern, listing) or _in_source(pattern, listing, scan)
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
                raise SourceError(
                    f"Cannot read the table {table.path}: {error.strerror}.", "Check its permissions."
                ) from None
    return list({table.path: table for table in tables}.values())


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
            scan.findings.note(f"{name} names samples but was not joined. To join it, add: --table {name}")


def _words(head: bytes) -> set[str]:
    return set(re.findall(r"[\w.-]+", head.decode(encoding_of(head), errors="replace")))


def _head(listing: Listing, row: int) -> bytes:
    try:
        return next(stream_value(listing.files, row), b"")[: 64 * KB]
    except SourceError:
        return b""  # The failure is reported when the file is packed.


def _may_be_coco(listing: Listing, row: int) -> bool:
    return bool(re.search(rb'"(images|annotations|categories|licenses)"\s*:\s*\[', _head(listing, row)))


def files_matching(pattern: str) -> list[str]:
    """Lists the files on disk that a `--table` pattern names."""
    wildcard = re.sub(r"\{\w*\}|\[\*\]", "*", glob.escape(os.path.expanduser(pattern)))
    return sorted(filter(os.path.isfile, glob.glob(wildcard, recursive=True)))


def _on_disk(pattern: str, listing: Listing) -> list[Table]:
    expression = compile_pattern(pattern)
    tables = []
    for path in files_matching(pattern):
        match = expression.fullmatch(path.removeprefix("./"))
        split = match.groupdict().get("split") if match else None
        row = _row_of(path, listing)
        tables.append(Table(path if row is None else listing.files.names.text(row), path, row, split))
    return tables


def _row_of(path: str, listing: Listing) -> int | None:
    for row in np.flatnonzero(listing.files.size == os.path.getsize(path)).tolist():
        found = locate(listing.files, row)
        if found and os.path.samefile(found.path, path):
            return int(row)
    return None


def _in_source(pattern: str, listing: Listing, scan: Scan) -> list[Table]:
    names = listing.files.names.texts()
    for anywhere in (False, True):
        expression = compile_pattern(pattern, anywhere=anywhere)
        if matches := [(row, match) for row, name in enumerate(names) if (match := expression.fullmatch(name))]:
            return [
                Table(names[row], local_path(listing.files, row, scan.scratch), row, match.groupdict().get("split"))
                for row, match in matches
            ]
    return []
