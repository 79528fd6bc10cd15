"""Lends a worker's shared memory to the training process, and uses it again when the batch there has gone.

Fresh shared memory costs a page fault for every 4 KB, which takes as long as cropping stored pixels does. A block is
free only when nothing in either process refers to the batch in it, so a batch that is kept never changes.
"""

import math
import os
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_HEADER = 64  # The first byte is 1 while the training process has the batch.
_MOST_COLUMNS = 16  # A longer list holds samples, and not columns.
_SMALLEST_LOAN = 128 * 1024  # A smaller tensor is quicker to send through the pipe.


@dataclass(eq=False)
class _Block:
    shared: torch.Tensor
    in_worker: "weakref.ref[Any]"
    """This is the array that all of the worker's tensors in the block are views of."""

    @property
    def is_lent(self) -> bool:
        return bool(self.shared.numpy()[0])


class Lender:
    """Lives in one worker."""

    def __init__(self, most_blocks: int) -> None:
        self._blocks: deque[_Block] = deque(maxlen=most_blocks)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_LOAN:
            return np.empty(shape, dtype)
        free = [block for block in self._blocks if block.in_worker() is None and not block.is_lent]
        if fitting := [block for block in free if size <= len(block.shared) - _HEADER <= 2 * size]:
            self._blocks.remove(fitting[0])
            shared = fitting[0].shared
        else:
            if free:  # Batches of ever new sizes must not pile up blocks.
                self._blocks.remove(free[0])
            shared = torch.empty(_HEADER + size, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
            shared[0] = 0
        whole = _owner_of_views(shared)
        self._blocks.append(_Block(shared, weakref.ref(whole)))
        return whole[_HEADER : _HEADER + size].view(dtype).reshape(shape)

    def for_sending(self, batch: Any) -> Any:
        """Replaces the plain tensors of a batch by things that become equal tensors in the training process."""
        if type(batch) is dict:
            return {name: self._column_for_sending(column) for name, column in batch.items()}
        if type(batch) in (tuple, list) and len(batch) <= _MOST_COLUMNS:
            return type(batch)(map(self._column_for_sending, batch))
        return self._column_for_sending(batch)

    def _column_for_sending(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or vars(value):
            return value
        try:
            array = value.numpy()
        except (TypeError, RuntimeError):  # Numpy has no such type or layout, so torch sends it in its own way.
            return value
        for block in self._blocks:
            offset = value.data_ptr() - block.shared.data_ptr()
            if _HEADER <= offset < len(block.shared) and not block.is_lent:
                block.shared.numpy()[0] = 1
                return _Sent(_borrow, (block.shared, offset, array.dtype, array.shape, array.strides))
        return _Sent(torch.from_numpy, (array.copy("K"),)) if array.nbytes < _SMALLEST_LOAN else value


class _Sent:
    """Becomes the result of a call when it is unpickled."""

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


def _owner_of_views(shared: torch.Tensor) -> Any:
    """Returns an array of the block that lives exactly as long as any view of it, since its own base is no array."""
    return shared.numpy()


def _borrow(shared: torch.Tensor, offset: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    whole = _owner_of_views(shared)
    weakref.finalize(whole, _give_back, shared.numpy(), os.getpid()).atexit = False
    return torch.from_numpy(np.ndarray(shape, dtype, whole, offset, strides))


def _give_back(block: Any, borrower: int) -> None:
    if os.getpid() == borrower:  # A forked child has a copy of the batch, and may drop it while its parent needs it.
        block[0] = 0
