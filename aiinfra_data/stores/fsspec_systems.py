"""Opens fsspec's file systems, and evens out how they list and describe files."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem
from fsspec.core import url_to_fs
from fsspec.utils import tokenize

from aiinfra_data.errors import one_line
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.remote import own_client

log = logging.getLogger("aiinfra_data")

_GRPC_OPTION = "use_grpc"
_VERSIONS = (
    *("generation", "etag", "ETag", "blob_id", "sha"),
    *("mtime", "modificationTime", "last_modified", "LastModified", "modify", "modified", "created"),
)
_NUMBER_OPTION = re.compile(r"(?:^|_)(?:port|timeout|retries|concurrency|workers|time)$|size$")


def typed_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Gives text from the command line its type. A password of digits stays text, so numbers go by their names."""
    typed = dict(options)
    for name, value in options.items():
        if not isinstance(value, str) or "password" in name:
            continue
        if value.lower() in ("true", "false"):
            typed[name] = value.lower() == "true"
        elif value.startswith("{") or _NUMBER_OPTION.search(name):
            with suppress(ValueError):
                typed[name] = json.loads(value)
    return typed


def open_system(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """Returns a file system that this thread may use, and the URL's path in it."""
    first: tuple[Any, str] = own_client(("fsspec", tokenize(url, options)), lambda: _new_system(url, dict(options)))
    # An asynchronous system serves all threads. Of any other, fsspec keeps one for each thread.
    return first if first[0].async_impl else _new_system(url, dict(options))


def _new_system(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """Keeps gcsfs from using gRPC unless asked to, because gRPC crashes or hangs in a forked worker."""
    if url.startswith(("gs://", "gcs://")) and not options.pop(_GRPC_OPTION, False):
        # The variable below would come too late in a program that has imported gcsfs.
        plain = import_module("gcsfs.core").GCSFileSystem
        return plain(**options), plain._strip_protocol(url)
    if re.search(r"::g(?:c)?s://", url):
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    system, path = url_to_fs(url, **options)
    return system, path


def file_info(name: str, info: Mapping[str, Any]) -> FileInfo:
    """A system may give a time as a number in a listing and as a date elsewhere, or an ETag with and without quotes."""
    version = next((info[key] for key in _VERSIONS if info.get(key) is not None), "")
    if isinstance(version, datetime):
        version = version.timestamp()
    return FileInfo(name, int(info["size"]), str(version).strip('"'))


def is_stored_compressed(info: Mapping[str, Any]) -> bool:
    """The clients of GCS and Azure unpack such an object, while its size and ranges count the packed bytes."""
    return "gzip" in (info.get("contentEncoding"), getattr(info.get("content_settings"), "content_encoding", None))


def files_in(system: Any, path: str, recursive: bool) -> Iterator[Mapping[str, Any]]:
    """fsspec's general `find` leaves out any folder that it fails to list, so only a system's own is used."""
    if recursive and _has_own_find(type(system)):
        yield from (info for info in system.find(path, detail=True).values() if info["type"] == "file")
        return
    for listed in system.ls(path, detail=True):
        info = _link_target(system, listed) if listed["type"] == "link" else listed
        if info["type"] == "file":
            yield info
        elif recursive and info["type"] == "directory" and len(info["name"].strip("/")) > len(path.strip("/")):
            with suppress(FileNotFoundError):  # It was removed since its parent was listed.
                yield from files_in(system, info["name"], recursive)


def _has_own_find(kind: Any) -> bool:
    if kind.async_impl:
        return kind._find is not AsyncFileSystem._find
    return kind.find is not AbstractFileSystem.find


def _link_target(system: Any, link: Mapping[str, Any]) -> Mapping[str, Any]:
    with suppress(FileNotFoundError):
        if (target := system.info(link["name"]))["type"] != "link":
            return {**target, "name": link["name"]}
    log.warning("The link %s cannot be followed, and is left out.", one_line(link["name"]))
    return link


def fetch_from_gcs(system: Any, path: str, name: str, offset: int, size: int) -> tuple[bytes, FileInfo | None]:
    """Reads a range, and takes the version from the same answer. To ask gcsfs for it would cost two more requests."""
    asked = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "identity"}
    headers, data = system.call("GET", system.url(path), headers=asked)
    generation, total = headers.get("x-goog-generation"), headers.get("Content-Range", "").rpartition("/")[2]
    is_described = generation and total.isdecimal() and headers.get("x-goog-stored-content-encoding") != "gzip"
    return data, FileInfo(name, int(total), generation) if is_described else None
