"""Defines the flags that give a store its options, and keeps their secrets out of the commands that are printed."""

import os
from collections.abc import Sequence
from typing import Any

import click

from aiinfra_data.cli.storage_words import hide_secret, is_secret_option, parse_options
from aiinfra_data.errors import UsageError

STORAGE, SOURCE, DESTINATION = FLAGS = "--storage-option", "--source-option", "--destination-option"


def _parse(context: click.Context, option: click.Parameter, words: tuple[str, ...]) -> dict[str, Any]:
    context.meta[option.opts[0]] = list(map(hide_secret, words))
    try:
        return parse_options(words, os.environ)
    except UsageError as error:
        raise click.BadParameter(error.text) from None


def _option(flag: str, meaning: str) -> Any:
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
