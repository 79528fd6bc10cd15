"""Provides scratch space for values that cannot be read at random where they are."""

import io
import os
import shutil
import socket
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.dataset.sample_table import MISSING, Entries
from aiinfra_data.errors import StoreError, UsageError
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.stores import Location

_LASTING = "aiinfra-array-scratch-"


class Scratch:
    """Owns a folder that any worker makes on first use, and that `close` removes."""

    def __init__(self, parent: Location | None, *, lasting: bool = False) -> None:
        """A lasting folder may outlive this process, so no other run takes it for a leftover."""
        prefix = f"aiinfra-scratch-{socket.gethostname()}-"
        folder = Path(parent or tempfile.gettempdir()).absolute()
        self.folder = folder / f"{_LASTING if lasting else prefix}{os.getpid()}-{os.urandom(4).hex()}"
        self.shared = True
        """It is true if every worker sees the folder."""
        self._kept = False
        # A run that was killed could not remove its own folder.
        for other in folder.glob(f"{prefix}*-*"):
            pid, _, token = other.name.removeprefix(prefix).partition("-")
            if pid.isdecimal() and len(token) == 8 and not _is_running(int(pid)):
                shutil.rmtree(other, ignore_errors=True)

    def new_spool(self) -> "Spool":
        return Spool(str(self.folder / os.urandom(8).hex()), self.shared)

    def keep(self) -> None:
        self._kept = True

    def bytes_used(self) -> int:
        return sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file())

    def close(self) -> None:
        if not self._kept:
            shutil.rmtree(self.folder, ignore_errors=True)


def remove_lasting_scratch(folder: str) -> None:
    if os.path.basename(folder).startswith(_LASTING):
        shutil.rmtree(folder, ignore_errors=True)


class Spool:
    """Appends values to one scratch file."""

    def __init__(self, path: str, shared: bool) -> None:
        self.path, self._shared = path, shared
        self.size = 0

    def require_shared(self) -> None:
        if not self._shared:
            raise UsageError(
                "This source must first be copied to scratch space, which every machine of the job must see.",
                "Point --scratch at a folder on a shared file system.",
            )

    def write(self, chunks: Iterable[Bytes]) -> None:
        with self._open() as file:
            for chunk in chunks:
                try:
                    view = memoryview(chunk)
                    while view:
                        view = view[file.write(view) :]
                except OSError as error:
                    raise self._failure(error) from None
                self.size += len(chunk)

    def add(self, values: Sequence[Bytes | None]) -> Entries:
        sizes = np.array([MISSING if value is None else len(value) for value in values], np.int64)
        lengths = np.maximum(sizes, 0)
        offsets = self.size + np.cumsum(lengths) - lengths
        self.write([b"".join(filter(None, values))])
        return Entries.within(FileRanges(self.path), None, sizes, offset=offsets)

    def _open(self) -> io.FileIO:
        self.require_shared()
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            return open(self.path, "ab", buffering=0)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> StoreError:
        return StoreError(
            f"Cannot write the scratch file {self.path} after {self.size:,} bytes: {error.strerror}.",
            "Point --scratch at a folder with room for the unpacked source.",
        )


def _is_running(pid: int) -> bool:
    with suppress(PermissionError):
        try:
            os.kill(pid, 0)
        except (ProcessLookupError, OverflowError):
            return False
    return True
