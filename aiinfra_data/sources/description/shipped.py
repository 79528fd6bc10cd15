"""Finds a layout by its name or its path. The layouts of well-known datasets are the TOML files in `datasets`."""

import difflib
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.toml_text import as_in_file, layout_of_toml, parse_toml
from aiinfra_data.stores import Location

FOLDER = Path(__file__).parent / "datasets"
_LARGEST_FILE = 16_000_000


@dataclass(frozen=True)
class ShippedLayout:
    """Describes the layout of a well-known dataset.

    Attributes:
        name: The name that `--layout` and `load_layout` take.
        about: Which download of which dataset it describes.
        markers: Pack offers the layout if each of these globs matches a file or a folder of the source.
        text: The TOML file, to start another from.
    """

    name: str
    about: str
    markers: list[str]
    text: str


def layouts() -> list[ShippedLayout]:
    """Lists the layouts of well-known datasets."""
    return [_read_shipped(path) for path in sorted(FOLDER.glob("*.toml"))]


def shipped_layout(name: str) -> ShippedLayout:
    by_name = {each.name: each for each in layouts()}
    if name.lower() not in by_name:
        near = [known for known in by_name if name.lower() in known] or difflib.get_close_matches(name, by_name)
        advice = f"Did you mean {some_of(near)}? " if near else ""
        raise UsageError(f"There is no layout or file {name!r}.", f"{advice}`aiinfra layouts` lists the names.")
    return by_name[name.lower()]


def load_layout(layout: Location) -> Layout:
    """Returns the `Layout` that a name, a file or a line of TOML describes.

    Args:
        layout: Is the name of a well-known dataset, the path of a TOML file, or an inline TOML table in braces.
    """
    name = os.fspath(layout)
    if os.path.exists(name) and not os.path.isdir(name) and name not in (each.stem for each in FOLDER.iterdir()):
        content = parse_toml(_read_file(name), name)
        return as_in_file(layout_of_toml(content, name), os.path.dirname(os.path.abspath(name)))
    if name.lstrip().startswith("{"):
        return layout_of_toml(parse_toml(f"layout = {name}", "in braces")["layout"], "--layout")
    return as_in_file(layout_of_toml(parse_toml(shipped_layout(name).text, name), name), folder="")


@cache
def _read_shipped(path: Path) -> ShippedLayout:
    text = path.read_text("utf-8")
    content = parse_toml(text, path.stem)
    return ShippedLayout(path.stem, content["about"], content["markers"], text)


def _read_file(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except (OSError, UnicodeError) as error:
        stop_on_machine_trouble(error, path)
        raise UsageError(f"Cannot read the layout {path}: {error}.", "Give --layout a TOML file in UTF-8.") from None
    if len(text) > _LARGEST_FILE:
        raise UsageError(
            f"The layout {path} has over {_LARGEST_FILE:,} characters.", "Check that it is the right file."
        )
    return text
