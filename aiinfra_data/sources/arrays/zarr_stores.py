"""Opens zarr stores of versions 2 and 3. zarr decodes the chunks, which it gets from the source's listing."""

import json
import math
import posixpath
import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from lzma import LZMAError
from typing import Any

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import AiinfraError, UsageError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.arrays.base import ONLY_ARRAY, READ_ERRORS, Array, ArrayFile, OpenArray, in_native_order
from aiinfra_data.sources.arrays.checks import damaged, holds_pickles
from aiinfra_data.sources.files.values import stream_value

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_CHUNK = re.compile(r"c|(?:c[./])?\d+(?:[./]\d+)*")
_PICKLE_CODEC = re.compile(r'"(?:id|name)": "(?:numcodecs\.)?pickle"')


class StoreFiles(Mapping[str, Any]):
    """Gives zarr the files of one store by their paths within it, and reads each only when it is asked for."""

    def __init__(self, files: Entries, name: str) -> None:
        self._files = files
        start = len(name) + 1 if name else 0
        self._rows = {full_name[start:]: row for row, full_name in enumerate(files.names.texts())}

    def read(self, key: str) -> bytes:
        return b"".join(stream_value(self._files, self._rows[key]))

    def chunks_of(self, folders: Sequence[str]) -> dict[str, list[int]]:
        """Returns the rows of the chunks of the array in each of these folders."""
        known, chunks = set(folders), defaultdict(list)
        for key, row in self._rows.items():
            folder = posixpath.dirname(key)
            while folder and folder not in known:
                folder = posixpath.dirname(folder)
            if folder in known and _CHUNK.fullmatch(key.removeprefix(folder).lstrip("/")):
                chunks[folder].append(row)
        return chunks

    def __getitem__(self, key: str) -> Any:
        from zarr.buffer import cpu

        return cpu.Buffer.from_bytes(self.read(key))

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


@contextmanager
def open_zarr(files: Entries, name: str) -> Iterator[ArrayFile]:
    """Opens the store that these files make up, in the folder `name`."""
    shown = name or "The source"
    try:
        import zarr
    except ImportError:
        raise UsageError(
            f"{one_line(shown)} is a zarr store, and zarr is not installed.",
            "Run `pip install 'aiinfra-data[zarr]'`, then the same command again.",
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):  # zarr warns of types that other readers may not know.
            yield _arrays(zarr, StoreFiles(files, name), shown)
    except AiinfraError:
        raise
    except (*READ_ERRORS, ArithmeticError, AttributeError, IndexError, zlib.error, LZMAError) as error:
        stop_on_machine_trouble(error, shown)
        raise damaged(name or ".", "a zarr store", error) from None


def _arrays(zarr: Any, files: StoreFiles, name: str) -> ArrayFile:
    store = zarr.storage.MemoryStore(files, read_only=True)
    found = {}
    for key in files:
        folder, base = posixpath.split(key)
        if base not in ("zarr.json", ".zarray"):
            continue
        metadata = json.loads(files.read(key))
        if metadata.get("node_type") == "group":
            continue
        # zarr would run whatever code such an array's chunks hold.
        if _PICKLE_CODEC.search(json.dumps(metadata | {"attributes": None})):
            raise holds_pickles(name, f"/{folder}")
        found[folder] = zarr.open_array(store, path=folder, mode="r", zarr_format=3 if base == "zarr.json" else 2)
    chunks = files.chunks_of(list(found))
    folders = {f"/{folder}" if folder else ONLY_ARRAY: folder for folder in found}

    def open_array(path: str) -> OpenArray:
        array, stored = found[folders[path]], chunks[folders[path]]
        file_shape = array.shards or array.chunks
        declared = math.prod(map(ceil_div, array.shape, file_shape))
        return OpenArray(
            in_native_order(array),
            chunk_rows=file_shape[0] if file_shape else 1,
            written_share=len(stored) / declared if declared else 1,
            chunk_files=stored,
        )

    arrays = [Array.of(path, found[folder].shape, found[folder].dtype) for path, folder in folders.items()]
    return ArrayFile(arrays, open_array, is_one_array="" in found)
