"""Defines the flags that give a store its options, and keeps their secrets out of the commands that are printed."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from aiinfra_data.cli.storage_words import hide_secret, is_secret_option, parse_options
from aiinfra_data.errors import UsageError, shell_command, without_secrets

STORAGE, SOURCE, DESTINATION = "--storage-option", "--source-option", "--destination-option"
FLAGS = (STORAGE, SOURCE, DESTINATION)
_COMMAND_ON_URL = re.compile(
    r"\baiinfra[- ](?:pack|verify|ls|remove|update) '?([a-z][\w+.:-]*://[^\s'`]*)'?(?![^\s`]| --storage-option)"
)


def _parse(context: click.Context, option: click.Parameter, words: tuple[str, ...]) -> dict[str, Any]:
    context.meta[option.opts[0]] = list(map(hide_secret, words))
    try:
        return parse_options(words, os.environ)
    except UsageError as error:
        raise click.BadParameter(error.text) from None


def _option(flag: str, meaning: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    name = f"{flag.removeprefix('--').replace('-', '_')}s"
    return click.option(flag, name, metavar="KEY=VALUE", multiple=True, callback=_parse, help=meaning)


storage_option = _option(
    STORAGE,
    "Reach URLs with this setting, as in endpoint_url=https://host:9000. With secret=env:NAME, the value comes from "
    "that environment variable. The option may be repeated.",
)
source_option = _option(SOURCE, "Like --storage-option, and for the source only.")
destination_option = _option(DESTINATION, "Like --storage-option, and for the destination only.")


def printed_flags(*flags: str) -> list[str]:
    """Returns the words with which the running command was given these flags, or all three, with secrets hidden."""
    given = click.get_current_context().meta
    return [word for flag in flags or FLAGS for value in given.get(flag, ()) for word in (flag, value)]


def with_flags(text: str) -> str:
    """Gives each command that the text proposes for a URL the options with which the running command reached it."""

    def completed(command: re.Match[str]) -> str:
        values = printed_flags(STORAGE, *_own_flag(command[1]))[1::2]
        return " ".join([command[0], *(shell_command([STORAGE, value]) for value in values)])

    return _COMMAND_ON_URL.sub(completed, text)


def _own_flag(url: str) -> list[str]:
    """Returns the flag of the side that a URL lies on, if it has one."""
    given = click.get_current_context().params
    sides = {"dataset": [], "source": [SOURCE], "destination": [DESTINATION], "output": [DESTINATION]}
    for name, flags in sides.items():
        if isinstance(place := given.get(name), str) and f"{url}/".startswith(f"{without_secrets(place).rstrip('/')}/"):
            return flags
    return [SOURCE]


def printed_arguments(arguments: Sequence[str]) -> list[str]:
    """Returns a command's arguments with the secrets of its storage flags hidden."""
    printed = list(arguments)
    for place, word in enumerate(arguments):
        flag, sign, value = word.partition("=")
        if place and arguments[place - 1] in FLAGS:
            printed[place] = hide_secret(word)
        elif flag in FLAGS and sign:
            printed[place] = f"{flag}={hide_secret(value)}"
    return printed


def refuse_stray_secrets(arguments: Sequence[str], context: click.Context) -> None:
    """Fails if a secret follows a storage option, where it would be taken for a path and shown in an error."""
    option = None
    for before, word in zip(["", *arguments], arguments, strict=False):
        flag, _, value = word.partition("=")
        if before in FLAGS or flag in FLAGS:
            option = word if before in FLAGS else value
        elif word.startswith("-"):
            option = None
        elif option is not None and not os.path.exists(word):
            lacks_its_secret = not option.partition("=")[2] and is_secret_option(option)
            if lacks_its_secret or is_secret_option(word):
                raise click.UsageError("Give each storage option its own flag, and put no space after its =.", context)
