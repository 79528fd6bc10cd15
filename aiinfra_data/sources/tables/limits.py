"""States the limits on tables and arrays, so that a tiny file cannot take hours or all the memory."""

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.errors import AiinfraError, SourceError
from aiinfra_data.host.machine import available_memory

LONGEST_TEXT_LINE = 64_000_000
LONGEST_JSON_LINE = 256_000_000
LARGEST_JSON_OBJECT = 1_000_000_000
MOST_COLUMNS = 200_000
DEEPEST_NESTING = 200
LARGEST_ROW = 8000 * MB  # No format holds a much larger value.
MANY_FIELDS = 1000
_MOST_CELLS_PER_VALUE = 100
_FEW_CELLS = 2_000_000
_LEAST_MEMORY_PER_ROW = 64
_FEW_ROWS = 1_000_000


def require_filled(fields: int, rows: int, values: int) -> None:
    """Fails if the rows keep bringing new fields. Each sample pays for every field, so the cost would be quadratic."""
    if fields > MANY_FIELDS and fields * rows > max(_FEW_CELLS, _MOST_CELLS_PER_VALUE * values):
        raise SourceError(
            f"{rows:,} rows have {fields:,} different fields, and under 1% of their cells hold a value.",
            "Put the keys that vary into one object, under a key that all rows share.",
        )


def require_memory_for_rows(name: str, rows: int) -> None:
    """Stops the job if even the keys of the rows cannot be held. That may be no fault of the file."""
    needed = rows * _LEAST_MEMORY_PER_ROW
    if rows > _FEW_ROWS and needed > available_memory():
        raise AiinfraError(
            f"{name} declares {rows:,} rows. Planning them takes over {format_size(needed)} of memory, "
            f"and {format_size(available_memory())} is free.",
            "Check the file, or pack it on a machine with more memory.",
        )


def too_wide(name: str) -> SourceError:
    return SourceError(f"{name} has more than {MOST_COLUMNS:,} columns.", "Save its rows as arrays, such as in HDF5.")
