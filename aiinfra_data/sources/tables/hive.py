"""Reads the columns that Hive, Spark and pyarrow keep in the names of folders, such as `lang=en/`."""

import re
from urllib.parse import unquote

_PARTITION = re.compile(r"([^=]+)=([^=]*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def partition_values(name: str) -> dict[str, str | None]:
    """Returns the value of each key in a file's path."""
    matches = filter(None, map(_PARTITION.fullmatch, name.split("/")[:-1]))
    return {unquote(match[1]): None if match[2] in ("", _NO_VALUE) else unquote(match[2]) for match in matches}
