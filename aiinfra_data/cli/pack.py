"""Defines `aiinfra pack`, and the two later steps of a pack by a job array."""

from typing import TYPE_CHECKING, Any

import click

import aiinfra_data
from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import (
    PATH,
    Outcome,
    SectionStart,
    argument,
    class_list,
    command,
    contents,
    counted,
    note,
    offers_data,
    report_data,
    show_early,
    table,
)
from aiinfra_data.cli.storage import (
    DESTINATION,
    STORAGE,
    destination_option,
    printed_flags,
    source_option,
    storage_option,
)
from aiinfra_data.errors import one_line, shell_command, some_of

if TYPE_CHECKING:
    from aiinfra_data import PackReport

SOME_SKIPPED = 3
_MOST_NOTES, _MOST_FIELDS = 20, 12


@command
@argument(
    "sources",
    "Pack these folders, archives, files of arrays, tables or datasets. Each is a path or a URL.",
    metavar="SRC...",
    nargs=-1,
    required=True,
)
@click.option(
    "-o",
    "--output",
    cls=SectionStart,
    heading="The dataset",
    type=PATH,
    help="Write the dataset to this folder or URL. The default is ./<name of SRC>-<format>.",
)
@click.option(
    "--format",
    type=click.Choice(["wds", "parquet", "lmdb", "tfrecord"]),
    default="wds",
    show_default=True,
    help="Write the shards as WebDataset tars, Parquet files, LMDB databases or TFRecord files.",
)
@click.option(
    "--shard", "shard_size", metavar="SIZE", default="128MB", show_default=True, help="Make no shard larger than this."
)
@click.option("--pad", is_flag=True, help="Pad every shard but the last of each split to exactly the size of --shard.")
@click.option(
    "--shuffle/--no-shuffle",
    default=True,
    help="Shuffle the samples of each split, which is the default, or keep their order.",
)
@click.option("--seed", default=0, show_default=True, help="Seed the shuffle, and the random numbers of --map.")
@click.option(
    "--layout",
    cls=SectionStart,
    heading="Samples, labels and splits",
    metavar="NAME|FILE",
    multiple=True,
    type=PATH,
    help="Read the source as this well-known dataset, or as this TOML file describes it. `aiinfra layouts` lists the "
    "names. TOML in braces serves as a file. The options below add to it.",
)
@click.option(
    "--field",
    "fields",
    metavar="NAME=PATTERN",
    multiple=True,
    help="Fill the field NAME from the files that match PATTERN, as in 'mask=seg/{id}.png'. Repeat the option for "
    "more fields, or for more patterns of one field. The fields are then not guessed. With NAME[], as in "
    "'frames[]={id}/*.jpg', the files with equal captures are one list.",
)
@click.option(
    "--table",
    "tables",
    metavar="PATTERN",
    multiple=True,
    type=PATH,
    help="Add the columns of this table to the files that its rows name. If the pattern holds {split}, the table's "
    "name gives the split. The option may be repeated.",
)
@click.option(
    "--rows",
    metavar="PATTERN",
    multiple=True,
    help="Make a sample of each row of the source's tables that match PATTERN. The option may be repeated.",
)
@click.option(
    "--list",
    "lists",
    metavar="COLUMN",
    multiple=True,
    help="Make one field of the lists in this column: of their bytes or arrays, or of the files that they name. The "
    "option may be repeated.",
)
@click.option(
    "--label",
    metavar="folder|none|COLUMN",
    help="Take each sample's label from its folder or from this column, or give it none. With folder+COLUMN, the "
    "folder labels the samples that the column does not. By default this is guessed.",
)
@click.option(
    "--classes",
    metavar="FILE",
    type=PATH,
    help="Number the classes as this file lists them, one name on each line, from 0.",
)
@click.option(
    "--splits",
    metavar="LEVEL|COLUMN|none",
    help="Take the splits from the folders at this level, counted from 1, or from this column, or make none. By "
    "default folders with names such as train and val are splits.",
)
@click.option("--other-split", metavar="NAME", help="Put the samples that are in no split into this one.")
@click.option(
    "--holdout",
    metavar="NAME=SHARE",
    multiple=True,
    help="Put this share of each class into the split NAME, as in val=10%, and the rest into train. The option may be "
    "repeated.",
)
@click.option(
    "--exclude",
    metavar="GLOB",
    multiple=True,
    help="Leave out the files and folders that match. The option may be repeated.",
)
@click.option(
    "--zip-encoding", metavar="NAME", help="Read the names in a zip that are not UTF-8 in this encoding, such as gbk."
)
@click.option(
    "--map",
    cls=SectionStart,
    heading="Preparing the samples",
    metavar="FILE.py:NAME",
    help="Pack what this function returns for each sample: a dict, None to drop it, or a list of dicts. NAME may be a "
    "class, which each worker calls once to get the function.",
)
@click.option("--check-images", is_flag=True, help="Decode each picture, and report the broken ones.")
@click.option(
    "--resize", metavar="PIXELS", type=int, help="Shrink each picture until its short side has this many pixels."
)
@click.option(
    "--pixels",
    is_flag=True,
    help="Store each picture as a decoded array, which takes more disk and far less CPU to read.",
)
@click.option(
    "--quality",
    default=90,
    show_default=True,
    help="Save resized JPEG and WebP pictures at this quality, from 1 to 100.",
)
@click.option(
    "--mask",
    "masks",
    metavar="FIELD",
    multiple=True,
    help="Treat this field as masks: keep its values, and turn it with its photo. By default this is guessed. The "
    "option may be repeated.",
)
@click.option(
    "--not-mask",
    "not_masks",
    metavar="FIELD",
    multiple=True,
    help="Treat this field as ordinary pictures, whatever it looks like. The option may be repeated.",
)
@click.option(
    "--max-pixels",
    metavar="N",
    default=178_956_970,
    show_default=True,
    help="When pictures are checked or resized, take one with more pixels than this for a bad file.",
)
@click.option(
    "--on-error",
    cls=SectionStart,
    heading="Bad files, reruns and appends",
    type=click.Choice(["fail", "skip"]),
    default="fail",
    show_default=True,
    help="Stop at a bad file, or leave it out, go on, and exit with status 3.",
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace a dataset in the output that was packed from another source or with other options.",
)
@click.option(
    "--append",
    is_flag=True,
    help="Add the samples that the dataset in the output lacks, in new shards. The source is read as the dataset's "
    "own was, unless other options are given.",
)
@click.option("--split", metavar="NAME", help="With --append, put the samples that have no split into this one.")
@click.option(
    "--include-removed", is_flag=True, help="With --append, also add samples that were removed from the dataset."
)
@click.option("--dry-run", is_flag=True, help="Print the plan and write nothing.")
@click.option(
    "--workers",
    cls=SectionStart,
    heading="Running the pack",
    type=int,
    help="Pack in this many processes. By default each CPU gets two, or one with --map, as far as memory allows.",
)
@click.option(
    "--scratch",
    type=PATH,
    help="Use this folder for sources that must be copied or unpacked first. The default is the system's temporary "
    "folder.",
)
@click.option(
    "--replication", type=int, help="Keep this many copies of each file on HDFS. By default the cluster decides."
)
@storage_option
@source_option
@destination_option
@click.option(
    "--engine",
    type=click.Choice(["local", "ray"]),
    default="local",
    show_default=True,
    help="Pack on this machine, or on a Ray cluster.",
)
@click.option(
    "--ray-address",
    metavar="HOST:PORT",
    help="Use the Ray cluster at this address. The default is RAY_ADDRESS, or else the cluster that runs on this "
    "machine.",
)
@click.option(
    "--tasks",
    metavar="N",
    type=int,
    help="Only plan the pack, for a job array of N tasks. Run pack-task in each task, and then pack-commit.",
)
def pack(sources: tuple[str, ...], **options: Any) -> Outcome:
    """Pack folders, archives, arrays, tables or other datasets into shards.

    Run the same command again to finish an interrupted pack, or to learn that the dataset is up to date. Most
    sources need no option, and pack says which one to add where its guess would be wrong.

    \b
    Examples:
      aiinfra-pack imagenet/
      aiinfra-pack photos.zip -o s3://data/photos --holdout val=10% --resize 256
      aiinfra-pack clips/ --field 'frames[]={label}/{id}/*.jpg' --dry-run
    """
    from aiinfra_data.sources.description.flags import OPTIONS, layout_of_options

    layout = layout_of_options(**{name: options.pop(name) for name in OPTIONS})
    images = aiinfra_data.ImageOptions(
        check=options.pop("check_images"),
        resize=options.pop("resize"),
        quality=options.pop("quality"),
        masks=options.pop("masks"),
        not_masks=options.pop("not_masks"),
        max_pixels=options.pop("max_pixels"),
        pixels=options.pop("pixels"),
    )
    report = aiinfra_data.pack(sources, layout=layout, images=images, on_plan=_show_plan, **options)
    if report.status == "awaiting tasks":
        return _outcome(report, _next_steps(report, options["tasks"]))
    return _outcome(report, _summary(report))


