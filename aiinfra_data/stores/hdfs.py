"""HDFS through hdfs-native, which needs no JVM."""

import math
import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from aiinfra_data.base.arithmetic import round_up
from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import AiinfraError, FileConflictError, MissingFileError, StoreError, UsageError
from aiinfra_data.host.threads import Cancelled, pause
from aiinfra_data.stores.base import Content, FileInfo, join_url, pieces_of
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import RemoteStore, own_client, require_extra, require_size, retried
from aiinfra_data.stores.temporary import temporary_name

_USUAL_BLOCK = 128 * MB
_IDLE_CONNECTION = 3.2
_WRITE_PIECE = 4 * MB
_LASTING_FAILURES = {
    "AccessControl": "Check the permissions, and HADOOP_USER_NAME or the Kerberos ticket.",
    "SASL": "Check the Kerberos ticket with klist.",
    "GSSAPI": "Check the Kerberos ticket with klist, and that libgssapi_krb5 is installed.",
    "QuotaExceeded": "Free some space, then run the same command again.",
    "ParentNotDirectory": "Choose another path.",
    "InvalidPath": "Choose another path.",
    "eplication factor": "Choose another --replication.",
}


class _ForkGuard:
    """Keeps both sides of a fork from reading until hdfs-native's idle DataNode connections have expired.

    It keeps them for 3 s, for the whole process, and a forked child that takes one hangs.
    """

    def __init__(self) -> None:
        self._expiry = self._quiet_until = 0.0
        os.register_at_fork(before=self._note_fork)

    def _note_fork(self) -> None:
        self._quiet_until = self._expiry = min(self._expiry, time.monotonic() + _IDLE_CONNECTION)

    @contextmanager
    def reading(self) -> Iterator[None]:
        pause(max(0, self._quiet_until - time.monotonic()))
        self._expiry = math.inf
        try:
            yield
        finally:
            self._expiry = time.monotonic() + _IDLE_CONNECTION


_fork_guard = _ForkGuard()


