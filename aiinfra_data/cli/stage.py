"""`aiinfra stage`."""

from dataclasses import asdict
from typing import Any

import click

from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import PATH, Outcome, command, contents


@command
@click.argument("source", metavar="SRC", type=PATH)
@click.argument("destination", metavar="DST", type=PATH)
@click.option("--split", metavar="NAME", multiple=True, help="Only this split.  [default: all]")
@click.option("--part", metavar="I/N|auto", help="Only this node's share, counted from 0. auto asks torchrun or SLURM.")
@click.option("--prefetch", metavar="SIZE", default="64MB", show_default=True, help="Of each read.")
@click.option("--bandwidth", metavar="SIZE", help="At most this much a second.")
@click.option("--workers", type=int, help="Files copied at once.  [default: 8]")
@click.option("--replication", type=int, help="On HDFS.  [default: the cluster's]")
@click.option("--overwrite", is_flag=True, help="Replace another dataset or part that was staged there.")
@click.option("--verify", is_flag=True, help="Read what is already there, and mend any damage.")
def stage(source: str, destination: str, **options: Any) -> Outcome:
    """Copy a packed dataset between any two stores, checking every byte.

    Run again, it finishes an interrupted copy or says that all is up to date.
    """
    from aiinfra_data import stage

    report = stage(source, destination, **options)
    what = contents(report.samples, report.shards, report.bytes) + (f" (part {report.part})" if report.part else "")
    if report.status == "up to date":
        return Outcome(asdict(report), f"Already up to date: {what}.")
    pace = f"{format_size(report.bytes_copied / report.seconds)}/s"
    if report.bytes_kept:
        pace = f"{format_size(report.bytes_kept)} was there already"
    return Outcome(asdict(report), f"Staged {what}, to {report.destination} in {report.seconds:.1f} s ({pace}).")
