"""The options of an S3 store, under the names that s3fs gives them, and the server that they lead to."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.stores.patience import RETRY_OPTION

_SPELLINGS = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "profile_name": "profile",
}
_TEXTS = ("key", "secret", "token", "profile", "endpoint_url", "region_name")
_SWITCHES = ("anon", "requester_pays", "use_ssl")
_KNOWN = (*_TEXTS, *_SWITCHES, "verify", "client_kwargs", "config_kwargs")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
ENDPOINT_EXAMPLE = "Give the option endpoint_url, or AWS_ENDPOINT_URL, as in https://HOST:PORT."


@dataclass(frozen=True, repr=False)
class Settings:
    """What is None is left to boto3, which looks in the environment and in its files."""

    key: str | None = None
    secret: str | None = None
    token: str | None = None
    profile: str | None = None
    endpoint_url: str | None = None
    region_name: str | None = None
    anon: bool = False
    requester_pays: bool | None = None
    use_ssl: bool = True
    verify: bool | str | None = None
    config_kwargs: dict[str, Any] = field(default_factory=dict)


def parse_settings(options: Mapping[str, Any]) -> Settings:
    """Checks the options, any of which may be text. No message shows a value, since it may be a secret."""
    given = [item for item in options.items() if item[0] != "client_kwargs"]
    given += _as_dict("client_kwargs", options.get("client_kwargs") or {}).items()
    values: dict[str, Any] = {}
    for spelling, value in given:
        name = _SPELLINGS.get(spelling, spelling)
        if name not in _KNOWN or name == "client_kwargs":
            raise UsageError(
                f"S3 has no option {some_of([str(spelling)])}.", f"Its options are {', '.join(_KNOWN)}, {RETRY_OPTION}."
            )
        if value is not None and values.setdefault(name, parsed := _parse(name, value)) != parsed:
            raise UsageError(f"The S3 option {name} is given twice, with different values.", "Leave one out.")
    if ("key" in values) != ("secret" in values) or ("token" in values and "key" not in values):
        raise UsageError("The S3 options key and secret go together, and token needs both.", "Give the missing one.")
    return Settings(**values)


def _parse(name: str, value: Any) -> Any:
    if name == "config_kwargs":
        return _config_arguments(value)
    if name not in _TEXTS and str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    if name in _SWITCHES:
        raise UsageError(f"The S3 option {name} is neither true nor false.", "Give one of the two.")
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    # An empty value is most often a variable that was not set. It must not lead to another account or server.
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"The S3 option {name} is empty, or is not text.", "Give it a value, or leave it out.")
    return text.strip()


def _as_dict(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if not isinstance(value, Mapping):
        raise UsageError(f"The S3 option {name} is not a dict.", "On the command line, give it as a JSON object.")
    return dict(value)


def _config_arguments(value: Any) -> dict[str, Any]:
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    arguments = _as_dict("config_kwargs", value)
    arguments.pop("retries", None)  # The store does the retrying, and botocore's tries would multiply its own.
    try:
        Config(**arguments)
    except (TypeError, AttributeError, BotoCoreError) as error:
        raise UsageError(f"config_kwargs is wrong: {error}.", "Give arguments of botocore.config.Config.") from None
    return arguments


def server_name(settings: Settings) -> str:
    """Returns one name for all spellings of the endpoint. It is "" for AWS, whose buckets have names of their own."""
    try:
        url = urlsplit(settings.endpoint_url or _configured_endpoint(settings))
        host, port = url.hostname or "", url.port
    except ValueError:
        raise UsageError("The S3 endpoint is not a URL.", ENDPOINT_EXAMPLE) from None
    if host.endswith(".amazonaws.com") and {"s3", "s3-accelerate", "s3-fips"} & set(host.split(".")):
        return ""
    host = "127.0.0.1" if host == "localhost" else host
    return host + ("" if port in (None, 80, 443) else f":{port}") + quote(url.path.rstrip("/"), safe="")


def _configured_endpoint(settings: Settings) -> str:
    """Looks where boto3 does. Asking a client would look for credentials too, which may take seconds."""
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    with suppress(BotoCoreError):  # The first request reports a wrong profile.
        session = Session(include_builtin_handlers=False, profile=settings.profile)
        ignored = settings.config_kwargs.get("ignore_configured_endpoint_urls")
        if session.get_config_variable("ignore_configured_endpoint_urls") if ignored is None else ignored:
            return ""
        profile = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
        return str(
            os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL")
            or services.get("s3", {}).get("endpoint_url")
            or profile.get("endpoint_url", "")
        )
    return ""
