"""Compares names and cells that may be spelled in several ways."""

from collections.abc import Collection
from typing import Any

import numpy as np

from aiinfra_data.sources.tables.columns import matching_columns


def column_called(wanted: str, names: Collection[str]) -> str | None:
    """Returns this very name, or else the only one that differs from it in letter case alone."""
    alike = matching_columns(wanted, names)
    return alike[0] if len(alike) == 1 else None


def as_name(value: Any) -> str | None:
    """Spells a text, a whole number or a truth value as a layout does. Any other value has no name."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return None


def are_equal(first: Any, second: Any) -> bool:
    """Compares two cells of any kind. Unlike in Python, true is not 1."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return are_equal(*(cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in (first, second)))
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)
