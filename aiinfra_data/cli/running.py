"""What all commands share: `--json`, where output goes, and how a failure ends."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from aiinfra_data.base.sizes import format_size
from aiinfra_data.errors import AiinfraError, AmbiguousSourceError

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
INTERRUPTED = 130
PATH = click.Path(readable=False)  # Or a URL. Unchecked, but completed by the shell.


class Outcome(NamedTuple):
    data: dict[str, Any]
    text: str
    status: int = 0


class Command(click.Command):
    """Its function returns an Outcome."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{**options, "context_settings": SETTINGS})
        self.short_help = (self.help or "").partition("\n")[0]  # Wrapped, where click would cut it short.
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = [*ctx.command_path.split(), *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        ctx.meta["json"] = as_json = ctx.params.pop("as_json")
        logging.basicConfig(format="Note: %(message)s")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or importing numpy starts a thread for each CPU.
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop cleans up as Ctrl-C does.
        try:
            outcome = super().invoke(ctx)
            if as_json or outcome.text:
                show(json.dumps(outcome.data, indent=2) if as_json else outcome.text)
        except AiinfraError as error:
            message = error.explain(ctx.meta["command"]) if isinstance(error, AmbiguousSourceError) else error.text
            show(f"Error: {message}", err=True)
            if as_json:
                show(json.dumps({"error": message, "status": error.exit_status}))
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            show("Interrupted. Run the same command again to go on from here.", err=True)
            ctx.exit(INTERRUPTED)
        ctx.exit(outcome.status)


def command(function: Callable[..., Outcome]) -> Command:
    return click.command(cls=Command)(function)


def wants_json() -> bool:
    return bool(click.get_current_context().meta["json"])


def show(text: str, *, err: bool = False) -> None:
    """File names need not be printable."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def note(text: str) -> None:
    show(f"Note: {text}", err=True)


def table(rows: dict[str, Any]) -> str:
    """Rows with an empty value are left out."""
    return "\n".join(f"{name:<10}{value}" for name, value in rows.items() if value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def contents(samples: int, shards: int, size: int) -> str:
    return f"{counted(samples, 'sample')} in {counted(shards, 'shard')}, {format_size(size)}"
