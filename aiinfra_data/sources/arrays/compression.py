"""Looks through the compression of a single file, at its name and at the start of its content."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from typing import Any

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.files.tar import DECOMPRESSION_ERRORS, compression_of
from aiinfra_data.sources.files.values import head_of, stream_value

COMPRESSED = r"\.(?:gz|bz2|xz|zst)"
_ENDING = re.compile(f"{COMPRESSED}$", re.I)
_HEAD_BYTES = 4 * KB
_ERRORS: Any = (*DECOMPRESSION_ERRORS, zlib.error, SourceError)


def plain_name(name: str) -> str:
    return _ENDING.sub("", name)


def plain_head(files: Entries, row: int) -> bytes:
    """Returns the first bytes of a file's content, or none if they cannot be read."""
    head = head_of(files, row)
    if not (compression := compression_of(head)):
        return head
    start = b""
    try:
        for piece in stream_value(files, row):
            start += piece
            if len(start) >= MB:  # bzip2 gives nothing until it has a whole block.
                break
        return bytes(_opened(start, compression).read1(_HEAD_BYTES))
    except _ERRORS:
        return b""


def _opened(data: bytes, compression: str) -> Any:
    if compression == "zstd":
        import pyarrow  # Most packs need not import it.

        return pyarrow.input_stream(pyarrow.py_buffer(data), compression="zstd")
    openers: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
    return openers[compression](io.BytesIO(data))
