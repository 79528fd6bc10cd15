"""A repository on the Hugging Face Hub, read within its rate limits.

The Hub allows few calls of its API, and more requests for files. So only a listing uses the API. A large file is
redirected to a CDN, which has no limit, and its further ranges go straight there.
"""

import json
from collections.abc import Iterator
from typing import Any

from aiinfra_data.errors import MissingFileError, StoreError, one_line
from aiinfra_data.stores.base import Content, FileInfo, Store, join_url
from aiinfra_data.stores.fsspec import FsspecStore
from aiinfra_data.stores.http import HttpFiles
from aiinfra_data.stores.http_body import Body
from aiinfra_data.stores.http_client import Answer, HttpClient, discard, explained, require_success
from aiinfra_data.stores.http_headers import Headers, bare_tag, compression_of, next_page, span_of
from aiinfra_data.stores.http_settings import request_headers, require_known
from aiinfra_data.stores.hub_address import find_token, is_switched_on, parse_address
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.remote import retried

_OPTIONS = ("token", "endpoint", "verify")
_MOST_LINKS = 4096
_TOKEN_ADVICE = "A private or gated repository needs a token: set HF_TOKEN, or the storage option token."
_REFUSALS = {
    "RepoNotFound": ("the repository does not exist, or is private", f"Check its name. {_TOKEN_ADVICE}"),
    "RevisionNotFound": ("the repository has no such revision", "Check the branch, tag or commit after the @."),
    "EgressLimitReached": ("the account has used up its downloads", "See the account's limits on the Hub."),
    "GatedRepo": ("the repository is gated", f"Accept its terms on its page. {_TOKEN_ADVICE}"),
}


class HubStore(HttpFiles):
    has_content_versions = True

    def __init__(self, url: str, options: StorageOptions | None = None) -> None:
        self._location = self.url = url.rstrip("/")
        self._address = parse_address(self.url, (options or {}).get("endpoint"))
        super().__init__(self._address.endpoint, options)
        given = self._client_options()
        require_known(given, _OPTIONS, "hf")
        headers = request_headers({}, find_token(given.get("token")))
        self._client = HttpClient(self._address.endpoint, headers, given.get("verify"))
        self._links: dict[str, tuple[str, list[Headers]]] = {}
        """Gives a file's signed URL at the CDN, and the redirects that led there."""

    def below(self, folder: str) -> "HubStore":
        return HubStore(join_url(self.url, folder), self._options)

    def stat(self, name: str) -> FileInfo | None:
        self._links.pop(name, None)  # A link leads to the content that the file had then.
        return super().stat(name) if self._address.path(name) else None

    def walk(self) -> Iterator[FileInfo]:
        return self._files("", recursive=True)

    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        self._uploads().write(name, data, exclusive=exclusive)

    def delete(self, name: str) -> None:
        self._uploads().delete(name)

    def move(self, name: str, target: str) -> None:
        self._uploads().move(name, target)

    def _uploads(self) -> Store:
        """Writes through huggingface_hub, which knows how to make a commit."""
        self._links.clear()
        return FsspecStore(self.url, {**self._options, "endpoint": self._address.endpoint})

    def _files(self, folder: str, recursive: bool) -> Iterator[FileInfo]:
        self._links.clear()
        first = self._address.listing_url(folder, recursive)
        url: str | None = first
        while url:
            try:
                files, url = self._page(url, folder)
            except MissingFileError as error:
                if url == first:
                    return
                raise StoreError(f"{self._shown(folder)} changed while it was listed.", "Run it again.") from error
            yield from files

    @retried
    def _page(self, url: str, folder: str) -> tuple[list[FileInfo], str | None]:
        """Each page is retried by itself, so that a listing of more pages than the limit allows still ends."""
        with explained(self._shown(folder)):
            answer = self._ask(url, folder)
            body = Body(answer, self._shown(folder), compression_of(answer.response.headers, ""), "")
            text = b"".join(iter(body.read, b""))
        lead, inside = (f"{self._address.path(name)}/".lstrip("/") for name in ("", folder))
        try:
            files = [
                FileInfo(entry["path"].removeprefix(lead), entry["size"], _content_id(entry))
                for entry in json.loads(text)
                if entry["type"] == "file" and entry["path"].startswith(inside)
            ]
        except (ValueError, KeyError, TypeError):
            raise StoreError(
                f"Cannot list {self._shown(folder)}: the answer is no listing.", "Check HF_ENDPOINT."
            ) from None
        return files, next_page(body.headers)

    def _request_file(self, name: str, span: str) -> Answer:
        url = self._address.file_url(name)
        if span and name in self._links:
            if answer := self._follow_link(name, span):
                return answer
            # The link has run out, or was signed for one range only. One that HEAD gets is for all ranges.
            head = self._client.request(url, method="HEAD")
            discard(head.response)
            self._keep_link(name, head)
            if answer := self._follow_link(name, span):
                return answer
        answer = self._ask(url, name, span)
        held = span_of(answer.response.status, answer.response.headers)
        if held and (held.start > 0 or held.end != held.file_size):
            self._keep_link(name, answer)
        return answer

    def _follow_link(self, name: str, span: str) -> Answer | None:
        if not (link := self._links.get(name)):
            return None
        answer = self._client.request(link[0], span)._replace(redirects=link[1])
        if answer.response.status in (400, 401, 403, 404, 410):
            discard(answer.response)
            self._links.pop(name, None)
            return None
        require_success(answer, self._shown(name))
        return answer

    def _keep_link(self, name: str, answer: Answer) -> None:
        if len(self._links) >= _MOST_LINKS:
            self._links.clear()
        if not self._client.is_home(answer.url):
            self._links[name] = answer.url, answer.redirects

    def _ask(self, url: str, name: str, span: str = "") -> Answer:
        if is_switched_on("HF_HUB_OFFLINE"):
            raise StoreError(f"Cannot read {self._shown(name)}: HF_HUB_OFFLINE is set.", "Unset it to reach the Hub.")
        answer = self._client.request(url, span)
        if refusal := _REFUSALS.get(answer.response.headers.get("X-Error-Code", "")):
            discard(answer.response)
            raise StoreError(f"Cannot read {one_line(self._shown(name))}: {refusal[0]}.", refusal[1])
        require_success(answer, self._shown(name), _TOKEN_ADVICE)
        return answer

    def _version(self, answer: Answer) -> str:
        """The Hub names the content in its redirect. The CDN's own ETag is something else."""
        tags = (headers.get("X-Linked-Etag") for headers in (*answer.redirects, answer.response.headers))
        return bare_tag(next(filter(None, tags), "")) or super()._version(answer)

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        return [*self._files(folder, recursive)]


def _content_id(entry: dict[str, Any]) -> str:
    """For a file in LFS or Xet, the blob is only a pointer."""
    return str((entry.get("lfs") or entry)["oid"])
