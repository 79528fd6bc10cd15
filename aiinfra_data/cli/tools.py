"""Defines `aiinfra doctor`, `bench` and `preview`."""

import textwrap
from typing import TYPE_CHECKING, Any, TextIO

import click
from click.core import ParameterSource

from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import FAILED, PATH, Outcome, argument, command, counted, note, report_data, show_early
from aiinfra_data.cli.storage import storage_option, with_flags
from aiinfra_data.cli.storage_words import hide_secrets
from aiinfra_data.errors import without_secrets

if TYPE_CHECKING:
    from aiinfra_data.tools.doctor.checks import Check

_POSITIVE, _SECONDS = click.IntRange(1), click.FloatRange(0, min_open=True)


@command
@argument(
    "path",
    "Check the storage and the data at this path or URL. The default is the current folder's disk.",
    required=False,
)
@click.option(
    "--workers",
    type=_POSITIVE,
    default=4,
    show_default=True,
    help="Assume that each rank will start this many DataLoader workers.",
)
@click.option(
    "--ranks",
    type=_POSITIVE,
    help="Assume that this many training processes will read the dataset. By default they are as many as in this job.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=_SECONDS,
    default=15,
    show_default=True,
    help="Wait this long for all ranks to finish the network test.",
)
@click.option(
    "--explain",
    "log",
    metavar="LOG",
    type=click.File(errors="replace"),
    help="Run no checks, and explain the well-known errors in this training log. Give - to read it from stdin.",
)
@storage_option
def doctor(
    path: str | None,
    workers: int,
    ranks: int | None,
    timeout: float,
    log: TextIO | None,
    storage_options: dict[str, Any],
) -> Outcome:
    """Check that the memory, the storage and the network are fit for training.

    Under torchrun or srun, the command also times an all-reduce and compares the ranks. It exits with status 1 if a
    check fails.
    """
    from aiinfra_data.host.launchers import detect_rank
    from aiinfra_data.tools.doctor.examination import examine
    from aiinfra_data.tools.doctor.logs import explain_log

    if log:
        rank, sections = 0, {"log": explain_log(log)}
    else:
        rank, sections = detect_rank().number, examine(path, workers, ranks, timeout, storage_options)
        sections["storage"] = [check._replace(remedy=with_flags(check.remedy)) for check in sections["storage"]]
    checks = [{"section": name, **check._asdict()} for name, section in sections.items() for check in section]
    failed = sum(check["status"] == "fail" for check in checks)
    lines = []
    if log:
        lines = [_describe(check) for check in sections["log"]] or ["None of the well-known errors is in this log."]
    elif rank > 0:
        # The first rank prints the whole report, so the others print only what failed on their own machines.
        own = [*sections["memory"], *sections["storage"]]
        lines = [f"Rank {rank}:\n{_describe(check)}" for check in own if check.status == "fail"]
    else:
        for name, section in sections.items():
            lines += [name.title(), *map(_describe, section)]
        lines.append(f"{counted(failed, 'check')} failed." if failed else "No check failed.")
    return Outcome({"ok": not failed, "rank": rank, "checks": checks}, "\n".join(lines), FAILED if failed else 0)


@command
@argument("dataset", "Read the packed dataset at this path or URL.")
@click.option("--split", metavar="NAME", help="Read this split. The default is the largest one.")
@click.option("--batch", type=_POSITIVE, default=64, show_default=True, help="Put this many samples in a batch.")
@click.option(
    "--decode/--no-decode",
    default=None,
    help="Decode and crop pictures as training would, or only read their bytes. By default they are decoded if the "
    "first sample has one.",
)
@click.option(
    "--against",
    metavar="SRC",
    type=PATH,
    help="Also read the loose files in this folder, from which the dataset was packed, and compare the speeds.",
)
@click.option(
    "--step-ms",
    metavar="MS",
    type=_SECONDS,
    help="Imitate a training step of this many milliseconds, and show how much of the time it waits for data.",
)
@click.option(
    "--seconds", type=_SECONDS, default=3, show_default=True, help="Spend at most this long on each measurement."
)
@storage_option
def bench(dataset: str, against: str | None, step_ms: float | None, **options: Any) -> Outcome:
    """Measure how fast a dataset is read here, and find the best loader settings."""
    from aiinfra_data.tools.bench.sweep import FIT_WAIT, bench
    from aiinfra_data.tools.bench.trial import Trial

    result = bench(Trial(dataset, **options), against=against, step_ms=step_ms, on_row=_show_row, note=note)
    settings = result["settings"]
    arguments = [repr(without_secrets(dataset))]
    arguments += [f"{name}={settings[name]!r}" for name in ("split", "prefetch") if settings[name]]
    if options["storage_options"]:
        arguments.append(f"storage_options={hide_secrets(options['storage_options'])!r}")
    for each in result["packs"]:
        each["command"] = with_flags(each["command"])
    lines = _describe_packs(result["packs"])
    lines.append("\nThe fewest workers and the default prefetch are kept, unless another leads beyond the noise.")
    lines += ["Settings to paste:", f"  reader = ShardReader({', '.join(arguments)})"]
    if settings["num_workers"] is not None:
        lines.append(f"  loader = ShardLoader(reader, {settings['batch_size']}, num_workers={settings['num_workers']})")
    if step_ms and result["rows"][-1]["wait_share"] >= FIT_WAIT:
        repack = " pack as shown above," if any(each["ahead"] for each in result["packs"]) else ""
        lines.append(f"Training would wait for data. Stage to a local disk,{repack} or give the job more CPUs.")
    return Outcome(result, "\n".join(lines))


