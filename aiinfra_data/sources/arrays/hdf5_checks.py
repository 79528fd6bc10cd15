"""Checks, before an HDF5 array is read, that it is all there."""

import math
import os
from typing import Any

import h5py

from aiinfra_data.errors import SourceError

_FILTERS = {32001: "Blosc", 32004: "LZ4", 32008: "bitshuffle", 32013: "ZFP", 32015: "Zstandard", 307: "bzip2"}


def require_all_there(name: str, dataset: Any) -> None:
    _require_filters(name, dataset)
    if dataset.is_virtual:
        _require_virtual_sources(f"{dataset.name} {list(dataset.shape)} in {name}", dataset)


def written_share(dataset: Any) -> float:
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
