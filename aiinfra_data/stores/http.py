"""A web server, read-only. fsspec's client reports every failure as a missing file, and needs range requests."""

import copy
import os
import threading
import zlib
from abc import abstractmethod
from contextlib import closing, suppress
from typing import Any, NoReturn
from urllib.parse import quote, urlsplit

import xxhash

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import MissingFileError, StoreError, without_secrets
from aiinfra_data.stores.base import Content, FileInfo, join_url
from aiinfra_data.stores.http_body import Body
from aiinfra_data.stores.http_client import Answer, HttpClient, discard, explained, require_success
from aiinfra_data.stores.http_headers import attachment_name, compression_of, version_of
from aiinfra_data.stores.http_pages import (
    is_called_page,
    names_data,
    names_page,
    page_failure,
    starts_like_page,
    was_led_away,
)
from aiinfra_data.stores.http_settings import as_mapping, request_headers, require_known
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.remote import RemoteStore, retried

_OPTIONS = ("headers", "token", "verify", "client_kwargs")
# A file with neither a size nor a version is read to its end for every look at it.
_MOST_UNDESCRIBED = 256 * MB
# A server that knows no ranges sends the whole file. Its answer is kept here, in case the next read goes on from it.
_paused = threading.local()
_counted_sizes: dict[tuple[str, str, str], int] = {}
# What a file's first bytes have shown is kept by its location, name and version, so that they are fetched once.
_miscalled_pages: set[tuple[str, str, str]] = set()
_is_gzipped_twice: dict[tuple[str, str, str], bool] = {}
_START = 4096
# Data has come from these files and folders. One server may hold right and wrong URLs, so its name is not enough.
_have_served: set[str] = set()


class HttpFiles(RemoteStore):
    """Reads files by HTTP. A subclass says how one is requested."""

    request_cost = 8 * MB  # Web servers limit the number of requests long before that of bytes.
    _location: str
    _asks_for_whole_files = False

    def __getstate__(self) -> tuple[dict[str, Any], set[str]]:
        """A worker that starts during maintenance learns from its parent that data has come from here."""
        return vars(self), _have_served & {self._location, *self._folders()}

    def __setstate__(self, state: tuple[dict[str, Any], set[str]]) -> None:
        attributes, have_served = state
        vars(self).update(attributes)
        _have_served.update(have_served)

    @abstractmethod
    def _request_file(self, name: str, span: str) -> Answer:
        """Returns a successful answer for a range such as "0-9", or for the whole file if the span is ""."""

    def _version(self, answer: Answer) -> str:
        return version_of(answer.response.headers)

    def _is_folder(self, name: str, body: Body) -> bool:
        return False

    def in_one_request(self) -> "HttpFiles":
        store = copy.copy(self)
        store._asks_for_whole_files = True
        return store

    @retried
    def stat(self, name: str) -> FileInfo | None:
        with suppress(MissingFileError), explained(self._shown(name)), closing(self._probe(name)) as body:
            return None if self._is_folder(name, body) else self._describe(name, body)
        return None

    @retried
    def read(self, name: str) -> bytes:
        with explained(self._shown(name)), closing(self._open(name, "")) as body:
            return b"".join(iter(body.read, b""))

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        if not len(buffer):
            return 0
        with explained(self._shown(name)):
            return self._fill(name, offset, buffer)[0]

    def fetch(self, name: str, offset: int, buffer: memoryview) -> FileInfo:
        found = self._fetch(name, offset, buffer) if len(buffer) else self.stat(name)
        if found is None:
            raise MissingFileError(f"{self._shown(name)} does not exist.")
        return found

    @retried
    def _fetch(self, name: str, offset: int, buffer: memoryview) -> FileInfo:
        with explained(self._shown(name)):
            count, body = self._fill(name, offset, buffer)
            if body.size is not None and body.status != 416:
                return FileInfo(name, body.size, body.version)
            with closing(self._probe(name)) as probe:
                found = self._describe(name, probe)
        if body.version and body.status != 416:
            found = found._replace(version=body.version)
        return found if count == len(buffer) else found._replace(size=min(found.size, offset + count))

    def _fill(self, name: str, offset: int, buffer: memoryview) -> tuple[int, Body]:
        """Returns the count and the last answer. Some servers send less than the range, so it asks for the rest."""
        file, done, version = (os.getpid(), self._location, name), 0, None
        place, body = vars(_paused).pop("at", (None, None))
        while True:
            if place != (*file, offset + done):
                is_whole = self._asks_for_whole_files and offset + done == 0
                body = self._open(name, "" if is_whole else f"{offset + done}-{offset + len(buffer) - 1}")
            if body.status == 416:
                body.close()
                return done, body
            if version not in (None, body.version):
                raise OSError("it changed while it was read")
            version = body.version
            done += body.read_into(offset + done, buffer[done:])
            is_at_end = body.position == body.size
            if body.status == 200 and done == len(buffer) and not is_at_end:
                _paused.at = (*file, body.position), body
            else:
                body.close()
            if body.status == 200 or done == len(buffer) or is_at_end:
                return done, body

    def _probe(self, name: str) -> Body:
        """Asks for the first byte, since a signed URL would not allow HEAD. An empty file has none."""
        if (body := self._open(name, "0-0")).status != 416:
            return body
        body.close()
        return self._open(name, "")

    def _open(self, name: str, span: str) -> Body:
        answer = self._request_data(name, span)
        if answer.response.status != 200 and self._compression(name, answer):
            # Ranges count compressed bytes, and those can be unpacked only from the start.
            discard(answer.response)
            answer = self._request_data(name, "")
        return Body(answer, self._shown(name), self._compression(name, answer), self._version(answer))

    def _request_data(self, name: str, span: str) -> Answer:
        """Requests a file, and fails if a web page comes in its place."""
        answer = self._request_file(name, span)
        response, path = answer.response, self._path(name)
        # A range that lies in the file may lie past the end of the page.
        is_suspect = not span.startswith("0-") if response.status == 416 else is_called_page(response.headers)
        if is_suspect and not names_page(path):
            has_served = not _have_served.isdisjoint(self._folders() if name else [self._location])
            if not (name or has_served or names_data(path) or was_led_away(answer, path)):
                return answer  # The store's own URL may be a folder, which is shown as a page.
            if self._is_page(name, answer):
                discard(response)
                raise page_failure(answer, self._shown(name), has_served=has_served)
        if not names_page(path):
            _have_served.add(join_url(self._location, "*") if name else self._location)
        return answer

    def _is_page(self, name: str, answer: Answer) -> bool:
        """Some servers call every file a page, so the first bytes decide."""
        key, is_past_end = (self._location, name, self._version(answer)), answer.response.status == 416
        if key in _miscalled_pages and not is_past_end:
            return False
        whole = self._request_file(name, "")
        headers = whole.response.headers
        if not is_called_page(headers):
            discard(whole.response)
            return not is_past_end  # The file is back, but the first answer was a page.
        with closing(Body(whole, self._shown(name), compression_of(headers, ""), "")) as body:
            if starts_like_page(body.read(_START)):
                return True
        _miscalled_pages.add((self._location, name, self._version(whole)))
        return False

    def _compression(self, name: str, answer: Answer) -> str:
        """Returns the compression to undo. If a .gz is called gzip, only its bytes show whether it is packed again."""
        headers = answer.response.headers
        if (compression := compression_of(headers, self._path(name))) or compression_of(headers, "") != "gzip":
            return compression
        key = (self._location, name, self._version(answer))
        if key not in _is_gzipped_twice:
            with closing(Body(self._request_data(name, ""), self._shown(name), "", "")) as body:
                _is_gzipped_twice[key] = _holds_gzip(body.read(_START))
        return "gzip" if _is_gzipped_twice[key] else ""

    def _path(self, name: str) -> str:
        return name or urlsplit(self._location).path

    def _folders(self) -> set[str]:
        """Returns a pattern for the files in the store's folder, and one for each folder above it."""
        path, mark, query = self._location.partition("?")
        parts = path.rstrip("/").split("/")
        return {join_url("/".join(parts[:end]) + mark + query, "*") for end in range(3, len(parts) + 1)}

    def _describe(self, name: str, body: Body) -> FileInfo:
        """Counts the bytes of a file whose size the server does not state."""
        key = (self._location, name, body.version)
        if (size := _counted_sizes.get(key) if body.size is None else body.size) is not None:
            return FileInfo(name, size, body.version)
        checksum, is_countable = xxhash.xxh3_64(), body.status == 200 and body.shows_its_end
        while is_countable and (piece := body.read()):
            checksum.update(piece)
            is_countable = bool(body.version) or body.position <= _MOST_UNDESCRIBED
        if not is_countable:
            raise body.refusal("the server does not say how large it is")
        if body.version:
            _counted_sizes[key] = body.position
        return FileInfo(name, body.position, body.version or checksum.hexdigest())

    def _shown(self, name: str) -> str:
        return join_url(self.url, name)


