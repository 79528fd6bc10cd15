"""Defines `aiinfra remove` and `aiinfra update`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import aiinfra_data
from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import PATH, Outcome, argument, command, counted, report_data, table
from aiinfra_data.cli.storage import storage_option
from aiinfra_data.errors import some_of

if TYPE_CHECKING:
    from aiinfra_data.packing.changing.report import ChangeReport

_SHARED = [
    click.option("--ignore-missing", is_flag=True, help="Pass over the keys that find no sample, instead of failing."),
    click.option("--dry-run", is_flag=True, help="Say what would change, and write nothing."),
    click.option("--workers", type=int, help="Write this many shards at once. By default the CPUs and memory decide."),
    click.option(
        "--replication",
        type=int,
        help="Keep this many copies of each new file on HDFS. By default the cluster decides.",
    ),
    storage_option,
]


def _shared_options(function: Callable[..., Outcome]) -> Callable[..., Outcome]:
    for option in reversed(_SHARED):
        function = option(function)
    return function


@command
@argument("dataset", "Change the packed dataset at this path or URL.")
@click.option(
    "--keys",
    metavar="FILE",
    type=PATH,
    required=True,
    help="Remove the samples that this file names: one key a line, or a table with a __key__ column. With -, they come "
    "from the standard input.",
)
@click.option("--split", metavar="NAME", help="Remove them from this split only. By default they leave every split.")
@click.option(
    "--drop-extra",
    "drop_extras",
    metavar="NAME",
    multiple=True,
    help="Take this extra, a kept file that is in no sample, out whole. It may be a glob, and may be repeated.",
)
@click.option(
    "--keep-extra",
    "keep_extras",
    metavar="NAME",
    multiple=True,
    help="Let this extra stay although it mentions a removed sample. It may be a glob, and may be repeated.",
)
@_shared_options
def remove(dataset: str, **options: Any) -> Outcome:
    """Take samples out of a dataset, with their rows in its kept tables.

    Only the shards that held them are rewritten, and the old ones are deleted. That cannot be undone. Run the same
    command again to finish an interrupted removal.
    """
    report = aiinfra_data.remove(dataset, **options)
    if report.status == "up to date":
        return Outcome(report_data(report), f"Already up to date: {report.dataset} holds none of these samples.")
    verb = "Would remove" if report.status == "planned" else "Removed"
    rows = {
        "Tables": some_of([f"{name} ({counted(count, 'row')})" for name, count in report.scrubbed_extras.items()]),
        "Dropped": some_of(report.dropped_extras),
    }
    return _outcome(report, f"{verb} {counted(report.samples, 'sample')} from {report.dataset}", rows)


@command
@argument("dataset", "Change the packed dataset at this path or URL.")
@click.option(
    "--table",
    metavar="FILE",
    type=PATH,
    required=True,
    help="Take the new values from this CSV, TSV, JSON, Parquet or Arrow file. Its column __key__ names the samples.",
)
@click.option("--split", metavar="NAME", help="Look for the keys in this split only.")
@click.option(
    "--labels",
    type=click.Choice(["names", "ids"]),
    help="Say what a label in digits is. It is needed only where some classes have numbers for names.",
)
@click.option("--add-classes", is_flag=True, help="Make a new class of each label that is none yet.")
@click.option("--clear-empty", is_flag=True, help="Let an empty cell take the value away, instead of leaving it.")
@_shared_options
def update(dataset: str, **options: Any) -> Outcome:
    """Set labels or other cells of a dataset from a table, or add a column.

    Only the shards in which a value changes are rewritten, and a new column rewrites them all. Run the same command
    again to finish an interrupted update.
    """
    report = aiinfra_data.update(dataset, **options)
    if report.status == "up to date":
        return Outcome(report_data(report), f"Already up to date: {report.dataset} holds these values.")
    verb = "Would update" if report.status == "planned" else "Updated"
    rows = {
        "Values": _counts(report.fields),
        "Adds": report.new_fields and f"{some_of(report.new_fields)}, for which every shard is rewritten",
        "Classes": report.new_classes and f"{len(report.new_classes):,} new: {some_of(report.new_classes)}",
    }
    return _outcome(report, f"{verb} {counted(report.samples, 'sample')} of {report.dataset}", rows)


def _outcome(report: "ChangeReport", headline: str, rows: dict[str, Any]) -> Outcome:
    is_plan = report.status == "planned"
    shards = f"{report.shards_replaced:,} of {report.shards:,} {'to replace' if is_plan else 'replaced'}"
    written = f"{format_size(report.bytes_written)} {'to write' if is_plan else 'written'}"
    ending = ". Nothing was written." if is_plan else f" in {report.seconds:.1f} s."
    details = table({"Splits": _counts(report.splits), **rows, "Shards": f"{shards}, {written}"})
    return Outcome(report_data(report), f"{headline}{ending}\n{details}")


def _counts(counts: dict[str, int]) -> str:
    return some_of([f"{name} {count:,}" for name, count in counts.items()], 8)
