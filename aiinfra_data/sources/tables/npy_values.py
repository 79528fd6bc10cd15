"""Stores an array that carries its own shape, as the bytes of an .npy file."""

import io
from functools import lru_cache
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import Field


def encode_npy(array: Any) -> bytes:
    """Gives the bytes of `np.save`, which spends most of its time on the header if the array is small."""
    is_plain = type(array) is np.ndarray and array.dtype.kind in "biuf" and array.dtype.metadata is None
    if is_plain and array.flags.c_contiguous:
        return _header(array.dtype.str, array.shape) + bytes(array.tobytes())
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


@lru_cache(maxsize=8192)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    return Field("array", "array", dtype=dtype, shape=shape).npy_header()
