"""Checks, before an HDF5 array is read, that it is all there and that reading it can end well."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

import h5py

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.errors import SourceError, StoreError
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.limits import LARGEST_ROW

_FILTERS = {32001: "Blosc", 32004: "LZ4", 32008: "bitshuffle", 32013: "ZFP", 32015: "Zstandard", 307: "bzip2"}
_MANY_BYTES, _MANY_ROWS = 1000 * MB, 1_000_000
_LEAST_WRITTEN = 0.01


class ArrayChecks:
    """Checks the arrays of one file. It adds up their unwritten bytes, since many small arrays cost as one large."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unwritten_bytes = 0

    def require_readable(self, dataset: Any, *, by_rows: bool) -> None:
        """With `by_rows`, each row becomes a value. Otherwise the whole array becomes one."""
        where = f"{dataset.name} {list(dataset.shape)} in {self._name}"
        _require_filters(self._name, dataset)
        value_bytes = dataset.dtype.itemsize * math.prod(dataset.shape[1:] if by_rows else dataset.shape)
        if value_bytes > LARGEST_ROW:
            raise SourceError(
                f"{where} gives values of {format_size(value_bytes)}, and the limit is {format_size(LARGEST_ROW)}.",
                "Choose other arrays with --field, or save this one in smaller rows.",
            )
        if dataset.is_virtual:
            _require_virtual_sources(where, dataset)
        if _written_share(dataset) < _LEAST_WRITTEN:
            self._unwritten_bytes += dataset.dtype.itemsize * math.prod(dataset.shape)
            if self._unwritten_bytes > _MANY_BYTES or (by_rows and dataset.shape[0] > _MANY_ROWS):
                raise SourceError(
                    f"{where} is declared, but under 1% of it was ever written.",
                    "Resize it to the rows that hold data, or choose other arrays with --field.",
                )


def require_scratch_room(dataset: Any, spool: Spool) -> None:
    """Stops the job if a copy of the array cannot fit in scratch."""
    if dataset.nbytes > _MANY_BYTES:
        folder = next(folder for folder in Path(spool.path).parents if folder.exists())
        free = shutil.disk_usage(folder).free
        if dataset.nbytes > free:
            raise StoreError(
                f"{dataset.name} in {dataset.file.filename} unpacks to {format_size(dataset.nbytes)}, "
                f"and {folder} has {format_size(free)} free.",
                "Point --scratch at a folder with room for the unpacked source.",
            )


def _written_share(dataset: Any) -> float:
    """HDF5 gives the fill value for whatever was never written, so such parts take no room in the file."""
    elements = math.prod(dataset.shape)
    if not elements:
        return 1
    if dataset.is_virtual:
        return float(sum(_mapped_elements(source.vspace, elements) for source in dataset.virtual_sources()) / elements)
    if dataset.chunks:
        return float(dataset.id.get_num_chunks() * math.prod(dataset.chunks) / elements)
    return 1 if dataset.id.get_storage_size() else 0


def _mapped_elements(space: Any, elements: int) -> int:
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    if is_regular and any(h5py.h5s.UNLIMITED in part for part in space.get_regular_hyperslab()):
        return elements
    return int(space.get_select_npoints())


def _require_virtual_sources(where: str, dataset: Any) -> None:
    """HDF5 gives the fill value, with no error, for the rows of a file that it cannot find."""
    own_path = dataset.file.filename
    folder = os.path.dirname(os.path.abspath(own_path))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(":")
    for name, path in dict.fromkeys((source.file_name, source.dset_name) for source in dataset.virtual_sources()):
        if "%b" in name + path:
            continue  # This stands for a series of files, and the array ends where the series does.
        relative = os.path.basename(name) if os.path.isabs(name) else name
        places = [os.path.join(prefix, relative) for prefix in (*filter(None, prefixes), folder, "")]
        if os.path.isabs(name):
            places.insert(0, name)
        found = own_path if name == "." else next(filter(os.path.isfile, places), None)
        if found is None or not _holds(found, path, dataset.file):
            raise SourceError(
                f"{where} is a virtual dataset, and its part {path} in {name} is missing.",
                "Put that file beside it, outside any archive, or choose other arrays with --field.",
            )


def _holds(file_path: str, path: str, open_file: Any) -> bool:
    if file_path == open_file.filename:
        return path in open_file
    with open_hdf5(file_path) as file:
        return path in file


def open_hdf5(path: str) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if isinstance(error, BlockingIOError) or "lock" not in str(error):
            raise
        return h5py.File(path, "r", locking=False)  # The file system has no locks, as on some read-only mounts.


def _require_filters(name: str, dataset: Any) -> None:
    settings = dataset.id.get_create_plist()
    for number, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            try:
                import hdf5plugin  # noqa: F401
            except ImportError:
                raise SourceError(
                    f"{dataset.name} in {name} is compressed with {_FILTERS.get(number, 'a filter')} "
                    f"(HDF5 filter {number}), which is not installed.",
                    "Run `pip install hdf5plugin`, then the same command again.",
                ) from None
