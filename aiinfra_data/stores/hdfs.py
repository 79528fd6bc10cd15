"""HDFS through hdfs-native, which needs no JVM."""

import os
import posixpath
from collections.abc import Iterator, MutableSequence, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from aiinfra_data.base.arithmetic import round_up
from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import AiinfraError, MissingFileError, StoreError, UsageError, one_line
from aiinfra_data.host.threads import Cancelled, cleaning_up
from aiinfra_data.stores.base import Content, FileInfo, join_url, pieces_of
from aiinfra_data.stores.hdfs_client import Connection, NoAnswerError, fork_guard, within
from aiinfra_data.stores.hdfs_errors import sorted_failure
from aiinfra_data.stores.hdfs_settings import HdfsOptions
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import (
    CONNECT_TIMEOUT,
    SILENCE_TIMEOUT,
    RemoteStore,
    own_client,
    require_extra,
    require_size,
    retried,
)
from aiinfra_data.stores.temporary import temporary_name

_USUAL_BLOCK = 128 * MB
_WRITE_PIECE = 4 * MB
_LISTING_PAGE = 1000
_WRITE_SECONDS = 120.0  # hdfs-native waits 60 s for a silent DataNode, and then goes on with the others.
_CLEANUP_SECONDS = 5.0


class HdfsStore(RemoteStore):
    def __init__(self, url: str, options: StorageOptions | None = None, replication: int | None = None) -> None:
        require_extra("hdfs_native", "hdfs", "hdfs-native")
        if replication is not None and replication < 1:
            raise UsageError(f"--replication is {replication}.", "Use 1 or more, or leave it out.")
        self._hdfs_options = HdfsOptions.parse(options or {})
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        host = host or self._hdfs_options.address
        super().__init__(f"{scheme}://{host}", options)
        self._cluster = f"{scheme}://{host}" if host else None  # With None, hdfs-native takes fs.defaultFS.
        self._root, self._replication = posixpath.normpath("/" + path.lstrip("/")), replication
        self.url = f"{scheme}://{host}{self._root}"

    def below(self, folder: str) -> "HdfsStore":
        return HdfsStore(join_url(self.url, folder), self._options, self._replication)

    def stat(self, name: str) -> FileInfo | None:
        status = self._status(name)
        return None if status is None or status.isdir else _file_info(name, status)

    def block_size(self, name: str) -> int | None:
        status = self._status(name)
        return status and int(status.blocksize)

    @retried
    def read(self, name: str) -> bytes:
        with self._request("read", name) as (client, path), fork_guard.reading():
            return bytes(within(self._seconds, client.read, path).readall())

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        with self._request("read", name) as (client, path), fork_guard.reading():
            file, done = within(self._seconds, client.read, path), 0
            size = min(len(buffer), len(file) - offset)  # A range past the end would be a panic in Rust.
            for piece in file.read_range_stream(offset, size) if size > 0 else ():
                buffer[done : done + len(piece)] = piece
                done += len(piece)
            if done < size:
                raise OSError("the DataNode stopped in mid-block")
            return done

    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        self._write(name, data, exclusive, temporaries=[])

    @retried
    def delete(self, name: str) -> None:
        with suppress(MissingFileError), self._request("remove", name) as (client, path):
            within(self._seconds, client.delete, path)

    @retried
    def move(self, name: str, target: str) -> None:
        source = join_url(self._root, name)
        with self._request("write", target) as (client, path):
            if not self._exists(client, source):
                if self._exists(client, path):
                    return  # An earlier try got through, and only its answer was lost.
                raise MissingFileError(f"{join_url(self.url, name)} does not exist.")
            within(self._seconds, lambda: client.mkdirs(posixpath.dirname(path), create_parent=True))
            within(self._seconds, lambda: client.rename(source, path, overwrite=True))

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        return [*self._files(folder, recursive)]

    def walk(self) -> Iterator[FileInfo]:
        return self._files("", recursive=True)

    def _files(self, folder: str, recursive: bool) -> Iterator[FileInfo]:
        """Lists one folder at a time, so that an outage costs only that folder's listing."""
        for status in self._entries(folder):
            name = posixpath.relpath(status.path, self._root)
            if not status.isdir:
                yield _file_info(name, status)
            elif recursive:
                yield from self._files(name, recursive)

    @retried
    def _entries(self, folder: str) -> Sequence[Any]:
        with suppress(MissingFileError), self._request("list", folder) as (client, path):
            listing, entries = client.list_status(path), []
            while True:
                page = within(self._seconds, lambda: [*islice(listing, _LISTING_PAGE)])
                entries += [status for status in page if status.path != path]
                if len(page) < _LISTING_PAGE:
                    return entries
        return []

    @retried
    def _status(self, name: str) -> Any:
        with suppress(MissingFileError), self._request("read", name) as (client, path):
            return within(self._seconds, client.get_file_info, path)
        return None

    def _exists(self, client: Any, path: str) -> bool:
        with suppress(FileNotFoundError):
            within(self._seconds, client.get_file_info, path)
            return True
        return False

    @retried
    def _write(self, name: str, data: Content, exclusive: bool, temporaries: MutableSequence[str]) -> None:
        """`temporaries` gathers the files of all tries, since one that an outage ends cannot remove its own."""
        from hdfs_native import WriteOptions

        configured = self._hdfs_options.over_files().get("dfs.replication", "")
        options = WriteOptions(
            block_size=max(_USUAL_BLOCK, round_up(len(data), MB)),  # A shard is then one block.
            replication=self._replication or (int(configured) if configured.isdecimal() else None),
            create_parent=True,
        )
        with self._request("write", name) as (client, path):
            while temporaries:
                within(self._seconds, client.delete, temporaries[-1])
                temporaries.pop()
            temporaries.append(temporary := temporary_name(path))
            try:
                file = within(self._seconds, client.create, temporary, options)
                _fill(file, data, max(self._seconds, _WRITE_SECONDS))
                stored = within(self._seconds, client.get_file_info, temporary).length
                require_size(join_url(self.url, name), stored, len(data))
                within(self._seconds, lambda: client.rename(temporary, path, overwrite=not exclusive))
            except BaseException:
                with cleaning_up(), suppress(OSError, RuntimeError, NoAnswerError):
                    within(min(self._seconds, _CLEANUP_SECONDS), client.delete, temporary)
                raise

    @property
    def _seconds(self) -> float:
        """How long a NameNode may take to answer."""
        return self._hdfs_options.rpc_seconds or (SILENCE_TIMEOUT if self.patience.has_answered else CONNECT_TIMEOUT)

    @contextmanager
    def _request(self, verb: str, name: str) -> Iterator[tuple[Any, str]]:
        """Gives the client and the path, and sorts the failures."""
        failure = f"Cannot {verb} {join_url(self.url, name)}"
        variables = frozenset(item for item in os.environ.items() if item[0].startswith("HADOOP_"))
        connection = own_client(
            (self._cluster, self._hdfs_options, variables), lambda: Connection(self._cluster, self._hdfs_options)
        )
        try:
            client = connection.client(self._seconds)
        except NoAnswerError as error:
            raise TransientError(f"{failure}: {error}") from None
        except (RuntimeError, ValueError, OSError) as error:
            raise StoreError(
                f"{failure}: {one_line(str(error))}.",
                "Check the storage options."
                if "Kerberos" in str(error)
                else "Write hdfs://HOST:PORT/PATH, or point HADOOP_CONF_DIR at the cluster's settings.",
            ) from None
        try:
            yield client, join_url(self._root, name)
        except (AiinfraError, TransientError, Cancelled, KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # A panic in Rust is no Exception.
            if isinstance(error, NoAnswerError):
                connection.give_up_on(client)
            raise sorted_failure(failure, error, is_write=verb == "write") from None


def _fill(file: Any, data: Content, seconds: float) -> None:
    """Writes a file, makes it durable and closes it."""
    try:
        for piece in pieces_of(data):
            for part in pieces_of(piece, _WRITE_PIECE):
                within(seconds, file.write, bytes(part))  # It takes any other buffer byte by byte.
        try:
            within(seconds, file.hsync)
        except RuntimeError as error:
            if "erasure-coded" not in str(error):  # HDFS cannot sync such a file.
                raise
    except BaseException:
        with cleaning_up(), suppress(OSError, RuntimeError, NoAnswerError):
            within(_CLEANUP_SECONDS, file.close)
        raise
    within(seconds, file.close)


def _file_info(name: str, status: Any) -> FileInfo:
    return FileInfo(name, status.length, str(status.modification_time))
