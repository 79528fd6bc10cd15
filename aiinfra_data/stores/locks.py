"""Locks among the processes of one machine. The kernel frees them when a process dies."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.base.strings import to_bytes
from aiinfra_data.host.threads import pause
from aiinfra_data.stores.base import Store
from aiinfra_data.stores.local import LocalStore, explained

_LONGEST_PAUSE = 0.05


@contextmanager
def locked(path: str, *, wait: bool = True, shared: bool = False, flags: int = os.O_RDONLY) -> Iterator[int | None]:
    """Gives the descriptor of the file or folder now at this path, or None if another holds it and `wait` is off.

    Its holder may rename or remove it. Where the file system has no locks, everyone holds it.
    """
    while True:
        descriptor = os.open(path, flags, 0o666)
        try:
            held = _acquire(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, wait)
            if not held or _is_at(descriptor, path):
                yield descriptor if held else None
                return
        finally:
            with suppress(OSError):  # A process forked meanwhile shares the lock, so closing is not enough.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


@contextmanager
def writer_lock(store: Store, *, wait: bool) -> Iterator[bool]:
    """Says whether this process is the only one on this machine that is writing a dataset there."""
    if store.is_local:
        LocalStore(store.url).create()
        with explained("write", store.url), locked(store.url, wait=wait) as descriptor:
            yield descriptor is not None
        return
    path = os.path.join(tempfile.gettempdir(), f"aiinfra-{os.getuid()}-{file_checksum(to_bytes(store.url))}.lock")
    with explained("write", path), locked(path, wait=wait, flags=os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW) as descriptor:
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                os.unlink(path)


def _acquire(descriptor: int, kind: int, wait: bool) -> bool:
    """Asks again and again, since a thread that blocked could not be cancelled."""
    delay = 0.0005
    while True:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                return False
            pause(delay := min(2 * delay, _LONGEST_PAUSE))
            continue
        except OSError:
            pass
        return True


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
