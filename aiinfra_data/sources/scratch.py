"""Provides scratch space for values that cannot be read at random where they are."""

import fcntl
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.dataset.sample_table import MISSING, Entries
from aiinfra_data.errors import StoreError, UsageError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.lost import SEAL, FileState, require_as_sealed, scratch_lost
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.unfinished_copies import UnfinishedCopies
from aiinfra_data.stores import Location
from aiinfra_data.stores.local import write_fully

_LASTING = re.compile(r"aiinfra-array-scratch-\d+-[0-9a-f]{8}")
_OUR_FILE = re.compile(rf"[0-9a-f]{{16}}(?:{re.escape(SEAL)})?")
_FOLDER_ITSELF = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Scratch:
    """Owns a folder in which any worker may make files, and that `close` removes.

    The owner holds a lock on the folder, which the kernel frees when it dies. Only a folder that has been locked gets
    a name that other runs look for, so one that they can lock is a leftover.
    """

    def __init__(self, parent: Location | None, *, lasting: bool = False) -> None:
        """A lasting folder may outlive this process, so no other run takes it for a leftover."""
        above, token = Path(parent or tempfile.gettempdir()).absolute(), os.urandom(4).hex()
        self.folder = above / f"aiinfra-{'array-scratch' if lasting else 'scratch'}-{os.getpid()}-{token}"
        self.shared = True
        """It is true if every worker sees the folder."""
        self._owner, self._kept = os.getpid(), False
        self._descriptor: int | None = None
        self._why_no_folder: str | None = None
        self._spools: list[Spool] = []
        self._copies: dict[str, FileState] = {}
        locked_prefix = f"aiinfra-scratch-locked{_kernel_id()}_"
        self._unfinished = UnfinishedCopies(above)
        self._unfinished.remove_old()
        _sweep(above, locked_prefix, self._unfinished)
        try:
            self.folder.mkdir(parents=True)
            self._descriptor = os.open(self.folder, _FOLDER_ITSELF)
        except OSError as error:
            self._why_no_folder = error.strerror  # Many packs need no scratch space, so only its use fails.
            return
        if not lasting:
            with suppress(OSError):  # Where there are no locks, the folder keeps a name that is never swept.
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.folder = self.folder.rename(above / f"{locked_prefix}{token}")

    def __getstate__(self) -> dict[str, Any]:
        """Gives a worker a copy that can make files, but owns and watches nothing."""
        return vars(self) | {"_owner": None, "_descriptor": None, "_spools": [], "_copies": {}}

    def new_spool(self, *, travels: bool = False) -> "Spool":
        """The values of a spool that `travels` are small, and are sent to any machine that does not see the folder."""
        path = str(self.folder / os.urandom(8).hex())
        self._spools.append(Spool(path, self.shared or travels, self._why_no_folder))
        return self._spools[-1]

    def require_shared(self) -> None:
        self.new_spool().require_usable()

    def folder_for_copy(self, key: str) -> Path:
        """Returns the folder for the download of this key, with whatever a stopped run has fetched of it.

        The owner may make a copy that only it reads, such as of a table, also where the folder is not shared.
        """
        self.new_spool(travels=self._owner == os.getpid()).require_usable()
        if not (self.folder / key).exists():
            self._unfinished.move_to(self.folder / key)
        return self.folder / key

    def keep_copies(self) -> None:
        """Saves the large downloads from `close`, for the run that goes on after this one."""
        if self._owner == os.getpid():
            self._unfinished.keep_from(self.folder)

    def has_room(self, needed: int) -> bool:
        """Counts what a stopped run has fetched as room, and leaves a tenth of the free space to others."""
        return not self._why_no_folder and needed <= 0.9 * shutil.disk_usage(self.folder).free + self._unfinished.size()

    def watch(self, path: str, size: int) -> None:
        """Makes `require_intact` check a finished file that no spool wrote."""
        with _lost_if_missing(path):
            self._copies[path] = FileState.of(path)
        if self._copies[path].size != size:
            raise scratch_lost(path)

    def require_intact(self, *, finished: bool = True) -> None:
        """Fails if anything that was written here has been removed or changed since.

        Unless the scan has `finished`, workers may still be writing, so only this process's own files are checked.
        """
        sealed = {spool.path for spool in self._spools if spool.size}
        if finished and self._descriptor is not None:
            with suppress(FileNotFoundError):  # That does no harm if nothing was ever written.
                for name in filter(_OUR_FILE.fullmatch, os.listdir(self.folder)):
                    if not (self.folder / name).is_dir():
                        sealed.add(str(self.folder / name.removesuffix(SEAL)))
        for path in sealed:
            require_as_sealed(path)
        for path, state in self._copies.items():
            with _lost_if_missing(path):
                if FileState.of(path) != state:
                    raise scratch_lost(path)

    def keep(self) -> None:
        self._kept = True

    def bytes_used(self) -> int:
        with _lost_if_missing(str(self.folder)):
            seals = {*self.folder.glob(f"*{SEAL}"), *self.folder.glob("*/pieces*")}
            return sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file() and file not in seals)

    def close(self) -> None:
        if self._owner != os.getpid():
            return  # A forked process must not take the folder from its parent.
        if self._kept:
            with suppress(OSError):
                self.folder.rmdir()  # An empty folder is of no use to the tasks.
        else:
            _remove(self.folder)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def remove_lasting_scratch(folder: str) -> None:
    if _LASTING.fullmatch(os.path.basename(folder)):
        _remove(Path(folder))


