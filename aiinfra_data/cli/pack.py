"""`aiinfra pack`, and the two later steps of a pack by a job array."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import PATH, Outcome, command, contents, counted, note, show, table, wants_json
from aiinfra_data.errors import UsageError, some_of

if TYPE_CHECKING:
    from aiinfra_data.packing.report import PackReport

SOME_SKIPPED = 3
_MOST_NOTES = 20


@command
@click.argument("sources", metavar="SRC...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, help="A folder or URL.  [default: ./<name of SRC>-<format>]")
@click.option("--format", type=click.Choice(["wds", "parquet", "lmdb"]), default="wds", show_default=True)
@click.option("--shard", "shard_size", metavar="SIZE", default="128MB", show_default=True, help="No shard is larger.")
@click.option("--pad", is_flag=True, help="Make all shards but a split's last exactly that size.")
@click.option("--shuffle/--no-shuffle", default=True, help="Shuffle each split's samples.  [default: on]")
@click.option("--seed", default=0, show_default=True, help="Of the shuffle.")
@click.option(
    "--field",
    "fields",
    metavar="NAME=PATTERN",
    multiple=True,
    help="Such as 'mask=seg/{id}.png'. Replaces the guesses.",
)
@click.option(
    "--table",
    "tables",
    metavar="PATTERN",
    multiple=True,
    type=PATH,
    help="Join a table; {split} in it gives the split.",
)
@click.option("--label", metavar="folder|none|COLUMN", help="Where the label comes from.")
@click.option("--classes", metavar="FILE", type=PATH, help="Class names, one a line, that fix the ids.")
@click.option("--splits", metavar="LEVEL|none", help="The folder level, from 1, that names the splits.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out these files or folders.")
@click.option("--zip-encoding", metavar="NAME", help="Of names in a zip that are not UTF-8, such as gbk.")
@click.option("--check-images", is_flag=True, help="Decode each picture, and report the broken ones.")
@click.option("--resize", metavar="PIXELS", type=int, help="Shrink the short side of each picture to this.")
@click.option("--quality", default=90, show_default=True, help="Of resized JPEGs.")
@click.option(
    "--on-error", type=click.Choice(["fail", "skip"]), default="fail", help="skip: leave bad files out and exit 3."
)
@click.option("--overwrite", is_flag=True, help="Replace a different pack in the output.")
@click.option("--dry-run", is_flag=True, help="Print the plan and write nothing.")
@click.option("--workers", type=int, help="Processes.  [default: by CPUs and memory]")
@click.option("--scratch", type=PATH, help="For sources that must be unpacked first.  [default: the temporary folder]")
@click.option("--replication", type=int, help="On HDFS.  [default: the cluster's]")
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local", show_default=True)
@click.option("--ray-address", metavar="HOST:PORT", help="[default: RAY_ADDRESS, or the cluster of this machine]")
@click.option("--tasks", metavar="N", type=int, help="Only plan, for a job array of N tasks. See pack-task.")
def pack(sources: tuple[str, ...], fields: tuple[str, ...], check_images: bool, **options: Any) -> Outcome:
    """Pack folders, archives, HDF5 files or other datasets into shards.

    Run again, it finishes an interrupted pack or says that all is up to date.
    """
    from aiinfra_data import ImageOptions, Layout, pack

    layout = {name: options.pop(name) for name in ("tables", "label", "classes", "splits", "exclude", "zip_encoding")}
    images = ImageOptions(check=check_images, resize=options.pop("resize"), quality=options.pop("quality"))
    report = pack(
        sources, layout=Layout(fields=_patterns(fields), **layout), images=images, on_plan=_show_plan, **options
    )
    return _outcome(
        report, _next_steps(report, options["tasks"]) if report.status == "awaiting tasks" else _summary(report)
    )


@command
@click.argument("output", metavar="OUT", type=PATH)
@click.option("--task", type=int, help="From 0.  [default: SLURM_ARRAY_TASK_ID]")
@click.option("--workers", type=int, help="Processes.  [default: by CPUs and memory]")
def pack_task(output: str, task: int | None, workers: int | None) -> Outcome:
    """Write one task's shards of a pack that was planned with --tasks."""
    from aiinfra_data import pack_task

    written = pack_task(output, task, workers=workers)
    return Outcome({"shards_written": written}, f"Wrote {counted(written, 'shard')}; this task is finished.")


@command
@click.argument("output", metavar="OUT", type=PATH)
def pack_commit(output: str) -> Outcome:
    """Make a dataset of the tasks' shards, or name the tasks that are missing."""
    from aiinfra_data import pack_commit

    report = pack_commit(output)
    return _outcome(report, f"Committed {contents(report.samples, report.shards, report.bytes)}.")


def _outcome(report: "PackReport", text: str) -> Outcome:
    for name, reason in report.skipped:
        show(f"Skipped {name}: {reason}", err=True)
    data = asdict(report) | {"skipped": [skip._asdict() for skip in report.skipped]}
    return Outcome(data, text, SOME_SKIPPED if report.skipped and report.status != "awaiting tasks" else 0)


def _next_steps(report: "PackReport", tasks: int) -> str:
    task, commit = (shlex.join(["aiinfra", step, report.output]) for step in ("pack-task", "pack-commit"))
    return f"Planned. Next:\n  sbatch --wait --array 0-{tasks - 1} --wrap {shlex.quote(task)}\n  {commit}"


def _patterns(fields: tuple[str, ...]) -> dict[str, str]:
    patterns = dict(field.partition("=")[::2] for field in fields)
    if len(patterns) < len(fields) or not all(patterns.values()):
        raise UsageError(
            "Each --field needs a name of its own and a pattern.", "For example: --field 'image=img/{id}.jpg'"
        )
    return patterns


def _show_plan(report: "PackReport") -> None:
    splits = ", ".join(f"{name} {count:,}" for name, count in report.splits.items())
    shards = counted(report.shards, f"{report.format} shard")
    rows = {
        "Samples": f"{report.samples:,}" + (splits and f" ({splits})"),
        "Fields": some_of(report.fields, 12),
        "Classes": report.classes and f"{len(report.classes):,}: {some_of(report.classes)}",
        "Example": some_of([f"{name}={value}" for name, value in report.example.items()], 12),
        "Files": report.files["found"] and _books(report),
        "Scratch": report.scratch_bytes and format_size(report.scratch_bytes),
        "Output": f"{report.output}: {shards} of at most {format_size(report.shard_size)}",
    }
    show(table(rows), err=wants_json())
    for text in report.notes[:_MOST_NOTES]:
        note(text)
    if report.notes[_MOST_NOTES:]:
        note(f"{len(report.notes) - _MOST_NOTES:,} more notes; --json gives them all.")


def _books(report: "PackReport") -> str:
    reasons = some_of([f"{count:,} {reason}" for reason, count in report.left_out.items()], separator="; ")
    books = "{found:,} found = {packed:,} packed + {extras:,} extras + {skipped:,} skipped".format(**report.files)
    return books + (reasons and f" ({reasons})")


def _summary(report: "PackReport") -> str:
    what = contents(report.samples, report.shards, report.bytes)
    skipped = f" Skipped {counted(len(report.skipped), 'file')}." if report.skipped else ""
    if report.status == "planned":
        return "Dry run: nothing was written."
    if report.status == "up to date":
        return f"Already up to date: {what}.{skipped}"
    reused = report.shards - report.shards_written
    pace = f"{counted(reused, 'shard')} reused" if reused > 0 else f"{format_size(report.bytes / report.seconds)}/s"
    return f"Packed {what}, in {report.seconds:.1f} s ({pace}).{skipped}"
