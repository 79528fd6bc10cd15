"""Opens .npy, .npz and idx files. Each array in them is a short header, and then its bytes."""

import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import AiinfraError, UsageError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.arrays.base import ONLY_ARRAY, READ_ERRORS, Array, ArrayFile, OpenArray, in_native_order
from aiinfra_data.sources.arrays.checks import damaged, holds_pickles, require_scratch_room
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.scratch import Scratch

HEADER_ERRORS = (*READ_ERRORS, SyntaxError, TokenError, struct.error, zipfile.BadZipFile, zlib.error)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_IDX_AXES = 4
_ZIP_HEADER = struct.Struct("<26xHH")  # The member's data follows its name and its extra field, of these lengths.
_UNNAMED = "/arr_0"
_SPARSE_MATRIX = {"/format", "/shape", "/data"}


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    fortran_order: bool
    length: int


def npy_header(file: IO[bytes]) -> Header:
    start = file.tell()
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"it declares the shape {list(shape)}")
    return Header(shape, dtype, fortran_order, file.tell() - start)


def idx_header(file: IO[bytes]) -> Header:
    zero, code, axes = struct.unpack(">HBB", file.read(4))
    if zero or code not in _IDX_TYPES or not 1 <= axes <= _MOST_IDX_AXES:
        raise ValueError("it does not start as such a file does")
    return Header(struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(_IDX_TYPES[code]), False, 4 + 4 * axes)


@contextmanager
def _explained(name: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except AiinfraError:
        raise
    except HEADER_ERRORS as error:
        stop_on_machine_trouble(error, name)
        raise damaged(name, format_name, error) from None


@contextmanager
def open_one_array(path: str, start: int, size: int, name: str, *, is_idx: bool) -> Iterator[ArrayFile]:
    """Opens the .npy or idx file that takes `size` bytes from `start` in the file at `path`."""
    with _explained(name, "an idx file" if is_idx else "an .npy file"):
        with open(path, "rb") as file:
            file.seek(start)
            header = idx_header(file) if is_idx else npy_header(file)
        if header.dtype.hasobject:
            raise holds_pickles(name, "The array")
        _require_size(header, size)
        arrays = [Array.of(ONLY_ARRAY, header.shape, header.dtype)]
        yield ArrayFile(arrays, lambda _: _mapped(path, start, header), is_one_array=True)


@contextmanager
def open_npz(path: str, name: str, scratch: Scratch) -> Iterator[ArrayFile]:
    with _explained(name, "an .npz file"), zipfile.ZipFile(path) as archive:
        members, left_out = {}, []
        for member in archive.infolist():
            array_path = "/" + member.filename.removesuffix(".npy")
            if member.filename.endswith(".npy") and array_path not in members:
                members[array_path] = member
            elif not member.is_dir():
                left_out.append(f"member {member.filename}")
        if members.keys() > _SPARSE_MATRIX and members.keys() & {"/indptr", "/row", "/coords", "/offsets"}:
            raise UsageError(
                f"{one_line(name)} holds a sparse matrix of SciPy, whose arrays are not rows of samples.",
                "Load it with scipy.sparse.load_npz, and give pack() one dict for each row, as docs/arrays.md shows.",
            )
        is_one_array = list(members) == [_UNNAMED]
        if is_one_array:
            members = {ONLY_ARRAY: members[_UNNAMED]}
        headers = {}
        for array_path, member in members.items():
            with archive.open(member) as file:
                headers[array_path] = npy_header(file)

        def open_array(array_path: str) -> OpenArray:
            member, header = members[array_path], headers[array_path]
            if header.dtype.hasobject:
                raise holds_pickles(name, array_path)
            _require_size(header, member.file_size)
            return _mapped(*_plain_member(archive, member, path, name, scratch), header)

        arrays = [Array.of(array_path, header.shape, header.dtype) for array_path, header in headers.items()]
        yield ArrayFile(arrays, open_array, left_out, is_one_array=is_one_array)


def _plain_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str, name: str, scratch: Scratch
) -> tuple[str, int]:
    """Returns the file and the offset at which the member lies uncompressed. Reading it through checks its CRC."""
    with archive.open(member) as file:
        pieces = iter(lambda: file.read(MB), b"")
        if member.compress_type != zipfile.ZIP_STORED:
            spool = scratch.new_spool()
            require_scratch_room(f"{member.filename} in {name}", member.file_size, spool)
            spool.write(pieces)
            place, size = (spool.path, 0), spool.size
        else:
            size = sum(map(len, pieces))
            with open(path, "rb") as whole:
                lengths = _ZIP_HEADER.unpack(os.pread(whole.fileno(), _ZIP_HEADER.size, member.header_offset))
            place = path, member.header_offset + _ZIP_HEADER.size + sum(lengths)
    if size != member.file_size:
        raise ValueError(f"{member.filename} is cut short")
    return place


def _require_size(header: Header, size: int) -> None:
    declared = header.length + header.dtype.itemsize * math.prod(header.shape)
    if size != declared:
        fault = "it is cut short" if size < declared else "more follows its array"
        raise ValueError(f"{fault}: the shape {list(header.shape)} takes {declared:,} bytes, and it has {size:,}")


def _mapped(path: str, start: int, header: Header) -> OpenArray:
    if not header.dtype.itemsize * math.prod(header.shape):
        return OpenArray(np.empty(header.shape, header.dtype), written_share=0)
    offset = start + header.length
    values = np.memmap(path, header.dtype, "r", offset, header.shape, "F" if header.fortran_order else "C")
    if values.flags.c_contiguous and header.dtype.isnative:
        return OpenArray(np.asarray(values), verbatim=(FileRanges(path, modified=os.stat(path).st_mtime_ns), offset))
    return OpenArray(in_native_order(np.asarray(values)))
