"""Finds the rows of one JSON value by their places in its text, so that some can be cut out and the rest stays."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from aiinfra_data.sources.tables.json_objects import data_frame_rows, keys_of_records, keys_of_splits

_SPACE = re.compile(r"[ \t\r\n]*")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    """Is an element of an array, or a member of an object with its name."""

    name: str | None
    start: int
    value_start: int
    end: int


class JsonRows(NamedTuple):
    texts: list[str]
    without: Callable[[set[int]], str]
    coco_files: list[Any] | None


def plain_json(text: str) -> str:
    """Undoes the escapes, so that a name can be found as it is spelled."""
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text) if "\\" in text else text


def json_rows(text: str) -> JsonRows | None:
    """Returns None for JSON in which a row's parts cannot be told for sure."""
    try:
        content = json.loads(text)
        top = _items(text, _skip(text, 0)) if isinstance(content, list | dict) else []
        is_object = isinstance(content, dict)
        if is_object and len(content) != len(top):  # A name comes twice.
            return None
        members = {item.name: item for item in top}
        coco = _coco_rows(content) if is_object else None
        by_member = coco or (_table_rows(content) if is_object else None)
        if by_member is None and is_object and not _is_by_name(content):
            return None
        groups = (
            [(top, list(range(len(top))))]
            if by_member is None
            else [(_items(text, members[name].value_start), rows) for name, rows in by_member.items()]
        )
        parts: dict[int, list[str]] = {}
        for items, rows in groups:
            for item, row in zip(items, rows, strict=True):
                parts.setdefault(row, []).append(text[item.start : item.end])
    except (ValueError, RecursionError):
        return None
    texts = [plain_json("\t".join(parts[row])) for row in range(len(parts) - (-1 in parts))]
    files = [image.get("file_name") for image in content["images"]] if coco else None
    return JsonRows(texts, lambda gone: _without(text, groups, gone), files)


def _coco_rows(content: dict[str, Any]) -> dict[str, list[int]] | None:
    """Gives the image of each entry, or -1 for an annotation that has none."""
    try:
        images: dict[Any, int] = {}
        for row, image in enumerate(content["images"]):
            images.setdefault(image["id"], row)
        rows = {"images": list(range(len(content["images"])))}
        if "annotations" in content:
            rows["annotations"] = [images.get(annotation["image_id"], -1) for annotation in content["annotations"]]
    except (KeyError, TypeError):
        return None
    return rows if images and all(isinstance(content[name], list) for name in rows) else None


def _table_rows(content: dict[str, Any]) -> dict[str, list[int]] | None:
    """Gives for each member that holds rows the row of each of its items, as `table_in_object` numbers them."""
    if (frame := data_frame_rows(content, lambda _: None)) is not None:
        if isinstance(content.get("data"), list):
            return {name: list(range(len(frame))) for name in ("index", "data") if name in content}
        labels = {label: row for row, label in enumerate(next(iter(content.values())))}
        if all(map(str.isdecimal, labels)):
            return {name: [labels[label] for label in column] for name, column in content.items()}
        return None
    names = keys_of_splits(content) or keys_of_records(content)
    if len(names) != 1 and not keys_of_splits(content):
        return None
    rows, first = {}, 0
    for name in names:
        rows[name] = list(range(first, first + len(content[name])))
        first += len(content[name])
    return rows


def _is_by_name(content: dict[str, Any]) -> bool:
    """Says yes to `{"a.jpg": ..., "b.jpg": ...}`, and no to an object whose members are the parts of a document."""
    return all(re.search(r"[./\d]", name) for name in content)


def _without(text: str, groups: list[tuple[list[_Item], list[int]]], gone: set[int]) -> str:
    pieces, done = [], 0
    for items, rows in sorted((group for group in groups if group[0]), key=lambda group: group[0][0].start):
        kept = [number for number, row in enumerate(rows) if row not in gone]
        pieces.append(text[done : items[0].start])
        # Each item takes the comma after it along, except the last that stays.
        pieces += [text[items[number].start : items[number + 1].start] for number in kept[:-1]]
        pieces += [text[items[number].start : items[number].end] for number in kept[-1:]]
        done = items[-1].end
    return "".join([*pieces, text[done:]])


def _items(text: str, start: int) -> list[_Item]:
    """Takes the place of an array or an object in valid JSON."""
    items, position = [], _skip(text, start + 1)
    while text[position] not in "]}":
        name, value_start = None, position
        if text[start] == "{":
            name, colon = _DECODER.raw_decode(text, position)
            value_start = _skip(text, _skip(text, colon) + 1)
        end = _DECODER.raw_decode(text, value_start)[1]
        items.append(_Item(name, position, value_start, end))
        position = _skip(text, end)
        if text[position] == ",":
            position = _skip(text, position + 1)
    return items


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position
