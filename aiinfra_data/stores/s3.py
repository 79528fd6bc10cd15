"""S3 and its likes, with boto3's settings and credentials."""

import copy
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, TypeVar

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import FileConflictError, MissingFileError, StoreError, UsageError, one_line
from aiinfra_data.host.threads import pause
from aiinfra_data.stores.base import Content, FileInfo, join_url
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import RETRY_OPTION
from aiinfra_data.stores.remote import RemoteStore, require_extra, require_size, retried
from aiinfra_data.stores.s3_answers import Got, version_of
from aiinfra_data.stores.s3_client import Client, Login, own_login
from aiinfra_data.stores.s3_content import checked_get
from aiinfra_data.stores.s3_errors import (
    CHECK_ENDPOINT,
    CREDENTIALS,
    DeniedReadError,
    RefusalError,
    is_about_login,
    known_failures,
    sort_failure,
)
from aiinfra_data.stores.s3_settings import parse_settings, server_name
from aiinfra_data.stores.stream import copy_within

Result = TypeVar("Result")
_LARGEST_COPY = 1024 * MB  # A server is silent while it copies, and a larger file might outlast the timeout.


class S3Store(RemoteStore):
    has_content_versions = True

    def __init__(self, url: str, options: StorageOptions | None = None) -> None:
        require_extra("boto3", "s3", "boto3")
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        if not self._bucket or ":" in self._bucket or "@" in self._bucket:
            raise UsageError("An S3 URL is s3://BUCKET/PATH, with no host and no credentials.", CREDENTIALS)
        self._settings = parse_settings({name: each for name, each in (options or {}).items() if name != RETRY_OPTION})
        server = server_name(self._settings)
        self._root = f"s3://{self._bucket}@{server}" if server else f"s3://{self._bucket}"
        super().__init__(self._root, options)
        self._prefix = prefix.strip("/")
        self.url = join_url(f"s3://{self._bucket}", self._prefix)
        self._logins: dict[int, Login] = {}
        self._has_worked = False

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes its own login, and learns from this one whether there are credentials to wait for."""
        has_worked = self._has_worked or any(login.has_worked for login in self._logins.values())
        return {**vars(self), "_logins": {}, "_has_worked": has_worked}

    def below(self, folder: str) -> "S3Store":
        store = copy.copy(self)
        store._prefix, store._logins = self._key(folder.rstrip("/")), self._logins
        store.url = join_url(f"s3://{self._bucket}", store._prefix)
        return store

    def resolved_url(self) -> str:
        return join_url(self._root, self._prefix)

    @retried
    def stat(self, name: str) -> FileInfo | None:
        with suppress(MissingFileError):
            return self._head(name) if self._key(name) else None
        return None

    @retried
    def read(self, name: str) -> bytes:
        def whole(client: Client, key: str) -> bytes:
            with closing(client.boto.get_object(Bucket=self._bucket, Key=key)["Body"]) as body:
                return bytes(body.read())

        return self._request("read", name, whole)

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        got = self._get(name, offset, buffer)
        return got.filled if got else 0

    @retried
    def fetch(self, name: str, offset: int, buffer: memoryview) -> FileInfo:
        if got := checked_get(lambda: self._get(name, offset, buffer), buffer, self._root, join_url(self.url, name)):
            return FileInfo(name, got.size, got.version)
        found = self._head(name)
        # If it has grown since the range was refused, its size must not say that the buffer was filled.
        return found._replace(size=min(found.size, offset)) if len(buffer) else found

    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        # Some servers refuse the condition of an exclusive write, and others pass it by without a word.
        if exclusive and self._is_seen(name):
            raise FileConflictError(f"Cannot write {one_line(join_url(self.url, name))}: it already exists.")
        self._put(name, data, exclusive)

    @retried
    def delete(self, name: str) -> None:
        with suppress(MissingFileError):
            self._request("remove", name, lambda client, key: client.boto.delete_object(Bucket=self._bucket, Key=key))

    def move(self, name: str, target: str) -> None:
        size = self.size(name)
        if size is not None and size <= _LARGEST_COPY:
            self._copy_on_server(name, target, size)
        else:
            copy_within(self, name, target)
        self.delete(name)

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        return [*self._files(folder.rstrip("/"), {} if recursive else {"Delimiter": "/"})]

    def walk(self) -> Iterator[FileInfo]:
        return self._files("", {})

    def _get(self, name: str, offset: int, buffer: memoryview) -> Got | None:
        """Returns None if the range is empty or lies past the object's end."""

        def get(client: Client, key: str) -> Got:
            return client.reader.get(client.keys(), self._bucket, key, offset, buffer)

        with suppress(EOFError):
            return self._request("read", name, get) if len(buffer) else None
        return None

    def _head(self, name: str) -> FileInfo:
        def head(client: Client, key: str) -> FileInfo:
            try:
                found = client.boto.head_object(Bucket=self._bucket, Key=key)
            except client.boto.exceptions.ClientError as error:
                refusal = RefusalError.from_boto(error)
                if refusal.status not in (400, 403) and not refusal.is_foreign_404:
                    raise
                # The answer to a HEAD has no body, so only a GET can tell why it was refused.
                found = client.boto.get_object(Bucket=self._bucket, Key=key)
                found["Body"].close()
            if "ContentLength" not in found:
                raise StoreError(f"Cannot read {one_line(self.url)}: the server gives no sizes.", CHECK_ENDPOINT)
            return FileInfo(name, found["ContentLength"], version_of(found.get("ETag", "")))

        return self._request("read", name, head)

    def _is_seen(self, name: str) -> bool:
        with suppress(DeniedReadError):
            return self.stat(name) is not None
        return False

    @retried
    def _put(self, name: str, data: Content, exclusive: bool) -> None:
        self._request(
            "write", name, lambda client, key: client.uploader.put(self._bucket, key, data, exclusive=exclusive)
        )
        if (stored := self.size(name)) != len(data):
            self.delete(name)
        require_size(join_url(self.url, name), stored, len(data))

    @retried
    def _copy_on_server(self, name: str, target: str, size: int) -> None:
        place = {"Bucket": self._bucket, "CopySource": {"Bucket": self._bucket, "Key": self._key(name)}}
        self._request("write", target, lambda client, key: client.boto.copy_object(**place, Key=key))
        require_size(join_url(self.url, target), self.size(target), size)

    def _files(self, folder: str, options: dict[str, str]) -> Iterator[FileInfo]:
        prefix, lead = (f"{path}/" if path else "" for path in (self._key(folder), folder))
        while True:
            page = self._page(folder, {"Prefix": prefix, **options})
            for key, size, version in page["Objects"]:
                # Some tools mark a folder with an empty object whose key ends in a slash. One with data is no marker.
                if key.startswith(prefix) and (size or not key.endswith("/")):
                    # The name "" would stand for the object at the store's own URL, which is another one.
                    yield FileInfo(lead + key[len(prefix) :] or "/", size, version)
            if not page.get("IsTruncated"):
                return
            options = {**options, "ContinuationToken": page["NextContinuationToken"]}

    @retried
    def _page(self, folder: str, options: dict[str, str]) -> Any:
        page = self._request(
            "list", folder, lambda client, _: client.boto.list_objects_v2(Bucket=self._bucket, **options)
        )
        if "Objects" not in page or (page.get("IsTruncated") and not page.get("NextContinuationToken")):
            raise StoreError(
                f"Cannot list {one_line(join_url(self.url, folder))}: the server does not answer as S3 does.",
                CHECK_ENDPOINT,
            )
        return page

    def _key(self, name: str) -> str:
        """Slashes and dots mean nothing to S3, so a name is never tidied. That would make it another object's."""
        return f"{self._prefix}/{name}" if self._prefix and name else self._prefix or name

    def _login(self) -> Login:
        pid = os.getpid()
        if pid not in self._logins:
            self._logins[pid] = own_login(self._settings, self._root)
            if self._has_worked:
                self._logins[pid].note_has_worked()
        return self._logins[pid]

    def _request(
        self, verb: str, name: str, request: Callable[[Client, str], Result], *, may_renew: bool = True
    ) -> Result:
        """Calls `request` with the client and the object's key, and sorts its failures."""
        login, client, key, sent_at = self._login(), None, self._key(name), time.monotonic()
        try:
            client = login.client()
            client.require_addressable(key)
            result = request(client, key)
        except known_failures() as error:
            pause()  # A request that its own pool has interrupted is no failure to report.
            if may_renew and is_about_login(error) and login.renew(client, sent_at):
                return self._request(verb, name, request, may_renew=False)
            failure = sort_failure(error, verb, join_url(self.url, name), login.standing(client))
            if isinstance(failure, MissingFileError):
                login.note_answer(client)
            raise failure from None
        login.note_answer(client)
        return result
