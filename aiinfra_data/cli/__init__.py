"""Defines the `aiinfra` program. Commands import what they need only when they run, so that `--help` is instant."""

import click

from aiinfra_data.cli.changes import remove, update
from aiinfra_data.cli.datasets import index, info, ls, unpack, verify
from aiinfra_data.cli.layouts import layouts
from aiinfra_data.cli.pack import pack, pack_commit, pack_task
from aiinfra_data.cli.running import SETTINGS
from aiinfra_data.cli.stage import stage
from aiinfra_data.cli.tools import bench, doctor, preview


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    commands=[
        pack,
        layouts,
        stage,
        info,
        ls,
        verify,
        unpack,
        remove,
        update,
        index,
        preview,
        doctor,
        bench,
        pack_task,
        pack_commit,
    ],
    context_settings=SETTINGS,
)
@click.version_option(package_name="aiinfra-data")
def main() -> None:
    """Pack many small files into a few large ones, called shards, copy them to where training runs, and check them.

    Run `aiinfra COMMAND --help` to see what a command takes.
    """
