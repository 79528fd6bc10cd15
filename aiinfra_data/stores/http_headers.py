"""Reads what the headers of an HTTP answer say."""

import re
import time
from collections.abc import Mapping
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import NamedTuple

from aiinfra_data.errors import one_line

Headers = Mapping[str, str]
"""Names are looked up in any case, as in urllib3's headers."""

# Apache, Jetty, Caddy and some CDNs add the encoding to the ETag of a compressed answer.
_ENCODING_IN_TAG = re.compile(r"[-;:+]+(?:gzip|gunzip|br|zstd|deflate|df)$")
# Uploaders also put words such as "UTF-8" and "aws-chunked" in Content-Encoding, which change no byte.
_SUFFIXES = {
    "gzip": (".gz", ".tgz"),
    "zstd": (".zst", ".tzst"),
    "br": (".br",),
    "deflate": (".zz",),
    "compress": (".z",),
}
_LONGEST_NAME = 255


class Span(NamedTuple):
    """Says which bytes of a file an answer holds. None stands for what the server does not say."""

    start: int
    end: int | None
    file_size: int | None


def span_of(status: int, headers: Headers) -> Span | None:
    """Returns None for a partial answer that does not say where it belongs."""
    if status == 200:
        length = "" if "Transfer-Encoding" in headers else headers.get("Content-Length", "").strip()
        return Span(0, int(length), int(length)) if length.isdecimal() else Span(0, None, None)
    stated = headers.get("Content-Range", "")
    total = stated.rpartition("/")[2].strip()
    size = int(total) if total.isdecimal() else None
    if status == 416:
        return Span(0, 0, size)
    match = re.search(r"(\d+)-(\d+)/", stated)
    return Span(int(match[1]), int(match[2]) + 1, size) if match else None


def bare_tag(etag: str) -> str:
    """Returns the part of an ETag that is the same however the file is sent."""
    return _ENCODING_IN_TAG.sub("", etag.strip().removeprefix("W/").replace('"', ""))


def version_of(headers: Headers) -> str:
    return bare_tag(headers.get("ETag", "")) or headers.get("Last-Modified", "")


def compression_of(headers: Headers, path: str) -> str:
    """Returns the compression to undo, or "". Some servers call a .tar.gz an encoded tar, and it stays as it is."""
    stated = [word.strip().removeprefix("x-") for word in headers.get("Content-Encoding", "").lower().split(",")]
    layers = [word for word in stated if word in _SUFFIXES]
    if layers and path.lower().endswith(_SUFFIXES[layers[0]]):
        del layers[0]
    return ", ".join(layers)


def attachment_name(headers: Headers) -> str | None:
    """Returns the last part of the name in Content-Disposition, if a local file may safely be called so."""
    message = Message()
    message["Content-Disposition"] = headers.get("Content-Disposition", "")
    names = [value for key, value in message.get_params([], "Content-Disposition") if key == "filename"]
    if not names:
        return None
    # The form with a character set, `filename*`, is parsed to a tuple and is the one to prefer.
    name = collapse_rfc2231_value(max(names, key=lambda value: isinstance(value, tuple)))
    name = re.split(r"[/\\]", name)[-1].strip().lstrip(".")
    return name if name and one_line(name) == name and len(name.encode()) <= _LONGEST_NAME else None


def seconds_to_reset(headers: Headers) -> float:
    """Returns how long it is until a used-up rate limit starts anew, or 0 if the headers name none."""
    waits = []
    for limit in re.split(r',\s*(?=")', headers.get("RateLimit", "")):
        numbers = dict(re.findall(r"(\w+)\s*=\s*(\d+)", limit))
        if int(numbers.get("r", numbers.get("remaining", 0))) == 0:
            waits.append(numbers.get("t", numbers.get("reset", "")))
    for prefix in ("RateLimit", "X-RateLimit"):
        if headers.get(f"{prefix}-Remaining", "0").strip() == "0":
            waits.append(headers.get(f"{prefix}-Reset", "").strip())
    # GitHub and Zenodo give a date, in seconds since 1970, where others give a duration.
    seconds = [int(wait) - (time.time() if int(wait) > 10**9 else 0) for wait in waits if wait.isdecimal()]
    return max([0, *seconds])


def next_page(headers: Headers) -> str | None:
    match = re.search(r'<([^>]*)>[^,]*\brel="?next\b', headers.get("Link", ""))
    return match[1] if match else None
