"""What an hf:// URL names, and which token goes with it. Both follow the rules of huggingface_hub."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from aiinfra_data.errors import UsageError
from aiinfra_data.stores.http_settings import as_switch

_URL = re.compile(
    r"hf://(?:(?P<kind>datasets|spaces|models)/)?+(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(?P<folder>.*))?",
    re.DOTALL,
)


class HubAddress(NamedTuple):
    endpoint: str
    kind: str
    repository: str
    revision: str
    folder: str

    def path(self, name: str) -> str:
        """Returns where a name of the store lies in the repository."""
        return f"{self.folder}/{name}".strip("/")

    def file_url(self, name: str) -> str:
        kind = "" if self.kind == "models" else f"{self.kind}/"
        return f"{self.endpoint}/{kind}{self.repository}/resolve/{quote(self.revision, '')}/{quote(self.path(name))}"

    def listing_url(self, folder: str, recursive: bool) -> str:
        tree = f"{self.endpoint}/api/{self.kind}/{self.repository}/tree/{quote(self.revision, '')}"
        return f"{tree}/{quote(self.path(folder), '')}".rstrip("/") + f"?recursive={str(recursive).lower()}"


def parse_address(url: str, endpoint: str | None) -> HubAddress:
    if not (match := _URL.fullmatch(url)):
        raise UsageError(f"{url} names no repository.", "Write hf://datasets/OWNER/NAME[@REVISION][/FOLDER].")
    return HubAddress(
        endpoint=(endpoint or os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/"),
        kind=match["kind"] or "models",
        repository=match["repository"],
        revision=unquote(match["revision"] or "main"),
        folder=(match["folder"] or "").strip("/"),
    )


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def find_token(given: Any) -> str | None:
    """Returns the given token, none for False, or else that of the environment or of `hf auth login`."""
    given = as_switch(given)
    if given is False or (given is None and is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")):
        return None
    if given and given is not True:
        return str(given)
    if token := os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN"):
        return token
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    path = os.environ.get("HF_TOKEN_PATH") or os.path.join(home, "token")
    with suppress(OSError):
        return Path(os.path.expandvars(os.path.expanduser(path))).read_text().strip() or None
    return None
