"""Tells from its content whether a JSON file holds many rows."""

import json
import re
from typing import Any, Literal

from aiinfra_data.base.sizes import KB
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.tables.json_objects import data_frame_rows, keys_of_records, keys_of_splits
from aiinfra_data.sources.tables.json_rows import JsonTooLargeError, first_characters, is_json_lines, load_object
from aiinfra_data.sources.tables.text import open_text

JsonForm = Literal["lines", "array", "object", "empty", "other"]
_START_OF_ROWS = re.compile(r"\[\s*\{|\}[\r\n]+\{")


def json_form(path: str, name: str, encoding: str | None = None) -> JsonForm:
    """Reads only the start of the file. `lines` and `array` are of objects, and a file that is no text is `other`."""
    try:
        start = first_characters(path, name, encoding)
        if start.startswith("{"):
            return "lines" if is_json_lines(path, name, encoding) else "object"
    except SourceError:
        # Rows in a code page are still rows, and their reader will ask for the encoding. Any bytes are Latin-1.
        return "other" if encoding else json_form(path, name, "latin-1")
    if start in ("", "[]"):
        return "empty"
    return "array" if start == "[{" else "other"


def holds_table(path: str, name: str) -> bool:
    """Says whether an object is a data frame or mostly one list of records, or whether broken JSON was a table."""
    try:
        with open_text(path, name) as text:
            content = load_object(text, name, lambda _: None)
    except JsonTooLargeError:
        return True  # No sample is that large, and the reader will name the limit.
    except SourceError:
        return _starts_like_rows(path, name)
    if not isinstance(content, dict):
        return False
    if frame := data_frame_rows(content, lambda _: None):
        return len(frame) > 1
    if splits := keys_of_splits(content):
        records = [row for split in splits for row in content.pop(split)]
        return _is_longer(records, len(json.dumps(content)))
    keys = keys_of_records(content)
    if len(keys) != 1:
        return False
    records = content.pop(keys[0])
    # pandas puts a schema before the rows, which is long beside a few of them.
    is_schema = content.keys() == {"schema"}
    return len(records) > 1 and (is_schema or _is_longer(records, len(json.dumps(content))))


def holds_values(path: str, name: str) -> bool:
    """Says whether the file starts as an array of lists or of strings."""
    try:
        return first_characters(path, name) in ("[[", '["')
    except SourceError:
        return False


def split_lengths(path: str, name: str, encoding: str | None) -> dict[str, int]:
    """Counts the rows of each split in `{"train": [...], "test": [...]}`. Any other JSON has none."""
    if json_form(path, name, encoding) != "object":
        return {}
    with open_text(path, name, encoding) as text:
        content = load_object(text, name, lambda _: None)
    return {split: len(content[split]) for split in keys_of_splits(content)}


def _starts_like_rows(path: str, name: str) -> bool:
    try:
        with open_text(path, name, "latin-1") as text:
            return bool(_START_OF_ROWS.search(text.read(64 * KB)))
    except SourceError:
        return False


def _is_longer(records: list[Any], length: int) -> bool:
    for record in records:
        length -= len(json.dumps(record))
        if length < 0:
            return True
    return False
