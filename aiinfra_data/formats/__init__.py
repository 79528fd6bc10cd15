"""The shard formats, each imported only when it is used."""

from importlib import import_module

from aiinfra_data.errors import UsageError
from aiinfra_data.formats.base import Format

__all__ = ["Format", "format_named"]

_CLASSES = {"wds": "WebDatasetFormat", "parquet": "ParquetFormat", "lmdb": "LmdbFormat", "tfrecord": "TfRecordFormat"}


def format_named(name: str) -> type[Format]:
    if name not in _CLASSES:
        raise UsageError(f"There is no format {name!r}.", f"Give --format one of: {', '.join(_CLASSES)}.")
    format_class: type[Format] = getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])
    return format_class
