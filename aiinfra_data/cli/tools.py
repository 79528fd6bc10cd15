"""`aiinfra doctor`, `bench` and `preview`."""

import os
import textwrap
from typing import TYPE_CHECKING, Any

import click

from aiinfra_data.cli.running import PATH, Outcome, command, counted, note, show, wants_json
from aiinfra_data.errors import UsageError, without_secrets

if TYPE_CHECKING:
    from aiinfra_data.tools.doctor.checks import Check

_POSITIVE, _SECONDS = click.IntRange(1), click.FloatRange(0, min_open=True)


@command
@click.argument("path", required=False, type=PATH)
@click.option("--workers", type=_POSITIVE, default=4, show_default=True, help="DataLoader workers of each rank.")
@click.option("--ranks", type=_POSITIVE, help="That will read the dataset.  [default: this job's]")
@click.option("--timeout", metavar="SECONDS", type=_SECONDS, default=15, show_default=True, help="Of the all-reduce.")
@click.option("--explain", "log", metavar="LOG", type=click.File(errors="replace"), help="Only explain a log's errors.")
def doctor(path: str | None, workers: int, ranks: int | None, timeout: float, log: Any) -> Outcome:
    """Check that memory, the storage at PATH and the network are fit to train.

    Under torchrun or srun it also runs an all-reduce and compares the ranks. A failed check gives status 1.
    """
    from aiinfra_data.host.launchers import detect_rank
    from aiinfra_data.tools.doctor.examination import examine
    from aiinfra_data.tools.doctor.logs import explain_log

    sections = {"log": explain_log(log)} if log else examine(path, workers, ranks, timeout)
    checks = [{"section": name, **check._asdict()} for name, own in sections.items() for check in own]
    failed = sum(check["status"] == "fail" for check in checks)
    rank = 0 if log else detect_rank().number
    if log:
        lines = list(map(_describe, sections["log"])) or ["None of the well-known errors is in this log."]
    elif rank:  # The first rank speaks for all, except of their own failures.
        own = [*sections["memory"], *sections["storage"]]
        lines = [f"Rank {rank}:\n{_describe(check)}" for check in own if check.status == "fail"]
    else:
        lines = [line for name, own in sections.items() for line in (name.title(), *map(_describe, own))]
        lines.append(f"{counted(failed, 'check')} failed." if failed else "No check failed.")
    return Outcome({"ok": not failed, "rank": rank, "checks": checks}, "\n".join(lines), int(bool(failed)))


@command
@click.argument("dataset", type=PATH)
@click.option("--split", metavar="NAME", help="[default: the largest]")
@click.option("--batch", type=_POSITIVE, default=64, show_default=True)
@click.option("--decode/--no-decode", default=None, help="Decode pictures as training would.  [default: if they do]")
@click.option("--against", metavar="SRC", type=PATH, help="The loose files, to show the gain over them.")
@click.option("--step-ms", metavar="MS", type=_SECONDS, help="Your training step, to show the share spent waiting.")
@click.option("--seconds", type=_SECONDS, default=3, show_default=True, help="At most, for each measurement.")
def bench(dataset: str, against: str | None, step_ms: float | None, **options: Any) -> Outcome:
    """Measure how fast a dataset is read here, and find the best loader settings."""
    from aiinfra_data.tools.bench.sweep import FIT_WAIT, bench
    from aiinfra_data.tools.bench.trial import Trial

    result = bench(Trial(dataset, **options), against, step_ms, _show_row, note)
    settings = result["settings"]
    arguments = [
        repr(without_secrets(dataset)),
        *(f"{name}={settings[name]!r}" for name in ("split", "prefetch") if settings[name]),
    ]
    lines = ["\nSettings to paste:", f"  reader = ShardReader({', '.join(arguments)})"]
    if settings["num_workers"] is not None:
        lines.append(f"  loader = ShardLoader(reader, {settings['batch_size']}, num_workers={settings['num_workers']})")
    if step_ms and result["rows"][-1]["wait_share"] >= FIT_WAIT:
        lines.append(
            "Training would wait for data. Stage to a local disk, pack with --resize, or give the job more CPUs."
        )
    return Outcome(result, "\n".join(lines))


@command
@click.argument("dataset", type=PATH)
@click.option("-o", "--output", metavar="FILE.png", type=PATH, default="preview.png", show_default=True)
@click.option("--split", metavar="NAME", help="[default: the largest]")
@click.option("--samples", type=click.IntRange(1, 512), default=32, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the choice of samples.")
def preview(dataset: str, output: str, split: str | None, samples: int, seed: int) -> Outcome:
    """Draw a contact sheet of samples, above charts of class balance and sample sizes."""
    from aiinfra_data.dataset.stored import StoredDataset
    from aiinfra_data.stores import open_store
    from aiinfra_data.tools.preview.sheet import draw_sheet
    from aiinfra_data.tools.preview.survey import survey

    if not output.lower().endswith(".png"):
        raise UsageError(f"A preview is a PNG file, and {output} is not named like one.", "End the name with .png.")
    found = survey(StoredDataset.open(dataset).split_or_largest(split), samples, seed)
    folder, name = os.path.split(output)
    open_store(folder).write(name, draw_sheet(found))
    data = {"output": output, "keys": [sample["__key__"] for _, sample in found.samples], "classes": found.class_counts}
    return Outcome(data, f"Drew {counted(len(found.samples), 'sample')} in {output}.")


def _describe(check: "Check") -> str:
    status = "FAIL" if check.status == "fail" else check.status
    advice = textwrap.wrap(check.remedy, 200, initial_indent=" " * 11, subsequent_indent=" " * 11)
    return "\n".join([f"  {status:<9}{check.name:<20}{check.found}", *advice])


def _show_row(row: dict[str, Any]) -> None:
    from aiinfra_data.tools.bench.sweep import FIT_WAIT

    title = {
        "workers": f"workers {row['workers']}",
        "prefetch": f"prefetch {row['prefetch']}",
        "ranks": f"ranks {row['ranks']}",
    }
    remarks = {
        "gain": "the shards are {:.1f} times as fast",
        "efficiency": "efficiency {:.0%}",
        "wait_share": "waited {:.0%} " + f"(fit under {FIT_WAIT:.0%})",
    }
    remark = "".join(text.format(row[name]) for name, text in remarks.items() if name in row)
    rates = f"{row['samples_per_second']:>10,.0f} samples/s{row['mb_per_second']:>8,.0f} MB/s"
    show(f"{title.get(row['test'], row['test']):<16}{rates}   {remark}".rstrip(), err=wants_json())
