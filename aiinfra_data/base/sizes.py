"""Byte sizes as people write them. All units are binary, as in Hadoop."""

import re
from fractions import Fraction

from aiinfra_data.errors import UsageError

KB, MB, GB = 2**10, 2**20, 2**30
_UNITS = {"": 1, "k": KB, "m": MB, "g": GB, "t": 2**40, "p": 2**50}


def parse_size(size: int | str, option: str) -> int:
    """Returns the size in bytes. `option` names the flag or argument that gave it, for the error."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgtp])i?)?b?", str(size).strip().lower())
    value = int(Fraction(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if value <= 0:
        raise UsageError(
            f"{option} is {size!r}, which is not a size.", "Write a positive size such as 128MB, 1.5GB or 134217728."
        )
    return value


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB", "TB"):
        if size < 1024 or unit == "TB":
            break
        size /= 1024
    return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
