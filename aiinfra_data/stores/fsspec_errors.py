"""Sorts what fsspec's file systems raise, and hides the secrets that it quotes.

Each library has its own exceptions, and few are installed, so they are known by name. An unknown one is not retried.
"""

import errno
import re
import ssl
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from aiinfra_data.errors import MissingFileError, StoreError, one_line, without_secrets
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import refused_for_now

_LASTING_KINDS = {
    *("PermissionError", "NotImplementedError", "TypeError", "AttributeError", "ImportError"),
    *("AuthenticationException", "BadHostKeyException"),  # paramiko
    "DefaultCredentialsError",  # google-auth
    "CredentialUnavailableError",  # azure
}
_PASSING_KINDS = {
    *("ConnectionError", "TimeoutError", "EOFError", "gaierror", "SSLError", "IncompleteRead", "error_temp"),
    *("Timeout", "ChunkedEncodingError", "ProtocolError"),  # requests
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("TransportError", "ChecksumError"),  # httpx, google-auth and gcsfs
    *("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),  # azure
    "NoValidConnectionsError",  # paramiko
}
_PASSING_NUMBERS = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENOTCONN}
# WebHDFS, paramiko and Arrow tell these apart only in words.
_PASSING_WORDS = re.compile(
    r"in safe mode|in state standby|NameNode still not started|socket is closed|SSH protocol banner|No existing session"
    r"|session not active|connection (?:reset|refused|dropped|timed out)",
    re.IGNORECASE,
)
_PLAIN_OPTION = re.compile(r"host|user(?:name)?|project|account_name|endpoint(?:_url)?|protocol|region_name|revision")
_QUERY = re.compile(r"\?[^\s'\"?]*=[^\s'\"]*")
_SHORTEST_SECRET = 4


def sorted_failure(error: Exception, failure: str, secrets: list[str]) -> Exception:
    """Returns the error to raise in place of a library's. `failure` is like "Cannot read X"."""
    causes = list(_causes(error))
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status_of(error) == 404:
        return MissingFileError(f"{failure}: it does not exist.")
    problem = f"{failure}: {describe(error, secrets)}."
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return StoreError(problem, "The server's certificate is not trusted. Check the address, and SSL_CERT_FILE.")
    for cause in causes:
        kinds, status = {kind.__name__ for kind in type(cause).__mro__}, status_of(cause)
        if status in (408, 429, 500, 502, 503, 504):
            headers = getattr(getattr(cause, "response", cause), "headers", None)
            return refused_for_now(problem, status, headers or {})
        if status or kinds & _LASTING_KINDS:
            break
        if (
            kinds & _PASSING_KINDS
            or getattr(cause, "errno", 0) in _PASSING_NUMBERS
            or _PASSING_WORDS.search(str(cause))
        ):
            return TransientError(problem)
    return StoreError(problem, "Check the URL, the storage options, the credentials and what they allow.")


def status_of(error: BaseException) -> int:
    """Returns the HTTP status that a library keeps in its exception, or 0."""
    for holder in (error, getattr(error, "response", None)):
        for attribute in ("status_code", "status", "code"):
            status = str(getattr(holder, attribute, ""))
            if status.isdecimal() and 400 <= int(status) < 600:
                return int(status)
    return 0


def describe(error: Exception, secrets: list[str]) -> str:
    text = str(error)
    for secret in secrets:
        text = text.replace(secret, "***")
    text = _QUERY.sub("?***", without_secrets(text))
    return one_line(f"{type(error).__name__}: {' '.join(text.split())}".rstrip(":. "))


def secrets_in(url: str, options: Mapping[str, Any]) -> list[str]:
    """Returns each way in which a message may spell a password or an option's value, the longest first."""
    values = [*re.findall(r"://[^/:@]*:([^/]*)@", url), *_texts(options)]
    # A connection string or a signature may be quoted in parts, and a header without its first word.
    values += [part for value in values for part in re.findall(r"(?:^|[;&?])\w+=([^;&]{12,})", value)]
    values += [value.split()[-1] for value in values if value.startswith(("Bearer ", "Basic ")) and value.split()]
    spellings = {
        spelling
        for value in values
        for spelling in (value, value.strip(), repr(value)[1:-1], quote(value), quote_plus(value), unquote(value))
        if len(spelling) >= _SHORTEST_SECRET
    }
    return sorted(spellings, key=len, reverse=True)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [inner for name, inner in value.items() if not _PLAIN_OPTION.fullmatch(str(name))]
    if isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner)
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="replace")


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        yield cause
        cause = cause.__cause__ or cause.__context__
