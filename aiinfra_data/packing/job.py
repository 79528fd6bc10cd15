"""`pack()`: scan, plan, write, commit."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

from aiinfra_data.errors import UsageError
from aiinfra_data.formats import format_named
from aiinfra_data.machine import available_memory, usable_cpus
from aiinfra_data.packing.commit import commit, make_manifests
from aiinfra_data.packing.journal import JOURNAL, Journal, Receipt, claim_output, finished_shards, read_journal
from aiinfra_data.packing.output import default_output, require_apart, sole_writer
from aiinfra_data.packing.plan import Plan, PlannedShard, ShardOptions, make_plan
from aiinfra_data.packing.report import PackReport, report_outcome, report_plan
from aiinfra_data.packing.write import ShardTask, release_buffer, write_shard
from aiinfra_data.progress import progress_bar
from aiinfra_data.sizes import parse_size
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.discover import named_sources
from aiinfra_data.sources.options import ImageOptions, Layout
from aiinfra_data.sources.scan import scan_rows, scan_sources
from aiinfra_data.sources.spool import Scratch
from aiinfra_data.stores import LocalStore, Location, Store, open_store
from aiinfra_data.stores.temporary import sweep
from aiinfra_data.workers import Engine, LocalEngine

Sources = Location | Sequence[Location] | Iterable[Mapping[str, Any]]
log = logging.getLogger("aiinfra_data")


def log_notes(report: PackReport) -> None:
    for note in report.notes:
        log.warning(note)


def pack(
    source: Sources,
    output: Location | None = None,
    *,
    format: str = "wds",
    shard_size: int | str = "128MB",
    pad: bool = False,
    shuffle: bool = True,
    seed: int = 0,
    layout: Layout | None = None,
    images: ImageOptions | None = None,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    scratch: Location | None = None,
    replication: int | None = None,
    progress: bool = True,
    on_plan: Callable[[PackReport], None] = log_notes,
) -> PackReport:
    """Packs a path, several paths, or an iterable of dicts into shards. Called again, it finishes or confirms the job.

    `on_plan` gets the plan before anything is written.
    """
    started = time.monotonic()
    options = ShardOptions(format, parse_size(shard_size), pad, shuffle, seed)
    format_named(format)  # Imported before the fork, so that each worker need not.
    if on_error not in ("fail", "skip"):
        raise UsageError(f"on_error is {on_error!r}.", "Use 'fail' or 'skip'.")
    paths, rows = _paths_or_rows(source)
    store = open_store(default_output(paths, format) if output is None else output, replication=replication)
    require_apart(store, [""], paths)

    with closing(LocalEngine(_worker_count(workers, options))) as engine, closing(Scratch(scratch)) as spools:
        scan = Scan(layout or Layout(), images or ImageOptions(), on_error == "skip", engine, spools, progress)
        plan = make_plan(scan_sources(named_sources(paths, scan), scan) if paths else scan_rows(rows, scan), options)
        report = report_plan(plan, store.url, spools.bytes_used())
        on_plan(report)
        if dry_run:
            return report
        journal = Journal.of(plan)
        earlier = read_journal(store)
        require_apart(store, [*journal.files, *(earlier.files if earlier else ())], paths)
        with sole_writer(store):
            claim_output(store, journal, overwrite)
            receipts = finished_shards(store, journal, plan.shards)
            due = [shard for shard in plan.shards if shard.path not in receipts]
            try:
                receipts |= write_shards(plan, due, store, journal, engine, scan)
            finally:
                engine.close()
                release_buffer()
                sweep(store, [JOURNAL, *journal.files])
            manifests = make_manifests(plan, receipts)
            changed = commit(store, manifests)
    return replace(
        report_outcome(report, manifests),
        status="packed" if changed or due else "up to date",
        shards_written=sum(not shard.is_extras for shard in due),
        seconds=round(time.monotonic() - started, 3),
    )


def write_shards(
    plan: Plan, shards: Sequence[PlannedShard], store: Store, journal: Journal, engine: Engine, scan: Scan
) -> dict[str, Receipt]:
    total = sum(shard.size for shard in shards)
    if isinstance(store, LocalStore):
        store.require_space(total)
    tasks = (ShardTask.of(plan, shard, store, journal.job, scan.skip_errors) for shard in shards)
    receipts = {}
    with progress_bar("Packing", total, scan.progress) as advance:
        for number, receipt in engine.run(write_shard, tasks):
            receipts[shards[number].path] = receipt
            advance(shards[number].size)
    return receipts


def _paths_or_rows(source: Sources) -> tuple[list[str], Iterable[Any]]:
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)], ()
    items: Any = iter(source)
    for first in items:
        if isinstance(first, str | os.PathLike):
            return [os.fspath(path) for path in (first, *items)], ()
        return [], chain([first], items)
    return [], ()


def _worker_count(workers: int | None, options: ShardOptions) -> int:
    if workers is None:
        # Two for each CPU, since a worker waits for the disk about half the time. Each holds up to two shards.
        return max(1, min(2 * usable_cpus(), 32, available_memory() // (4 * options.shard_size)))
    if workers < 1:
        raise UsageError(f"workers is {workers}.", "Use 1 or more, or leave it out.")
    return workers
