"""Checks the bytes of an object against what the server says of them."""

import hashlib
import logging
from collections.abc import Callable

from aiinfra_data.errors import one_line
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.s3_answers import Got

log = logging.getLogger("aiinfra_data")
_buckets_with_other_etags: set[str] = set()
_buckets_with_encodings: set[str] = set()


def checked_get(get: Callable[[], Got | None], buffer: memoryview, bucket: str, url: str) -> Got | None:
    """Calls `get`, which fills the buffer, and calls it again if a whole object does not have the MD5 in its ETag.

    Some servers make ETags that only look like an MD5. So bytes that come twice alike are taken, with a warning.
    """
    got = get()
    if bucket not in _buckets_with_other_etags and (first := _unexpected_md5(got, buffer)):
        got = get()
        second = _unexpected_md5(got, buffer)
        if second and second != first:
            raise TransientError(f"Cannot read {one_line(url)}: its bytes differ from one read to the next")
        if second:
            problem = "does not have the MD5 in its ETag. It is damaged, or this server makes ETags in another way."
            _warn_once(_buckets_with_other_etags, bucket, f"{url} {problem} Further objects are not checked.")
    if got and got.encoding and not url.lower().endswith((".gz", ".tgz")):
        problem = f"is stored with Content-Encoding: {got.encoding}. It and others like it are read still compressed."
        _warn_once(_buckets_with_encodings, bucket, f"{url} {problem}")
    return got


def _unexpected_md5(got: Got | None, buffer: memoryview) -> str | None:
    if not got or not got.md5 or got.filled != got.size:
        return None
    found = hashlib.md5(buffer[: got.filled], usedforsecurity=False).hexdigest()
    return None if found == got.md5 else found


def _warn_once(warned: set[str], bucket: str, line: str) -> None:
    if bucket not in warned:
        warned.add(bucket)
        log.warning("%s", one_line(line))
