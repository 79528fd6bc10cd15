"""Checks, before an array of any format is read, that reading it can end well."""

import math
import shutil
from pathlib import Path

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.errors import SourceError, StoreError, one_line
from aiinfra_data.sources.arrays.base import Array, OpenArray
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.limits import LARGEST_ROW

_MANY_BYTES, _MANY_ROWS = 1000 * MB, 1_000_000
_LEAST_WRITTEN = 0.01


class ArrayChecks:
    """Checks the arrays of one file. It adds up their unwritten bytes, since many small arrays cost as one large."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unwritten_bytes = 0

    def require_readable(self, array: Array, opened: OpenArray, *, by_rows: bool) -> None:
        """With `by_rows`, each row becomes a value. Otherwise the whole array becomes one."""
        where = one_line(f"{array.path} {list(array.shape)} in {self._name}")
        item_bytes = opened.values.dtype.itemsize
        value_bytes = item_bytes * math.prod(array.shape[1:] if by_rows else array.shape)
        if value_bytes > LARGEST_ROW:
            raise SourceError(
                f"{where} gives values of {format_size(value_bytes)}, and the limit is {format_size(LARGEST_ROW)}.",
                "Choose other arrays with --field, or save this one in smaller rows.",
            )
        if opened.written_share < _LEAST_WRITTEN:
            self._unwritten_bytes += item_bytes * math.prod(array.shape)
            if self._unwritten_bytes > _MANY_BYTES or (by_rows and array.shape[0] > _MANY_ROWS):
                raise SourceError(
                    f"{where} is declared, but under 1% of it was ever written.",
                    "Resize it to the rows that hold data, or choose other arrays with --field.",
                )


def require_scratch_room(what: str, needed: int, spool: Spool) -> None:
    """Stops the job if a copy of an array cannot fit in scratch."""
    if needed > _MANY_BYTES:
        folder = next(folder for folder in Path(spool.path).parents if folder.exists())
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise StoreError(
                f"{one_line(what)} unpacks to {format_size(needed)}, and {folder} has {format_size(free)} free.",
                "Point --scratch at a folder with room for the unpacked source.",
            )


def damaged(name: str, format_name: str, cause: object) -> SourceError:
    return SourceError(
        one_line(f"{name} is damaged, or is not {format_name}: {str(cause).rstrip('.')}."),
        or_exclude("Fetch it again", name),
    )


def holds_pickles(name: str, path: str) -> SourceError:
    return SourceError(
        one_line(f"{path} in {name} holds pickled Python objects, which are never read, since they can run any code."),
        or_exclude("Save it with a dtype of numbers or text", name),
    )
