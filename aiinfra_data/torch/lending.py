"""Lends a worker's shared memory to the training process, and uses it again when the batch there has gone.

Fresh shared memory costs a page fault for every 4 KB, which takes as long as cropping stored pixels does. A block is
free only when nothing in either process refers to the batch in it, so a batch that is kept never changes.
"""

import math
import os
import weakref
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

# A block starts with a header. Its bytes say whether the training process has its batch, has mapped it, and keeps it.
_HEADER, _IS_LENT, _IS_MAPPED, _IS_KEPT = 64, 0, 1, 2
_SMALLEST_LOAN = 128 * 1024  # A smaller tensor is quicker to send through the pipe.
_MOST_COLUMNS = 16  # A longer list holds samples, and not columns.
_borrowers: "weakref.WeakValueDictionary[int, Borrower]" = weakref.WeakValueDictionary()
_borrower_numbers = count()
_borrowed: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Borrower:
    """Lives in the training process, and keeps the blocks of a loader's workers mapped for as long as they use them."""

    def __init__(self) -> None:
        self.number = next(_borrower_numbers)
        self.blocks_of_worker: dict[int, dict[int, torch.Tensor]] = {}
        _borrowers[self.number] = self


@dataclass(eq=False)
class _Block:
    number: int
    shared: torch.Tensor
    in_worker: "weakref.ref[Any]"
    """This is the array that all of the worker's tensors in the block are views of."""

    @property
    def header(self) -> Any:
        return self.shared.numpy()[:_HEADER]


class _Loan(NamedTuple):
    borrower: int
    worker: int
    block: int
    blocks_in_use: list[int]
    shared: torch.Tensor | None
    """It is None once the training process has mapped the block, since sending it takes a millisecond."""


class Lender:
    """Lives in one worker."""

    def __init__(self, borrower: int, worker: int, most_blocks: int) -> None:
        self._borrower, self._worker = borrower, worker
        self._blocks: deque[_Block] = deque(maxlen=most_blocks)
        self._numbers = count()

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_LOAN:
            return np.empty(shape, dtype)
        for block in [block for block in self._blocks if block.header[_IS_KEPT]]:
            self._blocks.remove(block)
        free = [block for block in self._blocks if block.in_worker() is None and not block.header[_IS_LENT]]
        fitting = [block for block in free if size <= len(block.shared) - _HEADER <= 2 * size]
        # A free block goes even if it does not fit, so that batches of ever new sizes pile up none.
        for block in (fitting or free)[:1]:
            self._blocks.remove(block)
        number, shared = (fitting[0].number, fitting[0].shared) if fitting else (next(self._numbers), _new_block(size))
        whole = _owner_of_views(shared)
        self._blocks.append(_Block(number, shared, weakref.ref(whole)))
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
            if _HEADER <= offset < len(block.shared) and not block.header[_IS_LENT]:
                return _Sent(_borrow, (self._lend(block), offset, array.dtype, array.shape, array.strides))
        return _Sent(torch.from_numpy, (array.copy("K"),)) if array.nbytes < _SMALLEST_LOAN else value

    def _lend(self, block: _Block) -> _Loan:
        block.header[_IS_LENT] = True
        in_use = [each.number for each in self._blocks]
        shared = None if block.header[_IS_MAPPED] else block.shared
        return _Loan(self._borrower, self._worker, block.number, in_use, shared)


class _Sent:
    """Becomes the result of a call when it is unpickled."""

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


def _new_block(size: int) -> torch.Tensor:
    block = torch.empty(_HEADER + size, dtype=torch.uint8)
    block.share_memory_()  # type: ignore[no-untyped-call]
    block[:_HEADER] = 0
    return block


def _owner_of_views(shared: torch.Tensor) -> Any:
    """Returns an array of the block that lives exactly as long as any view of it, since its own base is no array."""
    return shared.numpy()


def _borrow(loan: _Loan, offset: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    borrower = _borrowers.get(loan.borrower)
    if borrower is None:
        return None  # The workers are being shut down, and nobody will get this batch.
    known = borrower.blocks_of_worker.get(loan.worker, {})
    shared = known[loan.block] if loan.shared is None else loan.shared
    borrower.blocks_of_worker[loan.worker] = {number: known[number] for number in known.keys() & loan.blocks_in_use}
    borrower.blocks_of_worker[loan.worker][loan.block] = shared
    header, whole = shared.numpy()[:_HEADER], _owner_of_views(shared)
    header[_IS_MAPPED] = True
    _borrowed[id(whole)] = whole
    weakref.finalize(whole, _give_back, header).atexit = False
    return torch.from_numpy(np.ndarray(shape, dtype, whole, offset, strides))


def _give_back(header: Any) -> None:
    if not header[_IS_KEPT]:
        header[_IS_LENT] = False


def _keep_borrowed_blocks() -> None:
    """A forked child has every batch that its parent has, and nobody learns when it is done with them."""
    for reference in _borrowed.valuerefs():
        if (whole := reference()) is not None:
            whole[_IS_KEPT] = True


os.register_at_fork(before=_keep_borrowed_blocks)
