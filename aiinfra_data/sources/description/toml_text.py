"""Reads a layout from TOML, and writes one as a single line of it."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aiinfra_data.errors import UsageError, first_line
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table, described

ABOUT_THE_FILE = ("about", "markers")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"The layout {name} is not valid TOML: {error}.",
            "Mend it. `aiinfra layouts NAME` prints one to start from.",
        ) from None


def layout_of_toml(content: Mapping[str, Any], name: str) -> Layout:
    try:
        return Layout.from_json({key: value for key, value in content.items() if key not in ABOUT_THE_FILE})
    except UsageError as error:
        raise UsageError(f"{name}: {first_line(error)}", error.text.partition("\n")[2]) from None


def as_in_file(layout: Layout, folder: str) -> Layout:
    """In a file, a bare path is a `Table` too, and `./` and `../` start at the file's folder."""
    tables = [_from_folder(described(table), folder) for table in layout.tables]
    classes = _path_from(folder, layout.classes_file) if layout.classes_file else layout.classes
    return replace(layout, tables=tables, classes=classes)


def inline_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        keys = (key if _BARE_KEY.fullmatch(key) else inline_toml(key) for key in value)
        pairs = (f"{key} = {inline_toml(each)}" for key, each in zip(keys, value.values(), strict=True))
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _from_folder(table: Table, folder: str) -> Table:
    through = table.through and _path_from(folder, table.through)
    return replace(table, path=_path_from(folder, table.pattern), through=through)


def _path_from(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path)) if folder and path.startswith(("./", "../")) else path
