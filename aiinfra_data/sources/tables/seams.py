"""Notices Parquet and Arrow files that were joined as by `cat`. Their readers would give the rows of one part only."""

import os

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.tables.advice import or_exclude


def refuse_seam(path: str, name: str, seam: bytes, last_start: int) -> None:
    """Looks for the marks that end one file and begin the next, up to this position."""
    with open(path, "rb") as file:
        for start in range(0, last_start + 1, MB):
            if seam in os.pread(file.fileno(), min(MB, last_start - start) + len(seam), start):
                raise more_follows(name)


def more_follows(name: str) -> SourceError:
    return SourceError(
        f"{name} has more data after the end of its first table, as if several files were joined into one.",
        or_exclude("Give each table a file of its own", name),
    )
