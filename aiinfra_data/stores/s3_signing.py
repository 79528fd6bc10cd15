"""Writes the head of a ranged GET, with AWS's signature of version 4."""

import hashlib
import hmac
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

_PAYLOAD = "UNSIGNED-PAYLOAD"


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "Keys(***)"


class Route(NamedTuple):
    """Says how a bucket is reached. `path` is what comes before an object's key, and `host` may hold a port."""

    scheme: str
    host: str
    path: str
    region: str
    requester_pays: bool


def request_head(route: Route, keys: Keys | None, key: str, span: str, stamp: str) -> bytes:
    """Returns the request for the range `span` of an object, at a time such as 20250131T235959Z."""
    path = route.path + quote(key, safe="/~")  # S3 takes dots and double slashes as they are.
    headers = [("host", route.host), ("range", span)]  # The signature needs them in the order of their names.
    if keys:
        headers += [("x-amz-content-sha256", _PAYLOAD), ("x-amz-date", stamp)]
    if route.requester_pays:
        headers.append(("x-amz-request-payer", "requester"))
    if keys and keys.token:
        headers.append(("x-amz-security-token", keys.token))
    if keys:
        headers.append(("authorization", _authorization(keys, route.region, path, headers, stamp)))
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers])
    return f"GET {path} HTTP/1.1\r\n{lines}accept-encoding: identity\r\nuser-agent: aiinfra-data\r\n\r\n".encode()


def _authorization(keys: Keys, region: str, path: str, headers: list[tuple[str, str]], stamp: str) -> str:
    names = ";".join([name for name, _ in headers])
    lines = "".join([f"{name}:{value}\n" for name, value in headers])
    request = hashlib.sha256(f"GET\n{path}\n\n{lines}\n{names}\n{_PAYLOAD}".encode()).hexdigest()
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    signature = _signer(keys.secret_key, scope).copy()
    signature.update(f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{request}".encode())
    return (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hexdigest()}"
    )


@lru_cache(maxsize=16)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for step in scope.split("/"):
        key = hmac.digest(key, step.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