class HttpStore(HttpFiles):
    can_be_listed = False

    def __init__(self, url: str, options: StorageOptions | None = None) -> None:
        self._location = url
        self.url = without_secrets(url).rstrip("/")
        self.has_secret_url = without_secrets(url) != url
        super().__init__("/".join(self.url.split("/")[:3]), options)
        self._client = _client_for(url, self._client_options())

    def below(self, folder: str) -> "HttpStore":
        return HttpStore(join_url(self._location, quote(folder)), self._options)

    @retried
    def has_ranges(self) -> bool:
        with suppress(StoreError), explained(self.url), closing(self._open("", "0-0")) as body:
            return bool(body.status == 206)
        return False

    @retried
    def file_name(self) -> str | None:
        with suppress(MissingFileError), explained(self.url):
            response = self._request_data("", "0-0").response
            discard(response)
            return attachment_name(response.headers)
        return None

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

    def _request_file(self, name: str, span: str) -> Answer:
        answer = self._client.request(join_url(self._location, quote(name)), span)
        require_success(answer, self._shown(name))
        return answer

    def _is_folder(self, name: str, body: Body) -> bool:
        """A folder is shown as a page."""
        return not name and is_called_page(body.headers) and not names_data(self._path(name))


def _holds_gzip(start: bytes) -> bool:
    """Says whether the start of a gzip stream unpacks to the start of another."""
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=31).decompress(start, 3) == b"\x1f\x8b\x08"
    return False


def _client_for(url: str, options: dict[str, Any]) -> HttpClient:
    scheme = url.partition(":")[0]
    require_known(options, _OPTIONS, scheme)
    inner = as_mapping("client_kwargs", options.get("client_kwargs"))
    inner.pop("trust_env", None)  # fsspec needs this to use the environment's proxies, which are always used here.
    if unknown := [f"client_kwargs.{name}" for name in inner if name not in ("headers", "verify")]:
        require_known(dict.fromkeys(unknown), _OPTIONS, scheme)
    headers = as_mapping("headers", inner.get("headers")) | as_mapping("headers", options.get("headers"))
    return HttpClient(url, request_headers(headers, options.get("token")), options.get("verify", inner.get("verify")))