class Spool:
    """Appends values to one scratch file."""

    def __init__(self, path: str, shared: bool, why_no_folder: str | None = None) -> None:
        self.path, self._shared, self._why_no_folder = path, shared, why_no_folder
        self.size = 0
        self._state: FileState | None = None

    def require_usable(self) -> None:
        if not self._shared:
            raise UsageError(
                "This source must first be copied to scratch space, which every machine of the job must see.",
                "Point --scratch at a folder on a shared file system.",
            )
        if self._why_no_folder:
            raise self._failure(self._why_no_folder)

    def write(self, chunks: Iterable[Bytes]) -> None:
        self.require_usable()
        with self._explained():
            # A file that has vanished is not made again, since its earlier values would then be other bytes.
            descriptor = os.open(self.path, os.O_WRONLY | (0 if self._state else os.O_CREAT | os.O_EXCL), 0o666)
        try:
            if self._state and FileState.of(descriptor) != self._state:
                raise scratch_lost(self.path)
            for chunk in chunks:
                with self._explained():
                    if FileState.of(descriptor).size != self.size:
                        raise scratch_lost(self.path)
                    write_fully(descriptor, memoryview(chunk), self.size)
                self.size += len(chunk)
        except StoreError:
            os.close(descriptor)
            raise
        except BaseException:
            self._close_and_seal(descriptor)  # The chunks' source failed, and the pack may go on without it.
            raise
        self._close_and_seal(descriptor)

    def add(self, values: Sequence[Bytes | None]) -> Entries:
        sizes = np.array([MISSING if value is None else len(value) for value in values], np.int64)
        lengths = np.maximum(sizes, 0)
        offsets = self.size + np.cumsum(lengths) - lengths
        self.write([b"".join(filter(None, values))])
        return Entries.within(FileRanges(self.path), None, sizes, offset=offsets)

    def _close_and_seal(self, descriptor: int) -> None:
        with self._explained():
            os.close(descriptor)  # On a network file system, the time is final only after this.
            self._state = FileState.of(self.path)
            if self._state.size != self.size:
                raise scratch_lost(self.path)
            seal = os.open(self.path + SEAL, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                write_fully(seal, memoryview(self._state.encode()), 0)
            finally:
                os.close(seal)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise scratch_lost(self.path) from None
        except OSError as error:
            raise self._failure(error.strerror) from None

    def _failure(self, cause: str | None) -> StoreError:
        return StoreError(
            f"Cannot write the scratch file {self.path} after {self.size:,} bytes: {cause}.",
            "Point --scratch at a folder with room for the unpacked source.",
        )


@contextmanager
def _lost_if_missing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        stop_on_machine_trouble(error, path)
        raise scratch_lost(path) from None


def _kernel_id() -> str:
    """Names the running kernel, which all containers share. A lock may mean nothing to another machine."""
    try:
        return file_checksum(Path("/proc/sys/kernel/random/boot_id").read_bytes())
    except OSError:
        return file_checksum(os.fsencode(socket.gethostname()))


def _sweep(above: Path, prefix: str, unfinished: UnfinishedCopies) -> None:
    """Removes the folders that this user's killed runs left."""
    with suppress(OSError):
        for folder in above.glob(prefix + 8 * "[0-9a-f]"):
            with suppress(OSError):
                descriptor = os.open(folder, _FOLDER_ITSELF)
                try:
                    if os.fstat(descriptor).st_uid == os.geteuid():
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        unfinished.keep_from(folder)
                        _remove(folder)
                finally:
                    os.close(descriptor)


def _remove(folder: Path) -> None:
    """Removes what spools and downloads made, and then the folder unless someone else put a file there."""
    with suppress(OSError):
        if folder.is_symlink():
            return
        for name in filter(_OUR_FILE.fullmatch, os.listdir(folder)):
            if (folder / name).is_dir():
                shutil.rmtree(folder / name, ignore_errors=True)
            else:
                (folder / name).unlink(missing_ok=True)
        folder.rmdir()
