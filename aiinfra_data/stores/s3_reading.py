"""Reads a range of an object: directly where that sends what boto3 would, and else through boto3."""

import os
import re
import ssl
import threading
import time
import uuid
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from aiinfra_data.errors import StoreError, one_line
from aiinfra_data.host.threads import pause
from aiinfra_data.stores.remote import read_body
from aiinfra_data.stores.s3_answers import Got, expected_body, range_header
from aiinfra_data.stores.s3_direct import DirectReader, Transport
from aiinfra_data.stores.s3_errors import CHECK_ENDPOINT
from aiinfra_data.stores.s3_signing import Keys, Route, request_head

_PROBE_KEY, _PROBE_RANGE = f"aiinfra-probe-{uuid.uuid4().hex}", range_header(0, 1)
_MOST_MISSES, _REST_SECONDS = 3, 60.0


class _HeldBackError(Exception):
    """Carries a request that boto3 was about to send."""


class RangeReader:
    """Reads from the buckets of one boto3 client. `verify` is boto3's argument of that name."""

    def __init__(self, boto: Any, verify: bool | str) -> None:
        self._boto, self._verify = boto, verify
        self._lock = threading.Lock()
        self._direct: dict[str, DirectReader | None] = {}
        self._misses, self._rests_until = 0, 0.0
        boto.meta.events.register("before-send.s3.GetObject", _hold_back_probe)
        boto.meta.events.register("after-call.s3.GetObject", _add_raw_response)
        self.has_proxy = _has_proxy(boto)

    def get(self, keys: Keys | None, bucket: str, key: str, offset: int, buffer: memoryview) -> Got:
        """Fills a buffer that is not empty, or less at the object's end."""
        if bucket not in self._direct:
            with self._lock:
                if bucket not in self._direct:
                    self._direct[bucket] = self._new_direct(self._route(keys, bucket))
        direct = self._direct[bucket] if key and time.monotonic() >= self._rests_until else None
        if direct and (got := direct.get(keys, key, offset, buffer)):
            self._misses = 0
            return got
        pause()
        got = self._get_through_boto(bucket, key, offset, buffer)
        if direct:
            self._note_miss(keys, bucket, direct)
        return got

    def _note_miss(self, keys: Keys | None, bucket: str, direct: DirectReader) -> None:
        """boto3 did what the direct way could not. It has learned the bucket's region, or the server is unusual."""
        with self._lock:
            if self._direct[bucket] is not direct:
                return
            if (route := self._route(keys, bucket)) and route != direct.route:
                self._direct[bucket] = self._new_direct(route)
                return
            self._misses += 1
            if self._misses >= _MOST_MISSES:
                self._rests_until = time.monotonic() + _REST_SECONDS

    def _get_through_boto(self, bucket: str, key: str, offset: int, buffer: memoryview) -> Got:
        answer = self._boto.get_object(Bucket=bucket, Key=key, Range=range_header(offset, len(buffer)))
        with closing(answer["Body"]):
            about = answer["ResponseMetadata"]
            got = expected_body(about["HTTPStatusCode"], about["HTTPHeaders"], offset, len(buffer))
            if got is None:
                raise StoreError(
                    f"Cannot read s3://{bucket}/{one_line(key)}: the server did not send the range that was asked for.",
                    CHECK_ENDPOINT,
                )
            if (count := read_body(answer["RawResponse"], buffer[: got.filled])) < got.filled:
                raise ConnectionError(f"the answer was cut after {count:,} bytes")
            return got

    def _route(self, keys: Keys | None, bucket: str) -> Route | None:
        """Has boto3 prepare a request that is never sent, and returns its route if ours would be signed the same."""
        if self.has_proxy or self._boto.meta.config.client_cert:
            return None
        try:
            self._boto.get_object(Bucket=bucket, Key=_PROBE_KEY, Range=_PROBE_RANGE)
        except _HeldBackError as held:
            return _route_of(held.args[0], keys)
        return None

    def _new_direct(self, route: Route | None) -> DirectReader | None:
        if route is None:
            return None
        try:
            tls = _tls_context(self._verify) if route.scheme == "https" else None
        except OSError:  # boto3 will say what is wrong with the authority's file.
            return None
        config = self._boto.meta.config
        return DirectReader(route, Transport(config.connect_timeout, config.read_timeout, tls))


def _route_of(request: Any, keys: Keys | None) -> Route | None:
    headers = {name.lower(): os.fsdecode(value) for name, value in request.headers.items()}
    url, authorization = urlsplit(request.url), headers.get("authorization", "")
    region = re.search(r"/\d{8}/([^/]*)/s3/aws4_request,", authorization)
    if url.query or url.username or (keys and not region):
        return None
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    path = url.path.removesuffix(_PROBE_KEY)
    route = Route(url.scheme, host, path, region[1] if region else "", "x-amz-request-payer" in headers)
    ours = request_head(route, keys, _PROBE_KEY, _PROBE_RANGE, headers.get("x-amz-date", ""))
    return route if authorization.encode() in ours else None


def _has_proxy(boto: Any) -> bool:
    from botocore.utils import get_environ_proxies

    endpoint, proxies = boto.meta.endpoint_url, boto.meta.config.proxies
    return urlsplit(endpoint).scheme in (get_environ_proxies(endpoint) if proxies is None else proxies)


def _tls_context(verify: bool | str) -> ssl.SSLContext:
    from botocore.httpsession import get_cert_path

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        context.load_verify_locations(get_cert_path(verify))
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _hold_back_probe(request: Any, **_: Any) -> None:
    if _PROBE_KEY in request.url:
        raise _HeldBackError(request)


def _add_raw_response(http_response: Any, parsed: dict[str, Any], **_: Any) -> None:
    """Hands on urllib3's own response, because a read of botocore's body cannot be interrupted."""
    parsed["RawResponse"] = http_response.raw
