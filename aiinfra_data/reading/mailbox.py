"""A note that a process can rewrite after its DataLoader workers have started."""

import json
import multiprocessing.context
import multiprocessing.sharedctypes
import os
from typing import Any

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.errors import UsageError

_SIZE = 2**17
_CHECKSUM = 16


class Mailbox:
    """Lives in shared memory that has no name, so that nothing outlives the processes."""

    def __init__(self, note: Any = None) -> None:
        self._owner = 0
        self.post(note)

    def post(self, note: Any) -> None:
        if self._owner != os.getpid():  # A rank that inherited this must not write to its siblings' workers.
            self._owner = os.getpid()
            self._text: Any = multiprocessing.sharedctypes.RawArray("c", _SIZE)
            self._collected: Any = multiprocessing.sharedctypes.RawValue("b")
        text = json.dumps(note).encode()
        if len(text) + _CHECKSUM >= _SIZE:
            raise UsageError("This epoch was resumed under too many layouts.", "Start the next one with set_epoch().")
        self._text.value = file_checksum(text).encode() + text
        self._collected.value = 0

    def peek(self) -> Any:
        while True:  # Again, if it was being rewritten.
            text = self._text.value
            if file_checksum(text[_CHECKSUM:]).encode() == text[:_CHECKSUM]:
                return json.loads(text[_CHECKSUM:])

    def collect(self) -> Any:
        self._collected.value = 1
        return self.peek()

    @property
    def collected(self) -> bool:
        return bool(self._collected.value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Shared memory can be handed only to a process that is being started; any other copy gets its own.
        return (
            super().__reduce_ex__(protocol)
            if multiprocessing.context.get_spawning_popen()
            else (Mailbox, (self.peek(),))
        )
