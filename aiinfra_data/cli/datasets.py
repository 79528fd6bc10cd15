"""Defines `aiinfra info`, `ls`, `verify`, `unpack` and `index`."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import aiinfra_data
from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.info_text import describe
from aiinfra_data.cli.running import (
    FAILED,
    PATH,
    Outcome,
    argument,
    command,
    contents,
    counted,
    note,
    report_data,
    stream,
)
from aiinfra_data.cli.storage import source_option, storage_option, with_flags
from aiinfra_data.errors import some_of

if TYPE_CHECKING:
    from aiinfra_data import InfoReport, VerifyReport

_MOST_PROBLEMS = 100


@command
@argument("dataset", "Describe the packed dataset at this path or URL.")
@click.option(
    "--counts/--no-counts",
    default=None,
    help="Read all indexes to count the classes and the equal files, or read none. By default they are read if they "
    "take at most 256 MB on a local disk, or 32 MB in 500 files elsewhere.",
)
@storage_option
def info(dataset: str, **options: Any) -> Outcome:
    """Show a dataset's splits, samples, fields, classes, shards and changes."""
    return _describe(aiinfra_data.info(dataset, **options))


@command
@argument("dataset", "List the packed dataset at this path or URL.")
@click.option("--split", metavar="NAME", help="List only this split.")
@click.option(
    "--equal",
    is_flag=True,
    help="List only the samples whose picture, or other main file, equals another's. They come in groups, and the "
    "column copy is 0 for the first of each.",
)
@storage_option
def ls(dataset: str, **options: Any) -> Outcome:
    """List a dataset's samples as CSV: key, split, shard, numbers, size and checksum.

    Only the indexes are read. Filter or edit the list, and give it to `remove --keys`, `unpack --keys` or `update`.
    """
    from aiinfra_data.tools.listing import open_listing
    from aiinfra_data.tools.listing_text import csv_pieces, json_pieces

    listing = open_listing(dataset, **options)
    as_json = click.get_current_context().meta["json"]
    stream(json_pieces(listing) if as_json else csv_pieces(listing, for_terminal=sys.stdout.isatty()))
    return Outcome(None, "")


@command
@argument("dataset", "Check the packed dataset at this path or URL.")
@click.option(
    "--source",
    multiple=True,
    type=PATH,
    help="Also compare the dataset with this original. Give the option once for each source that was packed.",
)
@storage_option
@source_option
def verify(dataset: str, source: tuple[str, ...], **options: Any) -> Outcome:
    """Check every byte of a dataset against its checksum.

    With --source, the command also accounts for every file of the source, and says whether it can be deleted.
    """
    report = aiinfra_data.verify(dataset, source=source or None, **options)
    for text in report.notes:
        note(text)
    if report.ok:
        text = f"OK: {contents(report.samples, report.shards, report.bytes)}."
    else:
        listed = some_of(report.problems, _MOST_PROBLEMS, "\n")
        text = f"{listed}\nFailed: {counted(len(report.problems), 'problem')}."
    if report.source_files is not None:
        text += f" {_describe_source(report)}"
    elif not report.ok and source:
        text += " Keep the source."
    elif len(report.problems) > report.unfinished_change:
        text += " Stage again with --verify, or pack again with --overwrite."
    return Outcome(report_data(report), text, 0 if report.ok else FAILED)


def _describe_source(report: "VerifyReport") -> str:
    counts = (
        f"Files of the source: {report.restorable:,} restorable byte for byte, "
        f"{report.values_only:,} there as values only, {report.not_there:,} not there."
    )
    if report.can_delete_source:
        return f"{counts} The source can be deleted."
    if report.ok:
        return (
            f"{counts} Files that are there as values only cannot be had back themselves: keep them if you need them."
        )
    return f"{counts} Keep the source."


@command
@argument("dataset", "Unpack the dataset at this path or URL.")
@argument("folder", "Write the files into this local folder.", metavar="DIR")
@click.option(
    "--keys",
    metavar="FILE",
    type=PATH,
    help="Write only the samples that this file names: one key a line, or a table with a __key__ column. With -, they "
    "come from the standard input.",
)
@storage_option
def unpack(dataset: str, folder: str, **options: Any) -> Outcome:
    """Write a dataset's original files, with their names, into a folder.

    No file is ever replaced. If the command is interrupted, run it again to finish.
    """
    report = aiinfra_data.unpack(dataset, folder, **options)
    text = f"Unpacked {counted(report.files, 'file')}, {format_size(report.bytes)}, into {folder}."
    return Outcome(report_data(report), text)


@command
@argument("folder", "Index the uncompressed WebDataset tars at this path or URL.", metavar="DIR")
@click.option(
    "--splits",
    type=click.Choice(["none"]),
    help="Take all tars as one dataset. Otherwise folders with names such as train and val are splits.",
)
@storage_option
def index(folder: str, **options: Any) -> Outcome:
    """Make a dataset of another tool's tar shards, and leave them untouched."""
    return _describe(aiinfra_data.index(folder, **options))


def _describe(report: "InfoReport") -> Outcome:
    repack = report.repack and with_flags(report.repack)
    return describe(replace(report, repack=repack, notes=list(map(with_flags, report.notes))))
