"""Sorts paths as people count, with 2 before 10."""

import re
from functools import lru_cache

_NUMBER = re.compile(r"[0-9]+")


def natural_key(path: str) -> tuple[tuple[str, str], ...]:
    """Returns a key by which paths sort folder by folder. No two paths have the same one."""
    return tuple(map(_key_of_name, path.split("/")))


@lru_cache(maxsize=4096)
def _key_of_name(name: str) -> tuple[str, str]:
    """Letter case and leading zeros only break ties. A dot sorts first, so that `a.jpg` comes before `a (2).jpg`."""
    return _NUMBER.sub(_sortable, name.lower().replace(".", "\0")), name


def _sortable(number: re.Match[str]) -> str:
    """Puts the count of digits before them, since the longer number is the larger."""
    digits = number[0].lstrip("0")
    return f"0{len(digits):05d}{digits}"
