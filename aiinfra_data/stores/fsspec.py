"""Any other URL that fsspec knows: gs, az, webhdfs, sftp and so on."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aiinfra_data.errors import AiinfraError, FileConflictError, MissingFileError, StoreError, without_secrets
from aiinfra_data.stores.base import Content, FileInfo, join_url, pieces_of
from aiinfra_data.stores.fsspec_errors import describe, secrets_in, sorted_failure, status_of
from aiinfra_data.stores.fsspec_systems import (
    fetch_from_gcs,
    file_info,
    files_in,
    is_stored_compressed,
    open_system,
    typed_options,
)
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import RemoteStore, require_size, retried
from aiinfra_data.stores.stream import copy_within
from aiinfra_data.stores.temporary import temporary_name


class FsspecStore(RemoteStore):
    def __init__(self, url: str, options: StorageOptions | None = None) -> None:
        self._location = url
        self.url = without_secrets(url).rstrip("/")
        self.has_secret_url = without_secrets(url) != url
        super().__init__("/".join(self.url.split("/")[:3]), options)
        self.is_seen_by_other_processes = not url.startswith("memory://")

    def below(self, folder: str) -> "FsspecStore":
        return FsspecStore(join_url(self._location, folder), self._options)

    @retried
    def stat(self, name: str) -> FileInfo | None:
        with suppress(MissingFileError), self._request("read", name) as (system, path):
            info = system.info(path)
            return None if info["type"] == "directory" else file_info(name, info)
        return None

    @retried
    def read(self, name: str) -> bytes:
        with self._request("read", name) as (system, path):
            return bytes(system.cat_file(path))

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        with self._request("read", name) as (system, path):
            data = _read_range(system, path, offset, len(buffer))
            if len(data) != len(buffer):
                self._require_range(self._describe(name, system.info(path)), offset, len(buffer), len(data))
        buffer[: len(data)] = data
        return len(data)

    @retried
    def fetch(self, name: str, offset: int, buffer: memoryview) -> FileInfo:
        with self._request("read", name) as (system, path):
            data, found = b"", None
            if len(buffer) and self._location.startswith(("gs://", "gcs://")):
                with _ending_at_the_end():
                    data, found = fetch_from_gcs(system, path, name, offset, len(buffer))
            else:
                data = _read_range(system, path, offset, len(buffer))
            # The version is asked for last, so that it shows a change during the read.
            found = found or self._describe(name, system.info(path))
            self._require_range(found, offset, len(buffer), len(data))
        buffer[: len(data)] = data
        return found

    def _describe(self, name: str, info: dict[str, Any]) -> FileInfo:
        if info["type"] == "directory":
            raise FileNotFoundError
        if is_stored_compressed(info):
            raise StoreError(
                f"{join_url(self.url, name)} is stored with Content-Encoding: gzip, so it cannot be read in ranges.",
                "Download it, read it by its https:// URL, or store it without that encoding.",
            )
        return file_info(name, info)

    def _require_range(self, file: FileInfo, offset: int, wanted: int, count: int) -> None:
        """Some systems hand back a cut response, or an error page, as if it were the range."""
        if count != min(wanted, max(0, file.size - offset)):
            url = join_url(self.url, file.name)
            raise TransientError(f"Cannot read {url}: {count:,} bytes came for a range of {wanted:,}")

    @retried
    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        """fsspec has no atomic way to create a file only if it is absent, so `exclusive` looks first."""
        with self._request("write", name) as (system, path):
            temporary = temporary_name(path)
            system.makedirs(posixpath.dirname(path), exist_ok=True)
            try:
                with system.open(temporary, "wb") as file:
                    for piece in pieces_of(data):
                        file.write(piece)
                require_size(join_url(self.url, name), system.size(temporary), len(data))
                if system.exists(path):
                    if exclusive:
                        raise FileConflictError(f"{join_url(self.url, name)} already exists.")
                    system.rm(path)
                system.mv(temporary, path)
                if system.exists(temporary):
                    raise TransientError(f"Cannot write {join_url(self.url, name)}: the server did not rename it")
            except BaseException:
                with suppress(Exception):
                    system.rm(temporary)
                raise

    @retried
    def delete(self, name: str) -> None:
        with suppress(MissingFileError), self._request("remove", name) as (system, path):
            system.rm(path)

    def move(self, name: str, target: str) -> None:
        copy_within(self, name, target)  # Unlike a rename, a copy can be tried again if its answer is lost.
        self.delete(name)

    @retried
    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        with suppress(MissingFileError), self._request("list", folder) as (system, path):
            lead = posixpath.join(path.strip("/"), "")
            return [
                file_info(posixpath.join(folder, info["name"].lstrip("/")[len(lead) :]) or "/", info)
                for info in files_in(system, path, recursive)
                if info["name"].lstrip("/").startswith(lead) and (info["size"] or info["name"][-1] != "/")
            ]
        return []

    @contextmanager
    def _request(self, verb: str, name: str) -> Iterator[tuple[Any, str]]:
        """Gives the file system and the path in it."""
        failure, options = f"Cannot {verb} {join_url(self.url, name)}", typed_options(self._client_options())
        system = None
        try:
            system, root = open_system(self._location, options)
            system.invalidate_cache()
            yield system, join_url(root, name)
        except (AiinfraError, TransientError):
            raise
        except Exception as error:  # Each file system has its own kinds.
            secrets = secrets_in(self._location, options)
            sorted_error = sorted_failure(error, failure, secrets)
            is_passing = isinstance(sorted_error, TransientError)
            if system is None and not is_passing:
                raise StoreError(
                    f"{failure}: {describe(error, secrets)}.",
                    "Check the URL, the storage options and the login, and install fsspec's package for it.",
                ) from None
            if system is not None and is_passing and not system.async_impl:
                system.clear_instance_cache()  # A system such as SFTP never connects again by itself.
            raise sorted_error from None


def _read_range(system: Any, path: str, offset: int, size: int) -> bytes:
    with _ending_at_the_end():
        return system.cat_file(path, start=offset, end=offset + size) if size else b""
    return b""


@contextmanager
def _ending_at_the_end() -> Iterator[None]:
    """GCS and Azure refuse a range that starts past the end, where other systems give no bytes."""
    try:
        yield
    except Exception as error:
        if status_of(error) != 416:
            raise
