"""Opens HDF5 files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import h5py
import numpy as np

from aiinfra_data.errors import AiinfraError, SourceError, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.arrays.base import READ_ERRORS, ArrayFile, OpenArray
from aiinfra_data.sources.arrays.checks import damaged
from aiinfra_data.sources.arrays.hdf5_checks import open_hdf5, require_all_there, written_share
from aiinfra_data.sources.arrays.hdf5_contents import find_contents
from aiinfra_data.sources.files.places import FileRanges


@contextmanager
def opened_with_h5py(path: str, name: str) -> Iterator[Any]:
    """Explains whatever h5py raises while the file is open."""
    try:
        with open_hdf5(path) as file:
            yield file
    except AiinfraError:
        raise  # Wrong usage is a ValueError too, but no sign of damage.
    except READ_ERRORS as error:
        if isinstance(error, BlockingIOError) or "already open for write" in str(error):
            raise SourceError(
                f"{name} is locked: another program is writing to it, or died while it did.",
                "Let it finish, or run `h5clear -s` on the file.",
            ) from None
        stop_on_machine_trouble(error, name)
        cause = re.search(r"\((.*)\)", str(error), re.DOTALL)
        raise damaged(name, "HDF5", cause[1] if cause else error) from None


def hdf5_arrays(file: Any, name: str, named_paths: Iterable[str]) -> ArrayFile:
    """An array that one of `named_paths` reaches through a link counts as the file's own."""
    contents = find_contents(file, named_paths)
    if contents.external_links and not contents.arrays:
        raise SourceError(
            f"{name} holds only links to other files: {some_of(contents.external_links)}.", "Pack those files instead."
        )
    left_out = contents.external_links + contents.not_carried
    return ArrayFile(
        list(contents.arrays.values()), partial(open_dataset, file, name), left_out, contents.description()
    )


def open_dataset(file: Any, name: str, path: str) -> OpenArray:
    try:
        path.encode()
    except UnicodeError:
        raise SourceError(f"In {name}, the name {path} is not UTF-8.", "Rename that array.") from None
    dataset = file[path]
    require_all_there(name, dataset)
    return OpenArray(
        dataset,
        chunk_rows=dataset.chunks[0] if dataset.chunks else 1,
        verbatim=_verbatim(dataset),
        written_share=written_share(dataset),
        holds_byte_rows=dataset.ndim == 1 and h5py.check_vlen_dtype(dataset.dtype) == np.dtype(np.uint8),
    )


def _verbatim(dataset: Any) -> tuple[FileRanges, int] | None:
    start = dataset.id.get_offset()
    if dataset.dtype.kind not in "biufc" or not start or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    file = dataset.file
    if file.userblock_size or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        return None
    return FileRanges(file.filename, modified=os.stat(file.filename).st_mtime_ns), start
