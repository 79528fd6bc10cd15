"""Tells the formats of arrays apart, and opens a file of any of them."""

import io
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import UsageError, one_line
from aiinfra_data.sources.arrays.base import ArrayFile
from aiinfra_data.sources.arrays.checks import damaged
from aiinfra_data.sources.arrays.compression import plain_head, plain_name
from aiinfra_data.sources.arrays.numpy_files import HEADER_ERRORS, idx_header, npy_header, open_npz, open_one_array
from aiinfra_data.sources.arrays.zarr_stores import open_zarr
from aiinfra_data.sources.files.members import DamagedArchiveError
from aiinfra_data.sources.files.tar import compression_of, decompress
from aiinfra_data.sources.files.values import head_of, local_path, locate
from aiinfra_data.sources.scratch import Scratch

Format = Literal["hdf5", "matlab", "npy", "npz", "idx", "zarr"]
HDF5_EXTENSIONS = ("h5", "hdf5", "hdf", "he5", "nc", "nc4")
EXTENSIONS: dict[str, Format] = {**dict.fromkeys(HDF5_EXTENSIONS, "hdf5"), "mat": "matlab", "npy": "npy", "npz": "npz"}
IDX_ENDING = r"[-_.]idx\d(?:[-_.](?:ubyte|byte|short|int|float|double))?|[-_.]ubyte|\.idx"
_IDX_NAME = re.compile(r"[-_.]idx\d[-_.]ubyte$")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MATLAB_HEADER = 512


class ArraySource(NamedTuple):
    name: str
    """It is the name of the file, or of a zarr store's folder."""
    format: Format
    files: Entries


def format_by_name(name: str) -> Format | None:
    if _IDX_NAME.search(plain_name(name)):
        return "idx"
    return EXTENSIONS.get(posixpath.splitext(plain_name(name))[1][1:].lower())


def declared_shape(files: Entries, row: int, format: Format) -> tuple[int, ...] | None:
    """Returns the shape in the header of an .npy or idx file, or None if the file has no such header."""
    if format not in ("npy", "idx"):
        return None
    head = io.BytesIO(plain_head(files, row))
    try:
        return (idx_header(head) if format == "idx" else npy_header(head)).shape
    except HEADER_ERRORS:
        return None


@contextmanager
def open_arrays(source: ArraySource, named_paths: Iterable[str], scratch: Scratch) -> Iterator[ArrayFile]:
    """Opens the file. If it proves damaged while it is open, a SourceError says so."""
    name, format, files = source
    if format == "zarr":
        with open_zarr(files, name) as file:
            yield file
    elif format in ("npy", "idx"):
        with open_one_array(*_plain_range(source, scratch), name, is_idx=format == "idx") as file:
            yield file
    elif format == "npz":
        with open_npz(_plain_copy(source, scratch)[0], name, scratch) as file:
            yield file
    else:
        # Most packs need not import h5py.
        from aiinfra_data.sources.arrays.hdf5 import hdf5_arrays, opened_with_h5py
        from aiinfra_data.sources.arrays.matlab import matlab_arrays

        is_matlab = format == "matlab" and _is_matlab_hdf5(source)
        with opened_with_h5py(_plain_copy(source, scratch)[0], name) as hdf5:
            yield matlab_arrays(hdf5, name) if is_matlab else hdf5_arrays(hdf5, name, named_paths)


def _is_matlab_hdf5(source: ArraySource) -> bool:
    """Says no to plain HDF5 that is only named .mat, and fails on the formats before 7.3."""
    head = plain_head(source.files, 0)
    if head.startswith(_HDF5_MAGIC):
        return False
    if head.startswith(b"MATLAB 7.3") or head[_MATLAB_HEADER:].startswith(_HDF5_MAGIC):
        return True
    raise UsageError(
        f"{one_line(source.name)} is in a MATLAB format before 7.3, which is not read.",
        "Save it again with `save -v7.3`, or load it with scipy.io.loadmat and give pack() one dict for each sample, "
        "as docs/arrays.md shows. To pack each file as one sample of bytes, add: --field 'data={path}'",
    )


def _compression(source: ArraySource) -> str | None:
    may_be = source.format == "idx" or plain_name(source.name) != source.name
    return compression_of(head_of(source.files, 0)) if may_be else None


def _plain_range(source: ArraySource, scratch: Scratch) -> tuple[str, int, int]:
    """Returns the path, the offset and the size of the file's content. One inside a plain tar stays where it is."""
    position = locate(source.files, 0)
    if position and not _compression(source):
        return position.path, position.offset, int(source.files.size[0])
    path, size = _plain_copy(source, scratch)
    return path, 0, size


def _plain_copy(source: ArraySource, scratch: Scratch) -> tuple[str, int]:
    """Returns the path and the size of a file that holds just the content. It is a scratch copy if need be."""
    if not locate(source.files, 0):
        scratch.require_shared()
    path = local_path(source.files, 0, scratch)
    if not (compression := _compression(source)):
        return path, int(source.files.size[0])
    try:
        return decompress(path, compression, source.name, scratch)
    except DamagedArchiveError as error:
        raise damaged(source.name, f"a {compression} file", error) from None