@command
@argument("dataset", "Draw samples of the packed dataset at this path or URL.")
@click.option(
    "-o",
    "--output",
    metavar="FILE.png",
    type=PATH,
    default="preview.png",
    show_default=True,
    help="Write the picture to this file.",
)
@click.option("--split", metavar="NAME", help="Draw from this split. The default is the largest, or all with --keys.")
@click.option(
    "--keys",
    metavar="FILE",
    type=PATH,
    help="Draw the samples that this file names, in its order: one key a line, or a table with a __key__ column. With "
    "-, they come from the standard input.",
)
@click.option(
    "--samples",
    type=click.IntRange(1, 512),
    default=32,
    show_default=True,
    help="Draw this many samples. With --keys and without this option, all up to 512 are drawn.",
)
@click.option("--seed", default=0, show_default=True, help="Seed the choice of samples with this number.")
@storage_option
def preview(dataset: str, output: str, keys: str | None, samples: int, **options: Any) -> Outcome:
    """Draw a sheet of samples, with charts of the classes and the sample sizes."""
    from aiinfra_data.tools.preview.job import preview

    is_given = click.get_current_context().get_parameter_source("samples") is not ParameterSource.DEFAULT
    most = samples if is_given or keys is None else None
    report = preview(dataset, output, keys=keys, samples=most, **options)
    for text in report.notes:
        note(text)
    return Outcome(report_data(report), f"Drew {counted(len(report.keys), 'sample')} in {output}.")


def _describe(check: "Check") -> str:
    status = "FAIL" if check.status == "fail" else check.status
    advice = textwrap.wrap(check.remedy, 200, initial_indent=" " * 11, subsequent_indent=" " * 11)
    return "\n".join([f"  {status:<9}{check.name:<20}{check.found}", *advice])


def _describe_packs(packs: list[dict[str, Any]]) -> list[str]:
    if not packs:
        return []
    lines = [f"\nPacked in other ways, and timed warm in one process on {counted(packs[0]['samples'], 'sample')}:"]
    for each in packs:
        speed = f"{each['gain']:.1f} times as fast (spread {each['spread']:.0%})"
        size = f"about {format_size(each['bytes'])} instead of {format_size(each['bytes_now'])}"
        lines.append(f"  {each['options']:<23}{speed}, {size}")
        lines.append(f"    {each['command']}" if each["ahead"] else "    That is no gain beyond the noise.")
    return lines


def _show_row(row: dict[str, Any]) -> None:
    from aiinfra_data.tools.bench.sweep import FIT_WAIT

    title = row["test"]
    if title in ("workers", "prefetch", "ranks"):
        title = f"{title} {row[title]}"
    remark = ""
    if "gain" in row:
        remark = f"the shards are {row['gain']:.1f} times as fast"
    elif "efficiency" in row:
        remark = f"efficiency {row['efficiency']:.0%}"
    elif "wait_share" in row:
        remark = f"waited {row['wait_share']:.0%} (fit under {FIT_WAIT:.0%})"
    elif "spread" in row:
        remark = f"spread {row['spread']:>4.0%}"
        if row["test"] == "workers" and "read_share" in row:
            remark += (
                f"   reading {row['read_share']:.0%}, transform {row['transform_share']:.0%}, "
                f"collation {row['collate_share']:.0%}"
            )
    rates = f"{row['samples_per_second']:>10,.0f} samples/s{row['mb_per_second']:>8,.0f} MB/s"
    show_early(f"{title:<16}{rates}   {remark}".rstrip())