@command
@argument("output", "Work on the pack that was planned into this folder or URL.", metavar="OUT")
@click.option(
    "--task", type=int, help="Do the task with this number, counted from 0. The default is SLURM_ARRAY_TASK_ID."
)
@click.option(
    "--workers",
    type=int,
    help="Pack in this many processes. By default there are two for each CPU, as far as memory allows.",
)
@storage_option
@source_option
@destination_option
def pack_task(output: str, **options: Any) -> Outcome:
    """Write one task's shards of a pack that was planned with --tasks."""
    written = aiinfra_data.pack_task(output, **options)
    return Outcome({"shards_written": written}, f"Wrote {counted(written, 'shard')}; this task is finished.")


@command
@argument("output", "Finish the pack that was planned into this folder or URL.", metavar="OUT")
@storage_option
@destination_option
def pack_commit(output: str, **options: Any) -> Outcome:
    """Make a dataset of the tasks' shards, or name the tasks that are missing."""
    report = aiinfra_data.pack_commit(output, **options)
    return _outcome(report, f"Committed {contents(report.samples, report.shards, report.bytes)}.")


def _outcome(report: "PackReport", text: str) -> Outcome:
    for name, reason in report.skipped:
        click.echo(one_line(f"Skipped {name}: {reason}"), err=True)
    status = SOME_SKIPPED if report.skipped and report.status != "awaiting tasks" else 0
    return Outcome(report_data(report) | {"offers": offers_data(report.offers, _command_to_redo())}, text, status)


