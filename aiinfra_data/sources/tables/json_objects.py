"""Finds the table that one JSON object holds: a list of records that it wraps, or a data frame as pandas writes it."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Record = dict[str, Any]
SPLIT = "split"
_SPLIT_WORD = re.compile(r"(?<![a-z])(?:train(?:ing|val)?|val(?:id|idation)?|dev|test(?:ing)?|eval)(?![a-z])", re.I)


def table_in_object(content: Any, lose: Callable[[str], None]) -> Sequence[Record] | None:
    """Returns the rows, or None if it is not clear what they are. An object that holds no table may be one row."""
    if not isinstance(content, dict):
        return None
    if (rows := data_frame_rows(content, lose)) is not None:
        return rows
    keys, splits = keys_of_records(content), keys_of_splits(content)
    if splits or len(keys) == 1:
        for key in content:
            if key not in (splits or keys):
                lose(f"key {key} beside the rows")
        if splits:
            return [{SPLIT: split} | as_record(row) for split in splits for row in content[split]]
        return list(content[keys[0]])
    is_row = not keys and any(not isinstance(value, list | dict) for value in content.values())
    return [content] if is_row else None


def keys_of_records(content: Record) -> list[str]:
    """Returns the keys whose values are lists of objects."""
    return [key for key, value in content.items() if isinstance(value, list) and _are_all(value, dict)]


def keys_of_splits(content: Record) -> list[str]:
    """Returns the keys of `{"train": [...], "test": [...]}`, if several such have lists of objects or of lists."""
    keys = [key for key, value in content.items() if _SPLIT_WORD.search(key) and isinstance(value, list)]
    keys = [key for key in keys if _are_all(content[key], dict) or _are_all(content[key], list)]
    return keys if len(keys) > 1 else []


def as_record(row: Any) -> Record:
    return row if isinstance(row, dict) else {"value": row}


def data_frame_rows(content: Record, lose: Callable[[str], None]) -> list[Record] | None:
    """Reads what pandas' `to_json` writes with the orient `split`, `columns` or `index`."""
    index: Iterable[Any]
    if _has_split_orient(content):
        index = content.get("index", ())
        rows = [dict(zip(map(str, content["columns"]), row, strict=True)) for row in content["data"]]
    elif not _are_all(list(content.values()), dict):
        return None
    else:
        first = next(iter(content.values()))
        if not first or any(value.keys() != first.keys() for value in content.values()):
            return None
        if all(map(str.isdecimal, first)):
            index, rows = first, [{name: column[row] for name, column in content.items()} for row in first]
        elif all(map(str.isdecimal, content)):
            index, rows = content, list(content.values())
        else:
            return None
    if any(str(label) != str(number) for number, label in enumerate(index)):
        lose("index of the rows")
    return rows


def _has_split_orient(content: Record) -> bool:
    return (
        content.keys() - {"index"} == {"columns", "data"}
        and _are_all(list(content.values()), list)
        and len(set(map(str, content["columns"]))) == len(content["columns"])
        and all(isinstance(row, list) and len(row) == len(content["columns"]) for row in content["data"])
    )


def _are_all(values: Sequence[Any], kind: type) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)
