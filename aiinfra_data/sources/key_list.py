"""Reads the files in which a user names samples: a list of keys, or a table with a `__key__` column."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import Any

from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import MissingFileError, UsageError, one_line, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.tables.batches import Batch, batch_length
from aiinfra_data.sources.tables.columns import find_column
from aiinfra_data.sources.tables.table_files import has_text_cells, read_table, table_kind
from aiinfra_data.sources.tables.text import encoding_of
from aiinfra_data.stores import Location, StorageOptions, open_store

_LINE_END = re.compile(r"\r\n?|\n")
_HEADER = re.compile(rf'(?:^|[,;\t|])\s*"?{KEY}"?\s*(?:[,;\t|]|$)', re.I)
_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
_HEADER_LINES = 8  # A spreadsheet may have a title above its header.
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def read_keys(keys: Location | Iterable[str], options: StorageOptions | None = None) -> list[str]:
    """Returns each key once, in the order given. A path or URL names a file, and `-` is the standard input.

    The file has one key a line, or is a table with a `__key__` column. Spaces at the ends of a key are part of it.
    """
    cells: Any = _keys_in(os.fspath(keys), options) if isinstance(keys, str | os.PathLike) else keys
    if hasattr(cells, "columns"):  # Going through a table would give its columns.
        cells = _key_column(cells)
    if hasattr(cells, "to_pylist"):
        cells = cells.to_pylist()
    if isinstance(cells, bytes) or not isinstance(cells, Iterable):
        raise UsageError(f"The keys are given as {type(keys).__name__}.", "Give a list of keys, or a file's path.")
    return list(dict.fromkeys(map(as_key, cells)))


def as_key(cell: object) -> str:
    """Takes a whole number too, since a typed table stores the key `17` as one."""
    if isinstance(cell, bool) or not isinstance(cell, str | Integral):
        raise UsageError(f"{one_line(repr(cell)):.80} is not a key.", "Give keys as text, as `aiinfra ls` prints them.")
    key = str(cell)
    # `aiinfra ls` writes a byte that is not UTF-8 as `\xe9`.
    return _ESCAPED_BYTE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), key) if "\\x" in key else key


def spellings(key: bytes) -> tuple[bytes, bytes, bytes]:
    """Returns the keys that a given one may stand for, the likeliest first.

    The second is for a key that really has a backslash where `as_key` saw a byte, and the third for stray spaces.
    """
    return key, key if key.isascii() else key.decode(errors="backslashreplace").encode(), key.strip()


def read_columns(
    location: Location,
    note: Callable[[str], None],
    text: Iterable[str] = (),
    options: StorageOptions | None = None,
    lists: Collection[str] = (),
) -> Batch:
    """Reads a whole table of any kind. A text table gives text, with decimal commas as points except in `text`."""
    name = os.fspath(location)
    return _columns(_read_file(name, options), name, note, text, lists)


def _key_column(table: Any) -> Any:
    if KEY not in list(getattr(table, "column_names", table.columns)):
        raise UsageError(f"The table of keys has no column {KEY}.", "Give the column that holds the keys.")
    return table[KEY]


def _keys_in(name: str, options: StorageOptions | None) -> list[str]:
    data = _read_file(name, options)
    if has_text_cells(name) and not name.endswith(_COMPRESSED):
        lines = [line for line in _LINE_END.split(_decoded(data, name)) if line.strip()]
        if not any(map(_HEADER.search, lines[:_HEADER_LINES])):
            return lines
    columns = _columns(data, name, lambda _: None)
    return columns[find_column(KEY, list(columns), name)] if columns else []


def _decoded(data: bytes, name: str) -> str:
    encoding = encoding_of(data)
    try:
        if "\0" not in (text := data.decode(encoding, "surrogateescape")):
            return text
    except UnicodeError:
        pass
    raise UsageError(f"{one_line(name)} is not a text file.", "Save it as text, with one key a line.")


def _read_file(name: str, options: StorageOptions | None) -> bytes:
    try:
        if name == "-":
            return sys.stdin.buffer.read()
        if "://" in name:
            folder, _, base = name.rpartition("/")
            return open_store(folder, options).read(base)
        with open(os.path.expanduser(name), "rb") as file:
            return file.read()
    except (OSError, MissingFileError) as error:
        stop_on_machine_trouble(error, name)
        cause = error.strerror if isinstance(error, OSError) else "It is not there"
        raise UsageError(f"Cannot read the file {one_line(name)}: {cause}.", "Check its path.") from None


def _columns(
    data: bytes, name: str, note: Callable[[str], None], text: Iterable[str] = (), lists: Collection[str] = ()
) -> Batch:
    kind = table_kind(name) or "csv"
    # Keys need not be UTF-8. Latin-1 carries each byte through the reader, which takes only valid text.
    has_raw_bytes = kind == "csv" and not name.endswith(_COMPRESSED) and _is_broken_utf8(data)
    losses: dict[str, None] = {}
    columns: Batch = {}
    with tempfile.NamedTemporaryFile(prefix="aiinfra-table-") as copy:
        copy.write(data.removeprefix(b"\xef\xbb\xbf") if has_raw_bytes else data)
        copy.flush()
        # As text, a key such as `1,5` is never taken for a number with a decimal comma.
        table = Table(name, encoding="latin-1" if has_raw_bytes else None, text=[KEY, *text] if kind == "csv" else [])
        length = 0
        for batch in read_table(
            copy.name, name, lambda _: False, note, losses.setdefault, table, kind=kind, lists=lists
        ):
            for column in dict.fromkeys([*columns, *batch]):
                cells = columns.setdefault(column, [None] * length)
                cells += batch.get(column) or [None] * batch_length(batch)
            length += batch_length(batch)
    if losses and kind != "csv":
        note(f"Left out of {one_line(name)}: {some_of(list(losses))}.")
    if has_raw_bytes:
        return {_raw(column): [cell and _raw(cell) for cell in cells] for column, cells in columns.items()}
    return columns


def _is_broken_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return encoding_of(data).startswith("utf-8")
    return False


def _raw(cell: str) -> str:
    return to_text(cell.encode("latin-1"))
