"""What the options and the environment say about HTTP requests: headers, trusted certificates and proxies."""

import ipaddress
import json
import os
import re
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult

from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.stores.patience import RETRY_OPTION

_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def require_known(options: Mapping[str, Any], known: Sequence[str], scheme: str) -> None:
    if unknown := [str(name) for name in options if name not in known]:
        raise UsageError(
            f"{scheme}:// has no storage option {some_of(unknown)}.",
            f"Its options are {', '.join(known)} and {RETRY_OPTION}.",
        )


def as_mapping(name: str, value: Any) -> dict[str, Any]:
    """Takes JSON text too, as it comes from the command line."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if not isinstance(value, Mapping | None):
        raise UsageError(f"The storage option {name} is no dict.", """In a flag, write it as JSON: '{"A": "b"}'.""")
    return dict(value or {})


def as_switch(value: Any) -> Any:
    """Turns the words true and false into bools, and leaves any other value as it is."""
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def request_headers(given: Mapping[str, Any], token: Any) -> dict[str, str]:
    """Checks the headers here, because http.client would quote a bad one, which may be secret."""
    headers = {str(name).title(): str(value).strip() for name, value in given.items()}
    if token:
        headers["Authorization"] = f"Bearer {str(token).strip()}"
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(r"[\t -~\xa0-\xff]*", value)):
            raise UsageError(
                "A token or a header has a character that HTTP does not allow.", "Look for a line break in it."
            )
    return headers


def trusted_certificates(verify: Any) -> str | bool:
    """Returns a file or folder of certificates, True for those of the system, or False to check none."""
    verify, origin = as_switch(verify), "The storage option verify"
    if verify is None or verify is True:
        origin = next(filter(os.environ.get, _BUNDLE_VARIABLES), "")
        verify = os.environ[origin] if origin else True
    if isinstance(verify, bool):
        return verify
    if not os.path.exists(path := os.path.expanduser(str(verify))):
        raise UsageError(f"{origin} names {path}, which does not exist.", "Give a PEM file of certificates.")
    return os.path.abspath(path)


def proxy_for(url: SplitResult) -> str | None:
    """Asks only the environment, as curl does. To ask macOS for its settings would crash a forked worker."""
    proxies = urllib.request.getproxies_environment()
    for_all = proxies.get("all", "")
    proxy = proxies.get(url.scheme) or ("" if for_all.startswith("socks") else for_all)
    if not proxy or _is_exempt(url, proxies.get("no", "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: SplitResult, no_proxy: str) -> bool:
    host = url.hostname or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry == "*" or any(f".{each}".endswith(f".{name}") for each in (host, f"{host}:{url.port}")):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return False
