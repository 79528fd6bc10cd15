"""Cuts a kept table into its rows, and writes it again without some. The other rows keep their spelling."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from aiinfra_data.errors import SourceError
from aiinfra_data.packing.changing.kept_json import json_rows, plain_json
from aiinfra_data.sources.files.tar import DECOMPRESSION_ERRORS, compression_of, open_decompressed
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.tables.json_rows import is_json_lines, is_one_array
from aiinfra_data.sources.tables.lines import TextTable
from aiinfra_data.sources.tables.splitting import split_lines
from aiinfra_data.sources.tables.table_files import table_kind
from aiinfra_data.sources.tables.text import encoding_of

_LINE_END = re.compile(r"\r\n?|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class KeptRows(NamedTuple):
    texts: list[str]
    """Holds the text of each row, to search it. A text table has its titles and its header among the first."""
    without: Callable[[set[int]], tuple[bytes, str]]
    """Returns the file without the rows of these numbers, and all the text that is left in it."""
    coco_files: list[Any] | None = None
    """In a COCO file the rows are its images, and these are their names."""


def text_of(table: FoundTable) -> str | None:
    """Returns all that a file says, to search it, or None if it is neither text nor a table."""
    if table_kind(table.name) in ("parquet", "arrow"):
        rows = kept_rows(table)
        return "\n".join(rows.texts) if rows else None
    file = _TextFile.of(table)
    return file and _searchable(file.text, table)


def kept_rows(table: FoundTable) -> KeptRows | None:
    """Returns None for a file that cannot be cut into rows."""
    kind = table_kind(table.name)
    if kind in ("parquet", "arrow"):
        from aiinfra_data.packing.changing.kept_arrow import arrow_rows  # Most removals need not import pyarrow.

        return (found := arrow_rows(table.path, kind)) and KeptRows(*found)
    if not (file := _TextFile.of(table)):
        return None
    try:
        return _rows_of_text(file, table, kind)
    except SourceError:
        return None


class _TextFile(NamedTuple):
    text: str
    encoding: str
    compression: str | None

    @classmethod
    def of(cls, table: FoundTable) -> "_TextFile | None":
        try:
            with open(table.path, "rb") as raw, open_decompressed(table.path) as file:
                compression, data = compression_of(raw.read(512)), file.read()
            encoding = table.description.encoding or encoding_of(data)
            if data.startswith(b"\xef\xbb\xbf") and encoding.lower().replace("-", "") == "utf8":
                encoding = "utf-8-sig"
            text = data.decode(encoding, "surrogateescape")
            # Many a binary file would pass for UTF-16 with no byte order mark.
            if encoding.endswith(("-le", "-be")) and not (table_kind(table.name) or table.name.endswith(".txt")):
                return None
        except (UnicodeError, *DECOMPRESSION_ERRORS):
            return None
        return None if "\0" in text else cls(text, encoding, compression)

    def saved(self, text: str) -> bytes:
        data = text.encode(self.encoding, "surrogateescape")
        if self.compression == "zstd":
            import pyarrow

            return bytes(pyarrow.compress(data, "zstd", asbytes=True))
        if self.compression == "gzip":
            return gzip.compress(data, mtime=0)
        if self.compression == "bzip2":
            return bz2.compress(data)
        return lzma.compress(data) if self.compression == "xz" else data


def _searchable(text: str, table: FoundTable) -> str:
    return plain_json(text) if table_kind(table.name) in ("json", "jsonl") else text


def _rows_of_text(file: _TextFile, table: FoundTable, kind: str | None) -> KeptRows | None:
    description = table.description
    if file.encoding.startswith("utf-8") and re.search("[\udc80-\udcff]", file.text):
        description = replace(description, encoding="latin-1")  # Only the ends of the rows matter here.
    place = (table.path, table.name, description.encoding)

    def saved(text: str) -> tuple[bytes, str]:
        return file.saved(text), _searchable(text, table)

    if (kind == "json" and not is_json_lines(*place)) or (
        kind == "jsonl" and not description.skip and is_one_array(*place)
    ):
        rows = json_rows(file.text)
        return rows and KeptRows(rows.texts, lambda gone: saved(rows.without(gone)), rows.coco_files)
    lines = _LINE.findall(file.text)
    source = TextTable(table.path, table.name, description, is_json=kind in ("json", "jsonl"))
    if source.is_json:
        spans = [(number - 1, number) for number, line in source.lines() if line.strip()]
    else:
        _, cut = split_lines(source, lambda _: description.header is not True, lambda _: None, lambda _: None)
        spans = [
            (number - 1, number + sum(len(_LINE_END.findall(cell)) for cell in cells))
            for number, cells in cut
            if any(cell.strip() for cell in cells)
        ]

    def without(gone: set[int]) -> tuple[bytes, str]:
        dropped = {line for row in gone for line in range(*spans[row])}
        return saved("".join(line for number, line in enumerate(lines) if number not in dropped))

    return KeptRows([_searchable("".join(lines[first:stop]), table) for first, stop in spans], without)
