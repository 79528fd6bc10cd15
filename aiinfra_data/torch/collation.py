"""Makes a batch of samples."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch.utils.data import default_collate

from aiinfra_data.errors import UsageError
from aiinfra_data.torch.lending import Lender

_TENSOR_KINDS = "biufc"
lender: ContextVar[Lender | None] = ContextVar("lender", default=None)
"""A ShardLoader's worker sets it, since `collate` may be called by a user's function and so cannot be given it."""


def collate(samples: Sequence[Any]) -> Any:
    """Makes a batch of `samples`, which are dicts, tuples or plain values. The batch has a column for each field.

    Numbers become a tensor, and so do arrays or pictures of one shape. None, bytes, text, JSON and values of different
    shapes stay lists.

    Pictures become uint8 of shape (batch, channels, height, width), or (batch, height, width) with one channel.
    """
    first = samples[0]
    if any(sample is None for sample in samples) and any(isinstance(each, Mapping | tuple) for each in samples):
        raise UsageError("The transform returned None for a sample.", "To replace such samples, give skip_bad=N.")
    if isinstance(first, Mapping):
        names = dict.fromkeys(name for sample in samples for name in sample)
        return {name: _column([sample.get(name) for sample in samples]) for name in names}
    if isinstance(first, tuple | list):
        columns = [_column(values) for values in zip(*samples, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else type(first)(columns)
    return _column(samples)


def _column(values: Sequence[Any]) -> Any:
    first = values[0]
    if all(isinstance(value, Image) for value in values) and len({(value.size, value.mode) for value in values}) == 1:
        pictures = _stack(values)
        return pictures.permute(0, 3, 1, 2) if pictures.ndim == 4 else pictures  # The memory stays channels-last.
    if any(type(value) is not type(first) for value in values):
        return list(values)
    fits_int64 = isinstance(first, int) and max(map(abs, values)) < 2**63
    if fits_int64 or isinstance(first, bool | float | np.number | np.bool_):
        return default_collate(list(values))
    if isinstance(first, torch.Tensor | np.ndarray) and len({(value.shape, value.dtype) for value in values}) == 1:
        if isinstance(first, torch.Tensor):
            return _stack_tensors(values)
        if first.dtype.kind in _TENSOR_KINDS:
            return _stack(values)
    members = list(first.values()) if isinstance(first, Mapping) else []
    if members and all(isinstance(member, torch.Tensor | np.ndarray) for member in members):
        return collate(values)
    return list(values)


def _stack(values: Sequence[Any]) -> torch.Tensor:
    first = np.asarray(values[0])
    rows = allocate((len(values), *first.shape), first.dtype.newbyteorder("="))
    for number, value in enumerate(values):
        rows[number] = np.asarray(value) if number else first
    return torch.from_numpy(rows)


def _stack_tensors(values: Sequence[torch.Tensor]) -> Any:
    if lender.get() and all(type(value) is torch.Tensor for value in values):
        with suppress(TypeError, RuntimeError):  # Numpy lacks some of torch's types and layouts.
            return _stack([value.numpy() for value in values])
    return default_collate(list(values))


def allocate(shape: tuple[int, ...], dtype: Any) -> Any:
    """Returns an empty array. In a ShardLoader's worker, it lies in memory that the training process can see."""
    current = lender.get()
    return current.allocate(shape, dtype) if current else np.empty(shape, dtype)
