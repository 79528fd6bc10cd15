"""Pack small-file datasets into shards, stage them, and give each training rank its own part."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aiinfra_data.errors import (
    AiinfraError,
    AmbiguousSourceError,
    ChangedError,
    CorruptDataError,
    DatasetError,
    Offer,
    SourceError,
    StoreError,
    UsageError,
)

if TYPE_CHECKING:
    from aiinfra_data.packing.changing.remove import remove
    from aiinfra_data.packing.changing.report import ChangeReport
    from aiinfra_data.packing.changing.update import update
    from aiinfra_data.packing.job import pack
    from aiinfra_data.packing.job_array import pack_commit, pack_task
    from aiinfra_data.packing.report import PackReport
    from aiinfra_data.reading.decoding import decode
    from aiinfra_data.reading.mix import Mix
    from aiinfra_data.reading.random_access import PackedDataset
    from aiinfra_data.reading.reader import ShardReader
    from aiinfra_data.sources.description.layout import Layout
    from aiinfra_data.sources.description.shipped import ShippedLayout, layouts, load_layout
    from aiinfra_data.sources.description.table import Table
    from aiinfra_data.sources.options import ImageOptions
    from aiinfra_data.staging.job import StageReport, stage
    from aiinfra_data.tools.adopt import index
    from aiinfra_data.tools.info import InfoReport, info
    from aiinfra_data.tools.listing import ls
    from aiinfra_data.tools.preview.job import PreviewReport, preview
    from aiinfra_data.tools.unpack import UnpackReport, unpack
    from aiinfra_data.tools.verify import VerifyReport, verify

__all__ = [
    "AiinfraError",
    "AmbiguousSourceError",
    "ChangeReport",
    "ChangedError",
    "CorruptDataError",
    "DatasetError",
    "ImageOptions",
    "InfoReport",
    "Layout",
    "Mix",
    "Offer",
    "PackReport",
    "PackedDataset",
    "PreviewReport",
    "ShardReader",
    "ShippedLayout",
    "SourceError",
    "StageReport",
    "StoreError",
    "Table",
    "UnpackReport",
    "UsageError",
    "VerifyReport",
    "decode",
    "index",
    "info",
    "layouts",
    "load_layout",
    "ls",
    "pack",
    "pack_commit",
    "pack_task",
    "preview",
    "remove",
    "stage",
    "unpack",
    "update",
    "verify",
]

# These names are imported on first use, so that the import and `aiinfra --help` are instant.
_HOMES = {
    "ChangeReport": "packing.changing.report",
    "ImageOptions": "sources.options",
    "InfoReport": "tools.info",
    "Layout": "sources.description.layout",
    "Mix": "reading.mix",
    "PackReport": "packing.report",
    "PackedDataset": "reading.random_access",
    "PreviewReport": "tools.preview.job",
    "ShardReader": "reading.reader",
    "ShippedLayout": "sources.description.shipped",
    "StageReport": "staging.job",
    "Table": "sources.description.table",
    "UnpackReport": "tools.unpack",
    "VerifyReport": "tools.verify",
    "decode": "reading.decoding",
    "index": "tools.adopt",
    "info": "tools.info",
    "layouts": "sources.description.shipped",
    "load_layout": "sources.description.shipped",
    "ls": "tools.listing",
    "pack": "packing.job",
    "pack_commit": "packing.job_array",
    "pack_task": "packing.job_array",
    "preview": "tools.preview.job",
    "remove": "packing.changing.remove",
    "stage": "staging.job",
    "unpack": "tools.unpack",
    "update": "packing.changing.update",
    "verify": "tools.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
