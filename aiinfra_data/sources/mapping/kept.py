"""Keeps the results of finished runs in scratch space, so that a pack that was stopped need not make them again."""

import os
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from aiinfra_data.base.hashing import digest
from aiinfra_data.base.sealing import seal_bytes, unseal_bytes
from aiinfra_data.base.sizes import MB
from aiinfra_data.sources.files.lost import scratch_lost
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.mapping.calls import Results
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.unfinished_copies import RESUMABLE


class KeptResults:
    """Is the folder of one function and one source. It holds pickles, so only its owner may write to it."""

    def __init__(self, scratch: Scratch, key: str) -> None:
        self.folder = scratch.folder_for_copy(key)
        self.folder.mkdir(mode=0o755, exist_ok=True)

    def find(self, number: int) -> tuple[Results, str] | None:
        """Returns the results of this run and their checksum, unless they are missing or damaged."""
        with suppress(OSError, ValueError):
            results, checksum = pickle.loads(unseal_bytes(self._record(number).read_bytes()))
            if self._checksum(results) == checksum:
                return results, checksum
        return None

    def add(self, number: int, results: Results) -> tuple[Results, str]:
        """A run with failures is not kept, since their cause may pass."""
        try:
            checksum = self._checksum(results)
            if not results.failures:
                self._record(number).write_bytes(seal_bytes(pickle.dumps((results, checksum))))
                (self.folder / RESUMABLE).touch()
        except OSError:
            raise scratch_lost(str(self.folder)) from None
        return results, checksum

    def forget(self) -> None:
        for record in self.folder.glob("pieces-of-run-*"):
            record.unlink()

    def located(self, results: Results) -> Results:
        """Points the values at their file, whose folder has moved if another pack made it."""
        path = str(self.folder / results.file)
        try:
            places = (FileRanges(path, os.stat(path).st_mtime_ns),)
        except OSError:
            raise scratch_lost(path) from None
        pieces = [
            replace(piece, values={name: replace(each, places=places) for name, each in piece.values.items()})
            for piece in results.pieces
        ]
        return replace(results, pieces=pieces)

    def _record(self, number: int) -> Path:
        return self.folder / f"pieces-of-run-{number}"

    def _checksum(self, results: Results) -> str:
        """Covers all that the function returned."""
        content = xxhash.xxh3_64()
        with open(self.folder / results.file, "rb") as file:
            while chunk := file.read(MB):
                content.update(chunk)
        parts = [content.digest(), repr((results.parents, results.splits, results.unchanged)).encode()]
        for piece in results.pieces:
            parts += [repr(piece.fields).encode(), piece.keys.packed().blob, piece.keys.lengths.tobytes()]
            parts += [entries.size.tobytes() for entries in piece.values.values()]
            for numbers in piece.numbers.values():
                parts += [numbers.filled(0).tobytes(), np.ma.getmaskarray(numbers).tobytes()]
        return digest(*parts)
