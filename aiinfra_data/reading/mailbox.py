"""Lets a reader reach its copies in the workers of a plain DataLoader, after those have started."""

import ctypes
import json
import multiprocessing.context
import multiprocessing.sharedctypes
import os
from contextlib import suppress
from typing import Any

from aiinfra_data.base.sealing import seal_bytes, unseal_bytes
from aiinfra_data.errors import UsageError
from aiinfra_data.reading.order.position import Position
from aiinfra_data.reading.order.state import decode_position, encode_position

_SIZE = 2**17


class _Shared(ctypes.Structure):
    _fields_ = (("position", ctypes.c_char * _SIZE), ("transform_id", ctypes.c_uint64), ("collected", ctypes.c_bool))


class Mailbox:
    """Lives in shared memory that has no name, so that nothing outlives the processes."""

    def __init__(self, position: Position | None = None, transform_id: int = 0) -> None:
        self._owner = os.getpid()
        self._shared: Any = multiprocessing.sharedctypes.RawValue(_Shared)
        self._shared.transform_id = transform_id
        self.post(position or Position())

    @property
    def collected(self) -> bool:
        """Says whether a worker has started reading since the last `post`."""
        return bool(self._shared.collected)

    @property
    def transform_id(self) -> int:
        return int(self._shared.transform_id)

    def post(self, position: Position) -> None:
        sealed = seal_bytes(json.dumps(encode_position(position)).encode())
        if len(sealed) >= _SIZE:
            raise UsageError("This epoch was resumed under too many layouts.", "Start the next one with set_epoch().")
        self._take_over()
        self._shared.position = sealed
        self._shared.collected = False

    def post_transform(self, transform_id: int) -> None:
        self._take_over()
        self._shared.transform_id = transform_id

    def peek(self) -> Position:
        # The seal shows a position that was being rewritten. A lock would stay held if its holder were killed.
        while True:
            with suppress(ValueError):
                text = unseal_bytes(self._shared.position)
                break
        return decode_position(json.loads(text))

    def collect(self) -> Position:
        self._shared.collected = True
        return self.peek()

    def _take_over(self) -> None:
        """Gives a rank that inherited this mailbox its own, so that it never writes to another rank's workers."""
        if self._owner != os.getpid():
            self._owner = os.getpid()
            self._shared = multiprocessing.sharedctypes.RawValue(_Shared, self._shared.position, self.transform_id)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Shared memory can be handed only to a process that is being started. Any other copy gets its own.
        if multiprocessing.context.get_spawning_popen():
            return super().__reduce_ex__(protocol)
        return Mailbox, (self.peek(), self.transform_id)
