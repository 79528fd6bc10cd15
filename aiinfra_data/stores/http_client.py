"""Sends HTTP requests, follows redirects, and says which failures are worth another try."""

import ssl
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os.path import isdir
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, LocationValueError, ProxyError, ProxySchemeUnknown

from aiinfra_data.errors import MissingFileError, StoreError, one_line
from aiinfra_data.stores import remote
from aiinfra_data.stores.http_headers import Headers, seconds_to_reset
from aiinfra_data.stores.http_settings import proxy_for, trusted_certificates
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import own_client, refused_for_now

_MOST_REDIRECTS = 10
_SHORT_BODY = 64 * 1024
_PORTS = {"http": 80, "https": 443}
_USUAL_HEADERS = {"User-Agent": "aiinfra-data"}
# 501 and 505 say that the server cannot do it, and 511 that the network wants a login.
_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505, 511}
_PROXY_ADVICE = "Check https_proxy and http_proxy. They look like http://host:3128, with any login before the host."
_LOGIN_ADVICE = "Check the URL and its login. The storage option token gives a bearer token."


class Answer(NamedTuple):
    response: Any
    """This is urllib3's response, whose body is unread and will not be decoded."""
    url: str
    """Says where the redirects led. It may be secret."""
    redirects: list[Headers]


@dataclass(frozen=True)
class HttpClient:
    """Sends the user's `headers`, and the login in the URL `home`, to the server of `home` and to no other."""

    home: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    verify: Any = None

    def request(self, url: str, span: str = "", method: str = "GET") -> Answer:
        redirects: list[Headers] = []
        while len(redirects) <= _MOST_REDIRECTS:
            response = self._send(method, _split(url), span)
            if not (location := response.get_redirect_location()):
                return Answer(response, url, redirects)
            redirects.append(response.headers)
            discard(response)
            url = urljoin(url, location)
        raise LocationValueError(f"it is redirected more than {_MOST_REDIRECTS} times")

    def is_home(self, url: str) -> bool:
        return _is_same_server(_split(self.home), _split(url))

    def _send(self, method: str, url: SplitResult, span: str) -> Any:
        headers, home = _USUAL_HEADERS | _login(url), _split(self.home)
        if _is_same_server(home, url):
            headers |= {**_login(home), **self.headers}
        headers["Accept-Encoding"] = "identity"
        if span:
            headers["Range"] = f"bytes={span}"
        proxy = proxy_for(url)
        uses_tls = url.scheme == "https" or (proxy or "").startswith("https:")
        trusted = trusted_certificates(self.verify) if uses_tls else True
        pool = own_client(("http", proxy, trusted), lambda: _new_pool(proxy, trusted))
        return pool.urlopen(
            method, _without_login(url), headers=headers, redirect=False, preload_content=False, decode_content=False
        )


def discard(response: Any) -> None:
    """Ends an answer. A short rest is read, so that the connection can serve the next request."""
    if response.length_remaining is not None and response.length_remaining <= _SHORT_BODY:
        response.drain_conn()
    else:
        response.close()
    response.release_conn()


def require_success(answer: Answer, shown_url: str, login_advice: str = _LOGIN_ADVICE) -> None:
    response, status = answer.response, answer.response.status
    if status in (200, 206, 416):
        return
    discard(response)
    problem = f"Cannot read {shown_url}: the server answered {status} {one_line(response.reason or '')}."
    reset = seconds_to_reset(response.headers)
    if status == 403 and reset and response.headers.get("X-RateLimit-Remaining") == "0":
        status = 429  # GitHub throttles in this way.
    if status in _PASSING_STATUSES:
        error = refused_for_now(problem, status, response.headers)
        if status == 429:
            error.retry_after = error.retry_after or reset
        elif not error.retry_after and proxy_for(_split(answer.url)):
            error.throttled = False  # A proxy answers 503 for an address that is wrong.
        raise error
    advice = {401: login_advice, 403: login_advice, 407: _PROXY_ADVICE}.get(status, "Check the URL.")
    raise (MissingFileError if status in (404, 410) else StoreError)(problem, advice)


@contextmanager
def explained(shown_url: str) -> Iterator[None]:
    """Turns what the network raises into a TransientError, or into a StoreError if waiting cannot help."""
    try:
        yield
    except (HTTPError, OSError) as error:
        raise _sorted_failure(f"Cannot read {shown_url}", error) from None


def _sorted_failure(failure: str, error: Exception) -> Exception:
    if isinstance(error, ProxySchemeUnknown):
        return StoreError(f"{failure}: only HTTP and HTTPS proxies can be used.", _PROXY_ADVICE)
    if isinstance(error, LocationValueError):
        return StoreError(f"{failure}: {error}.", "Check the URL, and https_proxy if it is set.")
    cause: BaseException = error
    while inner := next((each for each in cause.args if isinstance(each, Exception)), None):
        cause = inner
    if isinstance(cause, ssl.SSLCertVerificationError):
        return StoreError(
            f"{failure}: the server's certificate is not trusted ({getattr(cause, 'verify_message', cause)}).",
            "Check the address. To trust your own authority, name its PEM file in the storage option verify, "
            "or in SSL_CERT_FILE.",
        )
    if getattr(cause, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return TransientError(f"{failure}: the server does not answer in TLS, so it may need http://")
    if isinstance(error, ProxyError) and any(f"failed: {status}" in str(cause) for status in (401, 403, 407)):
        return StoreError(f"{failure}: the proxy refused it ({cause}).", _PROXY_ADVICE)
    through = "the proxy failed: " if isinstance(error, ProxyError) else ""
    return TransientError(f"{failure}: {through}{cause}")


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass  # Its text may quote a password.
    raise LocationValueError("its address, or that of a redirect or proxy, is no valid http:// or https:// URL")


def _is_same_server(home: SplitResult, url: SplitResult) -> bool:
    """A move from http to https on the usual ports counts as the same server."""
    places = [(each.scheme, each.port or _PORTS[each.scheme]) for each in (home, url)]
    return home.hostname == url.hostname and (places[0] == places[1] or places == list(_PORTS.items()))


def _login(url: SplitResult, header: str = "Authorization") -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {header: "Basic " + b64encode(login.encode()).decode()}


def _without_login(url: SplitResult) -> str:
    return url._replace(netloc=url.netloc.rpartition("@")[2], fragment="").geturl()


def _new_pool(proxy: str | None, trusted: str | bool) -> urllib3.PoolManager:
    timeout = urllib3.Timeout(connect=remote.CONNECT_TIMEOUT, read=remote.SILENCE_TIMEOUT)
    options: dict[str, Any] = {"maxsize": remote.CONNECTIONS, "timeout": timeout, "retries": False}
    if isinstance(trusted, str):
        options["ca_cert_dir" if isdir(trusted) else "ca_certs"] = trusted
    elif not trusted:
        options["cert_reqs"] = "CERT_NONE"
    if proxy is None:
        return urllib3.PoolManager(**options)
    if not proxy.startswith(("http://", "https://")):
        raise ProxySchemeUnknown(None)
    address = _split(proxy)
    return urllib3.ProxyManager(
        _without_login(address), proxy_headers=_login(address, "Proxy-Authorization"), **options
    )
