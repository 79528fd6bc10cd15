"""Reads the KEY=VALUE words of the storage flags, and hides the secrets in them. No message here repeats a value."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from aiinfra_data.errors import UsageError, without_secrets

HIDDEN = "***"
_WORD = re.compile(r"([A-Za-z_][\w-]*(?:\.[\w:/-]+?)*)(:?=)(.*)", re.S)
_VARIABLE = re.compile(r"env:([A-Za-z_]\w*)")
_OBJECT = re.compile(r"""\s*\{\s*["'}]""")
_HADOOP_PREFIXES = {"dfs", "fs", "ha", "hadoop", "io", "ipc", "net"}
_NUMBER_NAME = re.compile(r"(?:.*_)?(?:port|timeout|size|retries|attempts|connections)")
_SECRET_NAME = re.compile(
    r"key|secret|token|pass|pwd|auth(?!entication)|cred|signature|sas(?!l)|cookie|header|connection_string|ticket|jwt"
    r"|bearer|login|private",
    re.I,
)
_FILE_NAME = re.compile(r"(?:file|filename|path)$", re.I)


def parse_options(words: Iterable[str], environment: Mapping[str, str]) -> dict[str, Any]:
    """Returns the options that the words spell. Of two words with one key, the later one holds."""
    options: dict[str, Any] = {}
    for word in words:
        match = _WORD.fullmatch(word)
        if not match:
            raise UsageError("A storage option is written KEY=VALUE, with no space.", "For example: anon=true.")
        key, sign, text = match.groups()
        *holders, name = _path(key)
        level = options
        for holder in holders:
            level = level.setdefault(holder, {})
            if not isinstance(level, dict):
                raise UsageError(f"{key} is a part of {holder}, which has a plain value already.", "Leave one out.")
        value = _value(key, name, sign, _text(key, text, environment))
        has_parts = isinstance(value, dict) and isinstance(level.get(name), dict)
        level[name] = {**level[name], **value} if has_parts else value
    return options


def _path(key: str) -> list[str]:
    """Splits a key at its dots, except for those in the name of a Hadoop setting."""
    parts = key.split(".")
    last = next((place for place, part in enumerate(parts) if part in _HADOOP_PREFIXES), len(parts) - 1)
    return [*parts[:last], ".".join(parts[last:])]


def _text(key: str, text: str, environment: Mapping[str, str]) -> str:
    if HIDDEN in (text, *re.findall(r"://(\*+)@", text)):
        raise UsageError(
            f"The value of {key} was hidden when this command was printed.",
            f"Put it back, or take it from a variable with {key}=env:NAME.",
        )
    if not (variable := _VARIABLE.fullmatch(text)):
        return text
    if not environment.get(variable[1]):
        raise UsageError(f"{key} is to come from the variable {variable[1]}, which is not set or empty.", "Export it.")
    return environment[variable[1]]


def _value(key: str, name: str, sign: str, text: str) -> Any:
    if sign == ":=" or _OBJECT.match(text):
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"The value of {key} is not JSON: {error.msg} at character {error.pos + 1}.",
                "Put text in double quotes, and the whole word in single quotes for the shell.",
            ) from None
    if text in ("true", "True", "false", "False"):
        return text.lower() == "true"
    # Only its name tells a number from a secret that looks like one.
    if "." not in name and _NUMBER_NAME.fullmatch(name) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return text


def hide_secret(word: str) -> str:
    """Returns a KEY=VALUE word as it may be printed."""
    match = _WORD.fullmatch(word)
    if not match:
        return HIDDEN
    key, sign, text = match.groups()
    if _VARIABLE.fullmatch(text) or text.lower() in ("true", "false"):
        return word
    names = [key, *re.findall(r"""["']([^"']*)["']\s*:""", text)]
    return f"{key}{sign}{HIDDEN if any(map(_is_secret_name, names)) else without_secrets(text)}"


def hide_secrets(value: Any, name: str = "") -> Any:
    """Returns parsed options as they may be printed."""
    if _is_secret_name(name) and not isinstance(value, bool):
        return HIDDEN
    if isinstance(value, dict):
        return {key: hide_secrets(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(hide_secrets, value))
    return without_secrets(value) if isinstance(value, str) else value


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _FILE_NAME.search(name)


def is_secret_option(word: str) -> bool:
    """Says whether a word has the form KEY=VALUE and holds a secret."""
    return bool(_WORD.fullmatch(word)) and hide_secret(word) != word
