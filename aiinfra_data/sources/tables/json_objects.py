"""Finds the table that one JSON object holds: a list of records that it wraps, or a data frame as pandas writes it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Record = dict[str, Any]


def table_in_object(content: Any, lose: Callable[[str], None]) -> Sequence[Record] | None:
    """Returns the rows, or None if it is not clear what they are. An object that holds no table may be one row."""
    if not isinstance(content, dict):
        return None
    if (rows := data_frame_rows(content, lose)) is not None:
        return rows
    keys = keys_of_records(content)
    if len(keys) == 1:
        for key in content:
            if key not in keys:
                lose(f"key {key} beside the rows")
        return list(content[keys[0]])
    is_row = not keys and any(not isinstance(value, list | dict) for value in content.values())
    return [content] if is_row else None


def keys_of_records(content: Record) -> list[str]:
    """Returns the keys whose values are lists of objects."""
    return [key for key, value in content.items() if isinstance(value, list) and _are_all(value, dict)]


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
