"""Tells a web page, such as one for signing in or for maintenance, from the file that was asked for."""

import re
from urllib.parse import urlsplit

from aiinfra_data.errors import StoreError, one_line
from aiinfra_data.stores.http_client import Answer
from aiinfra_data.stores.http_headers import Headers, attachment_name
from aiinfra_data.stores.patience import TransientError

_PAGE_NAME = re.compile(r"\.[sx]?html?$", re.I)
_DATA_NAME = re.compile(
    r"\.(?:[ct]sv|txt|jsonl?|ndjson|parquet|arrow|feather|np[yz]|h5|hdf5|mat|pkl|tfrecords?"
    r"|zip|7z|rar|tar|t?gz|bz2|xz|zst)$",
    re.I,
)
_MARKUP = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?=<).*?<(?:!doctype\s+html|html|head|body|title|meta|script|div|center|h1|h2|p)[\s>]",
    re.I | re.S,
)
_LOGIN_ADVICE = (
    "A login is probably needed: give the storage option token or headers, or download it and give its path."
)
_LINK_ADVICE = "Give the link to the raw file, and check whether the server is under maintenance or needs a login."


def is_called_page(headers: Headers) -> bool:
    """PHP calls a download a page too, unless the script says otherwise."""
    return headers.get("Content-Type", "").lower().startswith("text/html") and not attachment_name(headers)


def starts_like_page(start: bytes) -> bool:
    return bool(_MARKUP.match(start))


def names_page(path: str) -> bool:
    return bool(_PAGE_NAME.search(path))


def names_data(path: str) -> bool:
    return bool(_DATA_NAME.search(path))


def was_led_away(answer: Answer, path: str) -> bool:
    """Says whether redirects led to another path. A folder that only gains a slash or an index has not moved."""
    return bool(answer.redirects) and not urlsplit(answer.url).path.startswith(path.rstrip("/"))


def page_failure(answer: Answer, shown_url: str, *, has_served: bool) -> Exception:
    """Returns the error for a page. It is an outage only where data has come from before."""
    if answer.redirects:
        url = urlsplit(answer.url)
        # The login, the query and a session's id after a semicolon may be secret.
        target = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.partition(';')[0]}"
        cause, advice = f"it was redirected to {one_line(target)}, which is an HTML page", _LOGIN_ADVICE
    else:
        cause, advice = "the server answered with an HTML page in place of the file", _LINK_ADVICE
    problem = f"Cannot read {shown_url}: {cause}"
    return TransientError(problem, advice=advice) if has_served else StoreError(f"{problem}.", advice)