class HdfsStore(RemoteStore):
    def __init__(self, url: str, options: StorageOptions | None = None, replication: int | None = None) -> None:
        require_extra("hdfs_native", "hdfs", "hdfs-native")
        if replication is not None and replication < 1:
            raise UsageError(f"--replication is {replication}.", "Use 1 or more, or leave it out.")
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        super().__init__(f"{scheme}://{host}", options)
        self._cluster = f"{scheme}://{host}" if host else None  # With None, hdfs-native takes fs.defaultFS.
        self._root, self._replication = posixpath.normpath("/" + path.lstrip("/")), replication
        self.url = f"{scheme}://{host}{self._root}"

    def below(self, folder: str) -> "HdfsStore":
        return HdfsStore(join_url(self.url, folder), self._options, self._replication)

    def stat(self, name: str) -> FileInfo | None:
        status = self._status(name)
        return None if status is None or status.isdir else FileInfo(name, status.length, str(status.modification_time))

    def block_size(self, name: str) -> int | None:
        status = self._status(name)
        return status and int(status.blocksize)

    @retried
    def read(self, name: str) -> bytes:
        with self._request("read", name) as (client, path), _fork_guard.reading():
            return bytes(client.read(path).readall())

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        with self._request("read", name) as (client, path), _fork_guard.reading():
            file, done = client.read(path), 0
            size = min(len(buffer), len(file) - offset)  # A range past the end would be a panic in Rust.
            for piece in file.read_range_stream(offset, size) if size > 0 else ():
                buffer[done : done + len(piece)] = piece
                done += len(piece)
            if done < size:
                raise OSError("the DataNode stopped in mid-block")
            return done

    @retried
    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        from hdfs_native import WriteOptions

        configured = hadoop_settings().get("dfs.replication", "")
        options = WriteOptions(
            block_size=max(_USUAL_BLOCK, round_up(len(data), MB)),  # A shard is then one block.
            replication=self._replication or (int(configured) if configured.isdecimal() else None),
            create_parent=True,
        )
        with self._request("write", name) as (client, path):
            temporary = temporary_name(path)
            try:
                with client.create(temporary, options) as file:
                    for piece in pieces_of(data):
                        for part in pieces_of(piece, _WRITE_PIECE):
                            pause()
                            file.write(bytes(part))  # It takes any other buffer byte by byte.
                    file.hsync()
                require_size(join_url(self.url, name), client.get_file_info(temporary).length, len(data))
                client.rename(temporary, path, overwrite=not exclusive)
            except BaseException:
                with suppress(Exception):
                    client.delete(temporary)
                raise

    @retried
    def delete(self, name: str) -> None:
        with suppress(MissingFileError), self._request("remove", name) as (client, path):
            client.delete(path)

    @retried
    def move(self, name: str, target: str) -> None:
        if self.stat(name) is None and self.stat(target):
            return  # An earlier try got through, and only its answer was lost.
        with self._request("write", target) as (client, path):
            client.mkdirs(posixpath.dirname(path), create_parent=True)
            client.rename(join_url(self._root, name), path, overwrite=True)

    @retried
    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        return [*self._files(folder, recursive)]

    def walk(self) -> Iterator[FileInfo]:
        try:
            yield from self._files("", recursive=True)
        except TransientError as error:
            raise StoreError(str(error), "Run the same command again.") from None

    def _files(self, folder: str, recursive: bool) -> Iterator[FileInfo]:
        with suppress(MissingFileError), self._request("list", folder) as (client, path):
            for status in client.list_status(path, recursive):
                if not status.isdir and status.path != path:
                    yield FileInfo(
                        posixpath.relpath(status.path, self._root), status.length, str(status.modification_time)
                    )

    @retried
    def _status(self, name: str) -> Any:
        with suppress(MissingFileError), self._request("read", name) as (client, path):
            return client.get_file_info(path)
        return None

    @contextmanager
    def _request(self, verb: str, name: str) -> Iterator[tuple[Any, str]]:
        """Gives the client and the path, and sorts the failures."""
        from hdfs_native import Client

        failure = f"Cannot {verb} {join_url(self.url, name)}"
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("HADOOP_"))
        try:
            client = own_client((self._cluster, settings), lambda: Client(self._cluster))
        except (RuntimeError, ValueError, OSError) as error:
            raise StoreError(
                f"{failure}: {error}.",
                "Write hdfs://HOST:PORT/PATH, or point HADOOP_CONF_DIR at the cluster's settings.",
            ) from None
        try:
            yield client, join_url(self._root, name)
        except (AiinfraError, TransientError, Cancelled, KeyboardInterrupt, GeneratorExit):
            raise
        except FileExistsError:
            raise FileConflictError(f"{failure}: it already exists.") from None
        except BaseException as error:  # A panic in Rust is no Exception.
            cause = str(error).split("\n\tat ")[0].split("\\n")[0].strip()  # This drops the server's stack.
            if verb != "write" and (isinstance(error, FileNotFoundError) or "is not a directory" in cause):
                raise MissingFileError(f"{failure}: it does not exist.") from None
            advice = next((advice for mark, advice in _LASTING_FAILURES.items() if mark in str(error)), None)
            if advice:
                raise StoreError(f"{failure}: {cause}", advice) from None
            raise TransientError(f"{failure}: {cause}") from None


def hadoop_settings() -> dict[str, str]:
    """Reads the client's XML files. hdfs-native takes the cluster's address from them, but not how to write."""
    home = os.environ.get("HADOOP_HOME")
    folder = os.environ.get("HADOOP_CONF_DIR") or (home and f"{home}/etc/hadoop")
    settings = {}
    for name in ("core-site.xml", "hdfs-site.xml") if folder else ():
        with suppress(OSError, ElementTree.ParseError):
            for entry in ElementTree.parse(Path(str(folder), name)).iter("property"):
                settings[entry.findtext("name", "").strip()] = entry.findtext("value", "").strip()
    return settings
