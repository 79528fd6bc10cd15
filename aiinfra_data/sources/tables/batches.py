"""Gathers rows into batches of columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.sources.tables.limits import require_filled
from aiinfra_data.sources.tables.list_values import holds_items

Batch = dict[str, list[Any]]
_BATCH_ROWS, _BATCH_BYTES = 8192, 16 * MB


def batch_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[Batch]:
    batch: list[Mapping[str, Any]] = []
    held = 0
    for row in rows:
        batch.append(row)
        for value in row.values():
            held += len(value) if isinstance(value, (str, bytes)) else _size(value)
        if len(batch) == _BATCH_ROWS or held > _BATCH_BYTES:
            yield _columns(batch)
            batch, held = [], 0
    if batch:
        yield _columns(batch)


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


def _size(value: Any) -> int:
    if isinstance(value, list) and holds_items(value):
        return sum(len(item) if isinstance(item, bytes) else getattr(item, "nbytes", 0) for item in value)
    return getattr(value, "nbytes", 0)


def _columns(rows: list[Mapping[str, Any]]) -> Batch:
    names = dict.fromkeys(name for row in rows for name in row)
    require_filled(len(names), len(rows), sum(map(len, rows)))
    # Rows that are all empty still count, so they get a column with no values.
    return {name: [row.get(name) for row in rows] for name in names or [KEY]}
