"""Notices that scratch space or a whole source is gone. Either stops a pack, also under `--on-error skip`."""

import os
import re
import socket
import struct
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from aiinfra_data.errors import SourceError, StoreError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble

SEAL = ".seal"
"""Beside each scratch file, a file with this ending holds the state in which its writer left it."""
_IN_SCRATCH = re.compile(r"/aiinfra-(?:array-)?scratch-[^/]+/[0-9a-f]{16}(?P<below>/.*)?\Z", re.DOTALL)


class SourceGoneError(SourceError):
    """This machine cannot see a source at all, so none of its files is to blame."""


class FileState(NamedTuple):
    size: int
    modified: int

    @classmethod
    def of(cls, file: str | int) -> "FileState":
        status = os.stat(file)
        return cls(status.st_size, status.st_mtime_ns)

    def encode(self) -> bytes:
        return struct.pack("<qq", *self)


def scratch_lost(path: str) -> StoreError:
    return StoreError(
        f"{socket.gethostname()} cannot see {one_line(path)} as it was written: "
        "scratch space was removed or changed while the pack needed it.",
        "Run the pack again, with --scratch at a folder that nothing cleans and that every machine of the job sees.",
    )


def is_scratch(path: str) -> bool:
    return bool(_IN_SCRATCH.search(path))


def stop_if_scratch(path: str) -> None:
    """Call it for a file that is missing or has changed. In scratch space, that says nothing about the source."""
    if is_scratch(path):
        raise scratch_lost(path)


def require_as_sealed(path: str, descriptor: int | None = None) -> None:
    """Fails if this is a scratch file that is not as its writer left it. Any other file passes."""
    match = _IN_SCRATCH.search(path)
    if not match or match["below"]:
        return
    try:
        with open(path + SEAL, "rb", buffering=0) as seal:
            if seal.read() == FileState.of(path if descriptor is None else descriptor).encode():
                return
    except OSError as error:
        stop_on_machine_trouble(error, path)
    raise scratch_lost(path)


def source_gone(path: str) -> SourceGoneError:
    stop_if_scratch(path)
    return SourceGoneError(
        f"{socket.gethostname()} cannot see {one_line(path)}, or nothing is left in it.",
        "The source and --scratch must stay at the paths where the pack was planned, on every machine.",
    )


def require_folders_in_sight(root: str, vanished: Iterable[str]) -> None:
    """Fails if files vanished along with all that lay beside them, which is how a lost mount looks."""
    # A link's file may lie on another mount than the link.
    counts = Counter(os.path.dirname(os.path.realpath(os.path.join(root, name))) for name in vanished)
    if not counts:
        return
    stop_if_scratch(root)
    for folder in (root, *(folder for folder, count in counts.items() if count > 1)):
        try:
            with os.scandir(folder) as entries:
                if any(entries):
                    continue
        except PermissionError:
            continue
        except OSError as error:
            stop_on_machine_trouble(error, folder)
        raise source_gone(folder)
