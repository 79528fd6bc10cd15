"""Defines `aiinfra layouts`."""

from dataclasses import asdict

import click

import aiinfra_data
from aiinfra_data.cli.running import Argument, Outcome, command


@command
@click.argument("name", cls=Argument, meaning="Print this layout's TOML file, to start your own from.", required=False)
def layouts(name: str | None) -> Outcome:
    """List the well-known datasets that `aiinfra-pack --layout NAME` reads, or print the layout of one."""
    if name is not None:
        from aiinfra_data.sources.description.shipped import shipped_layout

        layout = shipped_layout(name)
        return Outcome(asdict(layout), layout.text.rstrip())
    listed = aiinfra_data.layouts()
    width = max(len(each.name) for each in listed) + 2
    lines = [f"{each.name:<{width}}{each.about}" for each in listed]
    return Outcome({"layouts": list(map(asdict, listed))}, "\n".join(lines))
