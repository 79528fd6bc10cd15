"""A web server, read-only. fsspec's client reports every failure as a missing file, and needs range requests."""

import os
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NoReturn
from urllib.parse import quote, unquote, urlsplit

import urllib3

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import MissingFileError, StoreError, without_secrets
from aiinfra_data.stores import remote
from aiinfra_data.stores.base import Content, FileInfo, join_url
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import RemoteStore, own_client, read_body, retried

_ONLY_REDIRECTS = urllib3.Retry(total=None, connect=0, read=0, other=0, status=0, redirect=10)
# A server that knows no ranges sends the whole file. Its response is kept here, in case the next read goes on from it.
_paused = threading.local()


class HttpStore(RemoteStore):
    def __init__(self, url: str, options: StorageOptions | None = None) -> None:
        self._location = url
        self.url = without_secrets(url).rstrip("/")
        self.has_secret_url = without_secrets(url) != url
        super().__init__("/".join(self.url.split("/")[:3]), options)

    def below(self, folder: str) -> "HttpStore":
        return HttpStore(join_url(self._location, quote(folder)), self._options)

    @retried
    def stat(self, name: str) -> FileInfo | None:
        with suppress(MissingFileError), self._explained(name):
            response = self._get(name, "0-0")  # A signed URL would not allow HEAD.
            response.close()
            size = response.headers.get("Content-Range", response.headers.get("Content-Length", "")).rpartition("/")[2]
            if not name and response.headers.get("Content-Type", "").startswith("text/html"):
                return None  # This is a folder's page.
            if not size.isdecimal():
                raise StoreError(f"The server does not say how large {join_url(self.url, name)} is.", "Download it.")
            return FileInfo(name, int(size), "")
        return None

    @retried
    def has_ranges(self) -> bool:
        with suppress(StoreError), self._explained(""), closing(self._get("", "0-0")) as response:
            return bool(response.status == 206)
        return False

    @retried
    def read(self, name: str) -> bytes:
        with self._explained(name):
            return bytes(self._get(name).read())

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        if not len(buffer):
            return 0
        with self._explained(name):
            place, response = vars(_paused).pop("at", (None, None))
            if place != (os.getpid(), self._location, name, offset):
                response = self._get(name, f"{offset}-{offset + len(buffer) - 1}")
                if response.status == 416:
                    response.drain_conn()
                    return 0
                for skipped in range(0, offset if response.status == 200 else 0, MB):
                    response.read(min(MB, offset - skipped))
            count = 0 if response.closed else read_body(response, buffer)
            if not response.closed:
                _paused.at = (os.getpid(), self._location, name, offset + count), response
            return count

    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        self._refuse()

    def delete(self, name: str) -> None:
        self._refuse()

    def move(self, name: str, target: str) -> None:
        self._refuse()

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise StoreError(
            f"{self.url} is on a web server, where files can be read by name but not listed or written.",
            "Give the URL of one file or of a packed dataset to read, and another place to write.",
        )

    def _get(self, name: str, span: str = "") -> Any:
        url = urlsplit(join_url(self._location, quote(name)))
        login, _, host = url.netloc.rpartition("@")
        headers = urllib3.make_headers(basic_auth=unquote(login) or None) | ({"Range": f"bytes={span}"} if span else {})
        proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme)
        pool = own_client(("http", proxy), lambda: _new_pool(proxy))
        response = pool.request("GET", url._replace(netloc=host).geturl(), headers=headers, preload_content=False)
        if response.status in (200, 206, 416):
            return response
        response.close()
        problem = f"Cannot read {join_url(self.url, name)}: the server answered {response.status} {response.reason}."
        if response.status in (408, 429) or response.status >= 500:
            raise TransientError(problem)
        raise (MissingFileError if response.status in (404, 410) else StoreError)(problem, "Check the URL.")

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error, "reason", None) or error  # The error itself quotes the query, which may be secret.
            raise TransientError(f"Cannot read {join_url(self.url, name)}: {cause}") from None


def _new_pool(proxy: str | None) -> urllib3.PoolManager:
    timeout = urllib3.Timeout(connect=remote.CONNECT_TIMEOUT, read=remote.SILENCE_TIMEOUT)
    options: dict[str, Any] = {"maxsize": remote.CONNECTIONS, "timeout": timeout, "retries": _ONLY_REDIRECTS}
    return urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)
