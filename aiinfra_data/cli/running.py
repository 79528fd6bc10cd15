"""Holds what all commands share: `--json`, the help of their arguments, where output goes, and how a failure ends."""

import io
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, cast

import click

from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.storage import printed_arguments, refuse_stray_secrets, with_flags
from aiinfra_data.cli.storage_words import hide_secret, is_secret_option
from aiinfra_data.errors import (
    AiinfraError,
    AmbiguousSourceError,
    Offer,
    one_line,
    printable,
    shell_command,
    some_of,
    without_secrets,
)
from aiinfra_data.host.trouble import machine_trouble_explained

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
FAILED, INTERRUPTED = 1, 130
PATH = click.Path(readable=False)  # It may be a URL, so click does not check it. The shell still completes it.


class Outcome(NamedTuple):
    """A command prints `data` with `--json` and `text` without it, and then exits with `status`.

    A command that has printed its result by `stream` gives no data.
    """

    data: dict[str, Any] | None
    text: str
    status: int = 0


class Argument(click.Argument):
    """A positional argument has a `meaning`, which `--help` shows."""

    def __init__(self, *declarations: Any, meaning: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.meaning = meaning


class SectionStart(click.Option):
    """In `--help`, this option and those after it stand under a `heading` of their own."""

    def __init__(self, *declarations: Any, heading: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.heading = heading


class Command(click.Command):
    """Runs a function that returns an Outcome, and prints that outcome or the error."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{**options, "context_settings": SETTINGS})
        # The list of commands shows the whole first line, which click would otherwise cut short.
        self.short_help = (self.help or "").partition("\n")[0]
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        arguments = [each for each in self.params if isinstance(each, Argument)]
        with formatter.section("Arguments"):
            formatter.write_dl([(each.human_readable_name, each.meaning) for each in arguments])
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for option in self.get_params(ctx):
            heading = option.heading if isinstance(option, SectionStart) else heading
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        program = ["aiinfra-pack"] if self.name == "pack" else ctx.command_path.split()
        ctx.meta["command"] = [*program, *printed_arguments(self._without_separator(args))]
        refuse_stray_secrets(args, ctx)
        typed = list(args)  # Click empties the list that it parses.
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # Click repeats the words that it cannot place.
            message = error.format_message()
            for word in filter(is_secret_option, typed):
                message = message.replace(word, hide_secret(word))
            raise click.UsageError(without_secrets(message), ctx) from None

    def _without_separator(self, args: list[str]) -> list[str]:
        """Returns the same arguments with no `--`, after which the flags that a message adds would be paths."""
        options = [each for each in self.params if isinstance(each, click.Option) and not each.is_flag]
        flags_with_value = {flag for option in options for flag in option.opts}
        words = iter(enumerate(args))
        for position, word in words:
            if word == "--":
                paths = [f"./{path}" if path.startswith("-") else path for path in args[position + 1 :]]
                return [*args[:position], *paths]
            if word in flags_with_value:
                next(words, None)
        return args

    def invoke(self, ctx: click.Context) -> None:
        ctx.meta["json"] = as_json = ctx.params.pop("as_json")
        _prepare_process()
        try:
            with machine_trouble_explained():
                outcome = super().invoke(ctx)
            if as_json and outcome.data is not None:
                click.echo(json.dumps(outcome.data, indent=2))
            elif outcome.text:
                click.echo(printable(outcome.text))
        except AiinfraError as error:
            if isinstance(error, AmbiguousSourceError):
                message = error.explain(ctx.meta["command"])
            else:
                message = with_flags(error.text)
            click.echo(f"Error: {message}", err=True)
            if as_json:
                data: dict[str, Any] = {"error": message, "status": error.exit_status}
                if isinstance(error, AmbiguousSourceError):
                    data["offers"] = offers_data(error.offers, ctx.meta["command"])
                click.echo(json.dumps(data))
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted. Run the same command again to go on from here.", err=True)
            ctx.exit(INTERRUPTED)
        ctx.exit(outcome.status)


def _prepare_process() -> None:
    # A file's name need not be printable. Python's stderr escapes such names already.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    logging.basicConfig(format="Note: %(message)s")
    # Without this, importing numpy starts a thread for each CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A job that its scheduler stops cleans up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, _interrupt_once)


def _interrupt_once(*_: object) -> None:
    # A scheduler may signal the job and its process group, and the second signal would break off the clean-up.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def command(function: Callable[..., Outcome]) -> Command:
    return click.command(cls=Command)(function)


def argument(name: str, meaning: str, **settings: Any) -> Callable[[Callable[..., Outcome]], Callable[..., Outcome]]:
    """Declares a positional argument that takes a path or a URL."""
    return click.argument(name, cls=Argument, meaning=meaning, type=PATH, **settings)


def report_data(report: Any) -> dict[str, Any]:
    """Returns what `--json` prints for a report. A skipped file becomes an object, where JSON would make it a list."""
    data = asdict(report)
    if "skipped" in data:
        data["skipped"] = [skip._asdict() for skip in report.skipped]
    return data


def offers_data(offers: Sequence[Offer], command: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"command": without_secrets(shell_command([*command, *offer.flags])), "gives": offer.gives, **asdict(offer)}
        for offer in offers
    ]


def show_early(text: str) -> None:
    """Prints a result while the command still runs. With `--json` it goes to stderr, so that stdout stays JSON."""
    click.echo(printable(text), err=click.get_current_context().meta["json"])


def stream(pieces: Iterable[str]) -> None:
    """Prints a result that is too large to hold. It is UTF-8 whatever the locale, and is not made printable."""
    for piece in pieces:
        left = memoryview(piece.encode("utf-8", "backslashreplace"))
        while left:  # With PYTHONUNBUFFERED, a write may take only a part.
            left = left[sys.stdout.buffer.write(left) :]
    sys.stdout.buffer.flush()


def note(text: str) -> None:
    click.echo(f"Note: {one_line(with_flags(text))}", err=True)


def table(rows: dict[str, Any]) -> str:
    """Lines up names and values, and leaves out the rows whose value is empty."""
    return "\n".join(one_line(f"{name:<10}{value}") for name, value in rows.items() if value)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def contents(samples: int, shards: int, size: int) -> str:
    return f"{counted(samples, 'sample')} in {counted(shards, 'shard')}, {format_size(size)}"


def class_list(classes: list[str]) -> str:
    return f"{len(classes):,}: {some_of(classes)}" if classes else ""
