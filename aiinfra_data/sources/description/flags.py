"""Turns the flags of `aiinfra-pack` into a layout, and a layout into flags."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from aiinfra_data.errors import UsageError
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.shares import shares_of_options
from aiinfra_data.sources.description.shipped import load_layout
from aiinfra_data.sources.description.toml_text import inline_toml

_REPEATED = {
    "--layout": "layout",
    "--field": "fields",
    "--table": "tables",
    "--rows": "rows",
    "--list": "lists",
    "--exclude": "exclude",
    "--holdout": "holdout",
}
_SINGLE = {
    "--splits": "splits",
    "--other-split": "other_split",
    "--label": "label",
    "--classes": "classes",
    "--zip-encoding": "zip_encoding",
}
OPTIONS = (*_REPEATED.values(), *_SINGLE.values())


def layout_of_options(
    layout: Sequence[str] = (), fields: Sequence[str] = (), holdout: Sequence[str] = (), **others: Any
) -> Layout:
    """Takes the values of the options as they were typed. The other options add to those of `--layout`."""
    patterns = defaultdict(list)
    for field in fields:
        name, _, pattern = field.partition("=")
        if not pattern:
            raise UsageError("Each --field needs a name and a pattern.", "For example: --field 'image=img/{id}.jpg'")
        patterns[name].append(pattern)
    flags = Layout(fields=patterns, holdout=shares_of_options(holdout), **others)
    return reduce(Layout.merged, [*map(load_layout, layout), flags], Layout())


def layout_of_flags(flags: Sequence[str]) -> Layout:
    """Takes words in which each flag is followed by its value."""
    options: dict[str, Any] = {name: [] for name in _REPEATED.values()}
    for flag, value in zip(flags[::2], flags[1::2], strict=True):
        if flag in _REPEATED:
            options[_REPEATED[flag]].append(value)
        else:
            options[_SINGLE[flag]] = value
    return layout_of_options(**options)


def flags_of(layout: Layout) -> tuple[str, ...]:
    """Returns flags for what has one, and a `--layout` in braces for the rest."""
    rest = layout.to_json()
    flags: list[str] = []
    if not layout.optional_fields and not any("=" in name for name in layout.fields):
        rest.pop("fields", None)
        flags += _each("--field", (f"{name}={each}" for name, listed in layout.patterns.items() for each in listed))
    for flag in ("--table", "--rows", "--list", "--exclude"):
        values = rest.pop(_REPEATED[flag], ())
        flags += _each(flag, (value for value in values if isinstance(value, str)))
        if described := [value for value in values if not isinstance(value, str)]:
            rest[_REPEATED[flag]] = described
    flags += _each("--holdout", (f"{name}={share}" for name, share in rest.pop("holdout", {}).items()))
    for flag, name in _SINGLE.items():
        if isinstance(rest.get(name), str | int):
            flags += [flag, str(rest.pop(name))]
    return (*flags, "--layout", inline_toml(rest)) if rest else tuple(flags)


def _each(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]
