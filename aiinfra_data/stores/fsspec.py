"""Any other URL that fsspec knows: gs, az, webhdfs, sftp and so on."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.core import url_to_fs

from aiinfra_data.errors import AiinfraError, FileConflictError, MissingFileError, StoreError, without_secrets
from aiinfra_data.stores.base import Content, FileInfo, join_url, pieces_of
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import RemoteStore, require_size, retried
from aiinfra_data.stores.stream import copy_within
from aiinfra_data.stores.temporary import temporary_name

_VERSIONS = ("etag", "ETag", "generation", "mtime", "modificationTime", "last_modified", "created")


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
            return None if info["type"] == "directory" else _file_info(name, info)
        return None

    @retried
    def read(self, name: str) -> bytes:
        with self._request("read", name) as (system, path):
            return bytes(system.cat_file(path))

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        with self._request("read", name) as (system, path):
            data = system.cat_file(path, start=offset, end=offset + len(buffer)) if len(buffer) else b""
            # Some systems hand back a cut response, or an error page, as if it were the range.
            if len(data) != len(buffer) and len(data) != min(len(buffer), max(0, system.size(path) - offset)):
                raise OSError(f"{len(data):,} bytes came for a range of {len(buffer):,}")
        buffer[: len(data)] = data
        return len(data)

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
                    raise OSError("the server did not rename it")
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
            found = system.find(path, detail=True).values() if recursive else system.ls(path, detail=True)
            lead = posixpath.join(path.strip("/"), "")
            return [
                _file_info(posixpath.join(folder, info["name"].lstrip("/")[len(lead) :]), info)
                for info in found
                if info["type"] == "file" and info["name"].lstrip("/").startswith(lead) and info["name"][-1] != "/"
            ]
        return []

    @contextmanager
    def _request(self, verb: str, name: str) -> Iterator[tuple[Any, str]]:
        """Gives the file system, which fsspec keeps for each process, and the path in it."""
        failure = f"Cannot {verb} {join_url(self.url, name)}"
        try:
            system, root = url_to_fs(self._location)
        except Exception as error:
            raise StoreError(f"{failure}: {error}.", "Check the URL, and install fsspec's package for it.") from None
        try:
            system.invalidate_cache()
            yield system, join_url(root, name)
        except (AiinfraError, TransientError):
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise MissingFileError(f"{failure}: it does not exist.") from None
        except (PermissionError, NotImplementedError, ValueError) as error:
            raise StoreError(f"{failure}: {error!r}.", "Check the URL, the credentials and what they allow.") from None
        except Exception as error:  # Each file system has its own kinds.
            raise TransientError(f"{failure}: {error!r}") from None


def _file_info(name: str, info: dict[str, Any]) -> FileInfo:
    return FileInfo(name, info["size"], str(next((info[key] for key in _VERSIONS if key in info), "")))