def _command_to_redo() -> list[str]:
    """Returns the command to which an offer's flags are added. By then, this run's dataset is in the way."""
    context = click.get_current_context()
    is_free = any(map(context.params.get, ("overwrite", "dry_run", "append")))
    return [*context.meta["command"], *([] if is_free else ["--overwrite"])]


def _next_steps(report: "PackReport", tasks: int) -> str:
    task = shell_command(["aiinfra", "pack-task", report.output, *printed_flags()])
    commit = shell_command(["aiinfra", "pack-commit", report.output, *printed_flags(STORAGE, DESTINATION)])
    return f"Planned. Next:\n  sbatch --wait --array 0-{tasks - 1} --wrap {shell_command([task])}\n  {commit}"


def _show_plan(report: "PackReport") -> None:
    splits = ", ".join(f"{name} {count:,}" for name, count in report.splits.items())
    shards = counted(report.shards, f"{report.format} shard")
    # Decoded pictures take many times the room of their files, which the user should learn in time.
    is_decoded = click.get_current_context().params["pixels"]
    rows = {
        "Samples": f"{report.samples:,} ({splits})" if splits else f"{report.samples:,}",
        "Mapped": _map_counts(report.mapped) if report.mapped else "",
        "Known": f"{report.passed_over:,} more, which are passed over" if report.passed_over else "",
        "Fields": some_of(report.fields, _MOST_FIELDS),
        "Classes": class_list(report.classes),
        "Example": some_of([f"{name}={value}" for name, value in report.example.items()], _MOST_FIELDS),
        "Files": _file_counts(report) if report.files["found"] else "",
        "Size": _size(report) if is_decoded or report.parquet_bytes else "",
        "Scratch": format_size(report.scratch_bytes) if report.scratch_bytes else "",
        "Output": f"{report.output}: {shards} of at most {format_size(report.shard_size)}",
    }
    show_early(table(rows))
    for text in report.notes[:_MOST_NOTES]:
        note(text)
    if len(report.notes) > _MOST_NOTES:
        note(f"{len(report.notes) - _MOST_NOTES:,} more notes; --json gives them all.")
    for offer in report.offers:
        click.echo(offer.explain(_command_to_redo()), err=True)


def _size(report: "PackReport") -> str:
    size = format_size(report.bytes)
    if not report.parquet_bytes:
        return size
    flags = "--format parquet without --pad" if click.get_current_context().params["pad"] else "--format parquet"
    return f"{size}, more than twice the data; {flags} would take about {format_size(report.parquet_bytes)}"


def _map_counts(counts: dict[str, int]) -> str:
    given = (
        "{tried:,} samples" if counts["tried"] == counts["samples"] else "a trial on {tried:,} of {samples:,} samples"
    )
    return (given + " gave {made:,} ({dropped:,} dropped, {failed:,} failed)").format(**counts)


def _file_counts(report: "PackReport") -> str:
    reasons = some_of([f"{count:,} {reason}" for reason, count in report.left_out.items()], separator="; ")
    counts = "{found:,} found = {packed:,} packed + {extras:,} extras + {skipped:,} skipped".format(**report.files)
    return f"{counts} ({reasons})" if reasons else counts


def _summary(report: "PackReport") -> str:
    what = contents(report.samples, report.shards, report.bytes)
    skipped = f" Skipped {counted(len(report.skipped), 'file')}." if report.skipped else ""
    if report.status == "planned":
        return "Dry run: nothing was written."
    if click.get_current_context().params["append"]:
        nothing = "There were no new samples." if report.status == "appended" else "Already up to date."
        return f"Appended {what}, in {report.seconds:.1f} s.{skipped}" if report.samples else nothing + skipped
    if report.status == "up to date":
        return f"Already up to date: {what}.{skipped}"
    reused = report.shards - report.shards_written
    pace = f"{counted(reused, 'shard')} reused" if reused > 0 else f"{format_size(report.bytes / report.seconds)}/s"
    return f"Packed {what}, in {report.seconds:.1f} s ({pace}).{skipped}"
