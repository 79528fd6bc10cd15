"""A folder on a mounted file system. Each fast path falls back to a plain one where it is not supported."""

import ctypes
import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.sizes import KB, format_size
from aiinfra_data.errors import FileConflictError, MissingFileError, StoreError
from aiinfra_data.host.trouble import advice_for
from aiinfra_data.stores.base import Content, FileInfo, Store, pieces_of
from aiinfra_data.stores.stream import copy_within
from aiinfra_data.stores.temporary import temporary_name

_O_DIRECT = getattr(os, "O_DIRECT", 0)
_LEAST_DIRECT = 256 * KB  # Below this, the page cache costs too little to be worth avoiding.
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ABSENT = (FileNotFoundError, NotADirectoryError)
_GONE = (errno.ENOENT, errno.ESTALE)  # NFS gives the second for an open file that another machine has removed.
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP)
_MOST_WRITES = 10
# Where a file system cannot set space aside, os.posix_fallocate would write the whole file once more.
_fallocate = getattr(ctypes.CDLL(None), "fallocate64", None)


class LocalStore(Store):
    is_local = True

    def __init__(self, path: str) -> None:
        self.url = os.path.abspath(path)

    def path(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def below(self, folder: str) -> "LocalStore":
        return LocalStore(self.path(folder))

    def stat(self, name: str) -> FileInfo | None:
        with explained("read", self.path(name)), suppress(*_ABSENT):
            status = os.stat(self.path(name))
            return None if stat.S_ISDIR(status.st_mode) else FileInfo(name, status.st_size, str(status.st_mtime_ns))
        return None

    def read(self, name: str) -> bytes:
        with explained("read", self.path(name)), open(self.path(name), "rb", buffering=0) as file:
            return file.readall()

    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        return self.read_ranges(name, [(offset, buffer)], again=again)

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, memoryview]], *, again: bool = False) -> int:
        """Makes one system call for each range, since a thread must wait for Python's lock after each."""
        try:
            descriptor = os.open(self.path(name), os.O_RDONLY)
            try:
                counts = [0] * len(ranges)
                if not again and _is_worth_reading_directly(descriptor, ranges):
                    with _past_the_page_cache(descriptor):
                        for number, (offset, buffer) in enumerate(ranges):
                            counts[number] = os.preadv(descriptor, [buffer[: len(buffer) // PAGE * PAGE]], offset)
                total = 0
                for done, (offset, buffer) in zip(counts, ranges, strict=True):
                    total += done + read_fully(descriptor, buffer[done:], offset + done)
                return total
            finally:
                os.close(descriptor)
        except OSError as error:
            raise _explain(error, "read", self.path(name)) from None

    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        """Starts again if the temporary file goes. A machine that shares no lock with this one may sweep it away."""
        with explained("write", self.path(name), len(data)):
            for tries in range(1, _MOST_WRITES + 1):
                try:
                    publish(self.path(name), data, exclusive=exclusive)
                    return
                except OSError as error:
                    if error.errno not in _GONE or tries == _MOST_WRITES:
                        raise

    def delete(self, name: str) -> None:
        with explained("remove", self.path(name)), suppress(*_ABSENT):
            os.unlink(self.path(name))
        self.remove_empty_folders(name)

    def remove_empty_folders(self, name: str) -> None:
        """Removes those above a file that has gone. As on an object store, a folder lasts while it holds something."""
        with suppress(OSError):
            while name := os.path.dirname(name):
                os.rmdir(self.path(name))

    def move(self, name: str, target: str) -> None:
        folder = os.path.dirname(self.path(target))
        with explained("write", self.path(target)):
            _make_folders(folder)
            try:
                os.replace(self.path(name), self.path(target))
                _sync_folder(folder)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                copy_within(self, name, target)  # A split's folder may be another disk.
        self.delete(name)

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        files = []
        with explained("list", self.path(folder)), suppress(*_ABSENT), os.scandir(self.path(folder)) as entries:
            for entry in entries:
                name = os.path.join(folder, entry.name)
                with suppress(FileNotFoundError):  # It was renamed or removed since it was listed.
                    if entry.is_file():
                        files.append(FileInfo(name, entry.stat().st_size, str(entry.stat().st_mtime_ns)))
                    elif recursive and entry.is_dir(follow_symlinks=False):
                        files += self.list(name, recursive=True)
        return files

    def walk(self) -> Iterator[FileInfo]:
        for folder, _, names in os.walk(self.url):
            for name in names:
                with suppress(OSError):
                    status = os.stat(path := os.path.join(folder, name))
                    yield FileInfo(path[len(self.url) :].lstrip("/"), status.st_size, str(status.st_mtime_ns))

    def resolved_url(self) -> str:
        return os.path.realpath(self.url)

    def require_space(self, needed: int, advice: str = "") -> None:
        folder = self.url
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        usage = shutil.disk_usage(folder)
        if usage.total and usage.free < needed:  # Some FUSE mounts report no size at all.
            raise StoreError(
                f"Not enough space in {self.url}: {format_size(needed)} needed, {format_size(usage.free)} free.",
                advice or "Free some space or choose another place, then run the same command again.",
            )

    def create(self) -> None:
        with explained("create", self.url):
            _make_folders(self.url)


def read_fully(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Reads until the buffer is full or the file ends. One call may give less, over 2 GB or on a network."""
    done = 0
    while done < len(buffer) and (count := os.preadv(descriptor, [buffer[done:]], offset + done)):
        done += count
    return done


def write_fully(descriptor: int, data: memoryview, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def publish(path: str, data: Content, *, exclusive: bool = False, durable: bool = True) -> None:
    """Writes under a temporary name, syncs, renames and syncs the folder. Every local file is written this way."""
    folder = os.path.dirname(path)
    _make_folders(folder)
    temporary = temporary_name(path)
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            _write_pieces(descriptor, data, direct=durable and len(data) >= _LEAST_DIRECT)
            if durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        (_rename_if_absent if exclusive else os.replace)(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
    if durable:
        _sync_folder(folder)


def _write_pieces(descriptor: int, data: Content, direct: bool) -> None:
    if direct and _fallocate:  # It is only a hint. If the disk is full, the write says so.
        _fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(len(data)))
    offset = 0
    for piece in pieces_of(data):
        done = 0
        if direct:
            with _past_the_page_cache(descriptor):
                done = os.pwrite(descriptor, piece[: len(piece) // PAGE * PAGE], offset)
        write_fully(descriptor, piece[done:], offset + done)
        offset += len(piece)


@contextmanager
def _past_the_page_cache(descriptor: int) -> Iterator[None]:
    """Turns direct I/O on where there is any. Abandons the body if the file system wants another alignment."""
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, _O_DIRECT)
    try:
        yield
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)


def _is_worth_reading_directly(descriptor: int, ranges: Sequence[tuple[int, memoryview]]) -> bool:
    if sum(len(buffer) for _, buffer in ranges) < _LEAST_DIRECT:
        return False
    offset, buffer = ranges[len(ranges) // 2]
    return not _is_cached(descriptor, offset + len(buffer) // 2)


def _is_cached(descriptor: int, offset: int) -> bool:
    try:
        os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
    except BlockingIOError:
        return False
    except (AttributeError, OSError):
        pass  # The file system cannot say, so its own caching is left to work.
    return True


def _rename_if_absent(temporary: str, path: str) -> None:
    try:
        os.link(temporary, path)
    except OSError as error:
        if os.path.lexists(path):
            raise FileConflictError(f"{path} already exists.") from None
        if error.errno in _FULL:
            raise
        os.replace(temporary, path)  # exFAT and some FUSE mounts have no hard links.


def _make_folders(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folders(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder)
        _sync_folder(os.path.dirname(folder))


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # Not every file system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def explained(verb: str, path: str, needed: int = 0) -> Iterator[None]:
    """Turns an OSError in the body into a StoreError that names the path and the next step."""
    try:
        yield
    except OSError as error:
        raise _explain(error, verb, path, needed) from None


def _explain(error: OSError, verb: str, path: str, needed: int = 0) -> StoreError:
    if verb == "read" and isinstance(error, _ABSENT):
        return MissingFileError(f"{path} does not exist.")
    if error.errno in _FULL:
        return StoreError(
            f"No space to {verb} {path} ({needed:,} bytes needed): {error.strerror}.",
            "Free some space, then run the same command again: finished files are kept.",
        )
    if error.errno in _UNSUPPORTED and error.filename2:
        return StoreError(
            f"Cannot {verb} {path}: this file system cannot rename a file, so none could appear whole.",
            "If it is a mounted bucket, give the bucket's URL instead, such as s3://BUCKET/PATH.",
        )
    return StoreError(f"Cannot {verb} {path}: {error.strerror}.", advice_for(error))
