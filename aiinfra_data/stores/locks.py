"""Locks among processes. The kernel frees them when a process dies."""

import errno
import fcntl
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.base.strings import to_bytes
from aiinfra_data.errors import StoreError, one_line
from aiinfra_data.host.threads import pause
from aiinfra_data.stores.base import Store
from aiinfra_data.stores.local import LocalStore, explained

log = logging.getLogger("aiinfra_data")
_LONGEST_PAUSE = 0.05
_LOCK_FILE_FLAGS = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
_MOST_OPENINGS = 5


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
    name = f"aiinfra-{os.getuid()}-{file_checksum(to_bytes(store.resolved_url()))}.lock"
    path = os.path.join(tempfile.gettempdir(), name)
    with explained("write", path), locked(path, wait=wait, flags=_LOCK_FILE_FLAGS) as descriptor:
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                os.unlink(path)


@contextmanager
def turn_among_machines(store: Store, name: str) -> Iterator[None]:
    """Waits until no other machine holds the file `name` in a shared folder. NFS shares no lock on a folder itself.

    The file is there only while it is held. Where it cannot be made, as in a read-only copy, nobody waits.
    """
    if not store.is_local:
        yield
        return
    folder = LocalStore(store.url)
    with ExitStack() as stack:
        stack.callback(folder.remove_empty_folders, name)  # NFS lists a removed file until it is closed.
        for _ in range(_MOST_OPENINGS):
            try:
                stack.enter_context(_held_file(folder, name))
                break
            except (OSError, StoreError):  # The last holder may just have removed its folder.
                continue
        yield


@contextmanager
def _held_file(folder: LocalStore, name: str) -> Iterator[None]:
    folder.below(os.path.dirname(name)).create()
    for wait in (False, True):
        with locked(folder.path(name), wait=wait, flags=_LOCK_FILE_FLAGS) as descriptor:
            if descriptor is not None:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        os.unlink(folder.path(name))
                return
        log.warning(f"Another machine is writing to {one_line(folder.url)}. Waiting until it has ended.")


class ReadLock:
    """Holds a shared lock on a file until it is closed or collected. A file that cannot be opened is not locked."""

    def __init__(self, path: str | None) -> None:
        self._owner, self._descriptor = os.getpid(), None
        if path is not None:
            with suppress(OSError):
                self._descriptor = os.open(path, os.O_RDONLY)
                _acquire(self._descriptor, fcntl.LOCK_SH, wait=True)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            # A forked process shares the lock. It must neither keep it for its parent, nor free it.
            if os.getpid() == self._owner:
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def __del__(self) -> None:
        with suppress(AttributeError, TypeError):  # The modules may be gone when the interpreter exits.
            self.close()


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
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):  # NFS gives the second if another machine removed it.
            raise
        return False
