"""What S3's answers say about objects."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_MD5 = re.compile(r'"([0-9a-f]{32})"', re.I)
_COMPRESSIONS = re.compile(r"\b(?:gzip|deflate|br|zstd)\b", re.I)
_ENCRYPTION = "x-amz-server-side-encryption"


class Got(NamedTuple):
    """Describes a ranged GET: how many bytes came, and the size and the version of the whole object."""

    filled: int
    size: int
    version: str
    md5: str
    """This is the MD5 that the ETag stands for, or "" if it stands for none."""
    encoding: str
    """This is the compression that Content-Encoding names, or ""."""


def version_of(etag: str) -> str:
    """Spells an ETag in one way. Some servers leave its quotes out in a listing."""
    return '"' + etag.removeprefix("W/").strip('"') + '"'


def range_header(offset: int, count: int) -> str:
    return f"bytes={offset}-{offset + count - 1}"


def expected_body(status: int, headers: dict[str, str], offset: int, wanted: int) -> Got | None:
    """Returns None unless the body starts at the offset, and holds all the wanted bytes that the object has."""
    version = version_of(headers.get("etag", ""))
    if match := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
        first, last, size = map(int, match.groups())
    elif status == 200 and headers.get("content-length", "").isdecimal():
        size = int(headers["content-length"])
        first, last = 0, size - 1
    else:
        return None
    count = max(0, min(wanted, size - offset))
    if count and (first != offset or last + 1 < offset + count):
        return None
    encoding = _COMPRESSIONS.search(headers.get("content-encoding", ""))
    return Got(count, size, version, _md5_of(version, headers), encoding[0] if encoding else "")


def _md5_of(version: str, headers: dict[str, str]) -> str:
    """An object that is encrypted with a key of KMS or of the customer has an ETag that only looks like an MD5."""
    is_plain = headers.get(_ENCRYPTION, "AES256") == "AES256" and f"{_ENCRYPTION}-customer-algorithm" not in headers
    match = _MD5.fullmatch(version)
    return match[1].lower() if match and is_plain else ""


def parse_listing(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """Takes a page's keys, sizes and versions before botocore sees them, which would spend most of its time on dates.

    They become the answer's "Objects". An answer that is no listing gets none.
    """
    try:
        root = ElementTree.fromstring(response_dict["body"])
    except ElementTree.ParseError:
        return
    if not root.tag.endswith("ListBucketResult"):
        return
    space = root.tag.removesuffix("ListBucketResult")
    contents, key, size, etag = (space + tag for tag in ("Contents", "Key", "Size", "ETag"))
    is_encoded = root.findtext(space + "EncodingType") == "url"
    objects = []
    for item in root.findall(contents):
        name = item.findtext(key, "")
        if is_encoded:
            # A key that is no UTF-8 must not turn into the name of another object.
            name = unquote_plus(name, errors="surrogateescape")
        objects.append((name, int(item.findtext(size, "0")), version_of(item.findtext(etag, ""))))
    customized_response_dict["Objects"] = objects
    root[:] = [child for child in root if child.tag not in (contents, space + "CommonPrefixes")]
    response_dict["body"] = ElementTree.tostring(root)
