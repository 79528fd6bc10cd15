"""Defines `aiinfra stage`."""

from typing import Any

import click

import aiinfra_data
from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import Outcome, argument, command, contents, report_data
from aiinfra_data.cli.storage import destination_option, source_option, storage_option


@command
@argument("source", "Copy the packed dataset at this path or URL.", metavar="SRC")
@argument("destination", "Put the copy in this folder or at this URL.", metavar="DST")
@click.option(
    "--split",
    metavar="NAME",
    multiple=True,
    help="Copy only this split. The option may be repeated. By default all splits are copied.",
)
@click.option(
    "--part",
    metavar="I/N|auto",
    help="Copy only share I of N equal shares, counted from 0, for data that is too large for one node. With auto, "
    "torchrun or SLURM says which share is this node's.",
)
@click.option(
    "--prefetch", metavar="SIZE", default="64MB", show_default=True, help="Read this much of a file at a time."
)
@click.option("--bandwidth", metavar="SIZE", help="Copy at most this much in a second. By default there is no limit.")
@click.option(
    "--workers", type=int, help="Copy this many files at once. The default is 8, or fewer if memory is short."
)
@click.option(
    "--replication", type=int, help="Keep this many copies of each file on HDFS. By default the cluster decides."
)
@storage_option
@source_option
@destination_option
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace another dataset or part that was staged there, or undo the copy's own changes.",
)
@click.option("--verify", is_flag=True, help="Read the files that are already there, and mend any damage.")
def stage(source: str, destination: str, **options: Any) -> Outcome:
    """Copy a packed dataset from one place to another, and check every byte.

    Run the same command again to finish an interrupted copy, to copy what has changed since, or to learn that the
    copy is up to date.
    """
    report = aiinfra_data.stage(source, destination, **options)
    what = contents(report.samples, report.shards, report.bytes)
    if report.part:
        what += f" (part {report.part})"
    if report.status == "up to date":
        return Outcome(report_data(report), f"Already up to date: {what}.")
    pace = f"{format_size(report.bytes_copied / report.seconds)}/s"
    if report.bytes_kept:
        pace = f"{format_size(report.bytes_kept)} was there already"
    return Outcome(report_data(report), f"Staged {what}, to {report.destination} in {report.seconds:.1f} s ({pace}).")
