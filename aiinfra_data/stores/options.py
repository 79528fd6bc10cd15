"""The settings of one store, which users give as fsspec's `storage_options`."""

from collections.abc import Mapping
from typing import Any

from aiinfra_data.errors import UsageError

StorageOptions = Mapping[str, Any]


def merged_options(common: StorageOptions | None, own: StorageOptions | None = None) -> dict[str, Any]:
    """Returns the options of one side of a copy, whose own options replace those that are for both sides."""
    for options in (common, own):
        if not isinstance(options, Mapping | None):
            raise UsageError("Storage options are a dict.", 'For example: {"endpoint_url": "https://host:9000"}.')
    return {**(common or {}), **(own or {})}
