"""Carries out the draft of a removal or an update, and reports it as plain data."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from aiinfra_data.errors import ARGUMENTS, AiinfraError, one_line
from aiinfra_data.packing.changing.editor import FINISHED_EARLIER, Editor
from aiinfra_data.packing.changing.revision import EXTRAS, Draft

log = logging.getLogger("aiinfra_data")
CHANGE_ARGUMENTS = ARGUMENTS | {"--table": "table"}


@dataclass(frozen=True, kw_only=True)
class ChangeReport:
    """What `remove` or `update` did, or would do. The attributes are the keys of their `--json`.

    Attributes:
        dataset: The folder or URL of the dataset.
        status: It is `"planned"`, `"removed"`, `"updated"` or `"up to date"`.
        samples: How many samples were removed, or got another value.
        splits: The same for each split, by its name.
        fields: How many samples got another value, by the name of the field.
        new_fields: A description of each field that was added, such as `"score (float)"`.
        new_classes: The classes that were added, in the order of their ids.
        missing_keys: The keys that found no sample, and that `ignore_missing` passed over.
        scrubbed_extras: How many rows were taken out of each kept table, by its name.
        dropped_extras: The names of the extras that were taken out whole.
        shards: How many shards the dataset had.
        shards_replaced: How many of those were rewritten or emptied.
        bytes_written: The size of the new shards, extras included. It is an upper bound.
        notes: Things that deserve a look.
        seconds: How long the run took.
    """

    dataset: str
    status: str = "up to date"
    samples: int = 0
    splits: dict[str, int] = field(default_factory=dict)
    fields: dict[str, int] = field(default_factory=dict)
    new_fields: list[str] = field(default_factory=list)
    new_classes: list[str] = field(default_factory=list)
    missing_keys: list[str] = field(default_factory=list)
    scrubbed_extras: dict[str, int] = field(default_factory=dict)
    dropped_extras: list[str] = field(default_factory=list)
    shards: int = 0
    shards_replaced: int = 0
    bytes_written: int = 0
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0


def carry_out(
    editor: Editor, draft: Draft | None, report: ChangeReport, *, dry_run: bool, workers: int | None, progress: bool
) -> ChangeReport:
    """Makes the change, if there is one, and returns the report with the figures of the shards."""
    report = replace(report, shards=sum(len(editor.holders[folder].manifest.shards) for folder in editor.folders))
    if editor.finished_earlier:
        report = replace(report, notes=[FINISHED_EARLIER, *report.notes])
    if draft is None:
        return report
    revision = editor.plan(draft)
    with closing(editor.local_engine(workers, len(revision.new_shards) or 1)) as engine:
        if not dry_run:
            editor.apply(revision, engine, progress=progress)
    return replace(
        report,
        status="planned" if dry_run else f"{draft.change.command}d",
        shards_replaced=sum(len(rewrites) for folder, rewrites in draft.rewrites.items() if folder != EXTRAS),
        bytes_written=sum(planned.size for planned, _ in revision.new_shards),
    )


def finished(report: ChangeReport, started: float) -> ChangeReport:
    """Logs the notes, and adds the time since `started`."""
    for note in report.notes:
        log.warning(one_line(note))
    return replace(report, seconds=time.monotonic() - started)


@contextmanager
def own_arguments() -> Iterator[None]:
    """Lets errors name the Python arguments of `remove` and `update`."""
    try:
        yield
    except AiinfraError as error:
        error.arguments = CHANGE_ARGUMENTS
        raise


def chosen_folders(editor: Editor, split: str | None) -> list[str]:
    if split is None:
        return editor.folders
    editor.dataset.split(split)  # This refuses a split that is not there.
    return [split]
