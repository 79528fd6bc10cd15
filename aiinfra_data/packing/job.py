"""`pack()`, which scans a source, plans its shards, writes them and commits them."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB, parse_size
from aiinfra_data.dataset.equal_files import equal_file_notes
from aiinfra_data.dataset.manifest import MANIFEST, Manifest
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, StoreError, UsageError, one_line, with_arguments
from aiinfra_data.formats import format_named
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.packing.changing.append import AppendOptions, append_corpus, options_like
from aiinfra_data.packing.changing.append_fit import scan_like
from aiinfra_data.packing.changing.editor import editing
from aiinfra_data.packing.claim import Claim, claim_output
from aiinfra_data.packing.commit import Outline
from aiinfra_data.packing.copying import with_cheaper_copies
from aiinfra_data.packing.job_array import discard_array, write_array
from aiinfra_data.packing.journal import Journal, read_journal
from aiinfra_data.packing.map_setup import engine_for_function, map_options
from aiinfra_data.packing.output import default_output, require_apart, sole_writer
from aiinfra_data.packing.plan import Plan, ShardOptions, make_plan
from aiinfra_data.packing.ray_engine import RayEngine
from aiinfra_data.packing.report import PackReport, report_outcome, report_plan, with_parquet_size
from aiinfra_data.packing.views import selections_of
from aiinfra_data.packing.write import ShardTask, is_due, release_buffer, worker_count, write_shard
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.shipped import load_layout
from aiinfra_data.sources.files.download import local_source
from aiinfra_data.sources.files.source import Source, named_sources
from aiinfra_data.sources.layout.table_search import files_matching
from aiinfra_data.sources.mapping.function import as_function
from aiinfra_data.sources.options import ImageOptions, lacks_original_sizes
from aiinfra_data.sources.scan import scan_rows, scan_selections, scan_sources
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import Location, StorageOptions, Store, merged_options, open_store
from aiinfra_data.stores.patience import UnreachableError

Sources = Location | Sequence[Location] | Iterable[Mapping[str, Any]] | Sequence[Iterable[Mapping[str, Any]]]
log = logging.getLogger("aiinfra_data")
_DEFAULTS = ShardOptions("wds", 128 * MB, pad=False, shuffle=True, seed=0)


def log_notes(report: PackReport) -> None:
    for note in report.notes:
        log.warning(with_arguments(one_line(note)))
    for offer in report.offers:
        log.warning(one_line(f"{offer.meaning}. That gives {offer.gives}, with layout={offer.layout!r}"))


def pack(
    source: Sources,
    output: Location | None = None,
    *,
    format: str = "wds",
    shard_size: int | str = "128MB",
    pad: bool = False,
    shuffle: bool = True,
    seed: int = 0,
    layout: Layout | Location | None = None,
    images: ImageOptions | None = None,
    map: Callable[..., Any] | str | None = None,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    append: bool = False,
    split: str | None = None,
    include_removed: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    scratch: Location | None = None,
    replication: int | None = None,
    storage_options: StorageOptions | None = None,
    source_options: StorageOptions | None = None,
    destination_options: StorageOptions | None = None,
    engine: Literal["local", "ray"] = "local",
    ray_address: str | None = None,
    tasks: int | None = None,
    progress: bool = True,
    on_plan: Callable[[PackReport], None] = log_notes,
) -> PackReport:
    """Packs a source into shards. Called again, it finishes an interrupted job or confirms a finished one.

    Args:
        source: A path or URL, a list of them, or an iterable that gives one dict for each sample. It may also be a
            view of a `PackedDataset`, or a list with a view of each split.
        output: The folder or URL of the dataset. By default it is `./<name of the source>-<format>`.
        format: The format of the shards: `"wds"`, `"parquet"`, `"lmdb"` or `"tfrecord"`.
        shard_size: No shard is larger than this. Give bytes, or text such as `"128MB"`.
        pad: Makes every shard but the last of a split exactly `shard_size` bytes long. TFRecord refuses it.
        shuffle: Shuffles the samples of each split. Without it they keep the source's order.
        seed: Chooses the order of that shuffle, and the random numbers that `map` draws.
        layout: Says what a sample is, where the guesses would not do. A name or a path goes to `load_layout`.
        images: Checks, shrinks or decodes the pictures.
        map: A function that gets each sample as a dict, and returns a dict, None to drop it, or a list of dicts. A
            class is called once in each worker, and its object is the function. Text is `"FILE.py:NAME"` or
            `"MODULE:NAME"`.
        on_error: With `"fail"` a bad file stops the pack. With `"skip"` it is left out, and listed in the report.
        overwrite: Replaces a different pack that is in the output.
        append: Adds the source's new samples to the dataset in the output, in its format and its size of shards.
        split: The split to which an append adds the samples that have none.
        include_removed: Lets an append bring back samples that were removed from the dataset.
        dry_run: Makes the plan and returns it, without writing to the output.
        workers: The number of processes, or of Ray tasks at once. By default it follows the CPUs and the memory.
        scratch: The folder for what must be copied before it can be packed. By default it is the temporary one.
        replication: How many copies of each file HDFS keeps. By default the cluster decides.
        storage_options: The settings for URLs, such as `endpoint_url` or `profile`, as fsspec takes them.
        source_options: Settings for the source only, which replace those of `storage_options`.
        destination_options: Settings for the output only, likewise.
        engine: With `"ray"`, a Ray cluster does the work instead of this machine.
        ray_address: That cluster's `HOST:PORT`. By default it is `RAY_ADDRESS`, or this machine's cluster.
        tasks: Writes only a plan, for a job array of this many tasks. `pack_task` and `pack_commit` finish it.
        progress: Shows progress on stderr.
        on_plan: Is called with the planned report before anything is written. By default it logs the notes.
    """
    started = time.monotonic()
    options = ShardOptions(format, parse_size(shard_size, "--shard"), pad, shuffle, seed)
    format_named(format)  # The format is imported before the fork, so that each worker need not import it.
    if on_error not in ("fail", "skip"):
        raise UsageError(f"--on-error is {on_error!r}.", "Use 'fail' or 'skip'.")
    if engine not in ("local", "ray") or (ray_address and engine != "ray"):
        raise UsageError(f"--engine is {engine!r}.", "Use 'local' or 'ray'; --ray-address needs --engine ray.")
    if tasks is not None and tasks < 1:
        raise UsageError(f"--tasks is {tasks}.", "Use 1 or more, or leave it out.")
    if append and (overwrite or tasks):
        raise UsageError(f"--append does not go with {'--overwrite' if overwrite else '--tasks'}.", "Leave one out.")
    if not append and (split is not None or include_removed):
        raise UsageError("--split and --include-removed are for --append.", "To name a split, use --other-split.")
    if not isinstance(layout, Layout):
        layout = load_layout(layout) if layout else Layout()
    if split is not None and layout.shares:
        raise UsageError("--split and --holdout both say where the new samples go.", "Leave one out.")
    function = None if map is None else as_function(map)
    selections = selections_of(source)
    paths, rows = ([], ()) if selections else _paths_or_rows(source)
    of_source = merged_options(storage_options, source_options)
    stores = [each.dataset.store for each in selections] or [open_store(path, of_source) for path in paths]
    sources = [Source(each, is_packed=True) for each in stores] if selections else named_sources(stores)
    store = open_store(
        default_output([] if selections else sources, format) if output is None else output,
        merged_options(storage_options, destination_options),
        replication=replication,
    )
    require_apart(store, [""], stores)
    if append:
        options = options_like(_root_to_append_to(store), options, _DEFAULTS)
    if options.pad and not format_named(options.format).can_pad:
        raise UsageError(f"Shards in {options.format} cannot be padded.", "Leave out --pad, or use another format.")
    shared = all(each.is_seen_by_other_processes for each in (store, *stores))
    local_workers = worker_count(workers, options.shard_size) if shared else 1
    cluster = _ray_cluster(ray_address, workers) if engine == "ray" else None

    with (
        closing(cluster or _local_engine(local_workers, function, are_chosen=workers is not None)) as runner,
        closing(Scratch(scratch, lasting=tasks is not None)) as scratch_space,
        _work_kept_if_stopped(scratch_space, is_mapped=function is not None),
        editing(store, dry_run=dry_run) if append else nullcontext() as editor,
    ):
        if cluster:
            cluster.require_same_view(stores, None if dry_run else store)
        if tasks and scratch is None:
            scratch_space.shared = False  # The tasks run on other machines, which have other temporary folders.
        elif cluster:
            scratch_space.shared = cluster.shares(str(scratch_space.folder))
        scan = Scan(layout, images or ImageOptions(), on_error == "skip", runner, scratch_space, progress)
        scan = replace(scan, framing=format_named(options.format).framing)
        if function is not None:
            scan = replace(scan, map=map_options(function, runner, local_workers, seed=seed, dry_run=dry_run))
        reads_urls = not all(each.is_local for each in stores)
        may_go_on = (scan.images.resize or reads_urls) and not (append or overwrite)
        earlier = _earlier_journal(store) if may_go_on else None
        if editor:
            is_packed_only = bool(sources) and all(each.is_packed for each in sources)
            has_files = bool(sources) and not is_packed_only
            scan = scan_like(editor.dataset.manifest, scan, has_files=has_files, is_packed=is_packed_only)
        elif earlier and lacks_original_sizes(earlier.options):
            scan = replace(scan, records_sizes=False)
        began_with_copies = bool(earlier and not earlier.reads_urls)
        sources = [_in_place_or_copied(each, scan, began_with_copies, is_array=bool(tasks)) for each in sources]
        if selections:
            corpus = scan_selections(selections, sources, scan)
        else:
            corpus = scan_sources(sources, scan) if sources else scan_rows(rows, scan)
        if editor:
            wishes = AppendOptions(
                shards=options, split=split, holdout=layout.shares, include_removed=include_removed, dry_run=dry_run
            )
            return _final_report(append_corpus(editor, corpus, scan, wishes, on_plan), store, started)
        plan = make_plan(corpus, options)
        report = with_parquet_size(report_plan(plan, store.url, scratch_space.bytes_used()), plan)
        on_plan(report)
        if dry_run:
            return report
        journal = Journal.of(plan, scan.images.check, reads_urls=reads_urls and not began_with_copies)
        require_apart(store, journal.files, stores)
        with sole_writer(store):
            needed = sum(shard.size for shard in plan.shards)
            claim = claim_output(
                store,
                journal,
                overwrite=overwrite,
                needed=needed,
                inputs=_inputs(source, stores, layout.beside(stores[0].url) if stores else layout),
            )
            discard_array(store)
            if tasks:
                write_array(claim, with_cheaper_copies(plan, plan.shards, scan), report, tasks, scan, replication)
                return replace(report, status="awaiting tasks")
            return _final_report(_write_and_commit(claim, plan, report, scan), store, started)


def _root_to_append_to(store: Store) -> Manifest:
    if store.stat(MANIFEST) is None:
        raise UsageError(
            f"There is no dataset in {store.url} to append to.", "Name it with -o, or leave --append out to make one."
        )
    return StoredDataset.at(store).manifest


def _final_report(report: PackReport, store: Store, started: float) -> PackReport:
    """Adds what only the finished dataset shows."""
    notes = equal_file_notes(StoredDataset.at(store)) if report.status in ("packed", "appended") else []
    for note in notes:
        log.warning(note)
    return replace(report, equal_files=notes, seconds=round(time.monotonic() - started, 3))


def _earlier_journal(store: Store) -> Journal | None:
    """Returns the journal of an earlier pack into this output, if one can be read.

    A pack that release 1 began is finished or confirmed in its way, which the journal shows.
    """
    with suppress(DatasetError, StoreError):  # A dry run needs no output, and a real one reports this as it claims it.
        return read_journal(store)
    return None


def _in_place_or_copied(source: Source, scan: Scan, began_with_copies: bool, *, is_array: bool) -> Source:
    """Returns the source, or a local copy of it if this pack cannot read it where it is.

    The tasks of a job array cannot be told a URL with a secret in it, since their plan is a file.
    """
    is_copied = (began_with_copies and not source.is_packed) or (is_array and source.store.has_secret_url)
    return local_source(source, scan) if is_copied else source


@contextmanager
def _work_kept_if_stopped(scratch: Scratch, *, is_mapped: bool) -> Iterator[None]:
    """Keeps the work in scratch space for the next run, after Ctrl-C or a store's outage.

    A function's results may have taken hours, so they outlast any failure, such as an output that is in use.
    """
    try:
        yield
    except BaseException as error:
        if is_mapped or isinstance(error, KeyboardInterrupt | UnreachableError):
            scratch.keep_copies()
        raise


def _local_engine(workers: int, function: Any, *, are_chosen: bool) -> LocalEngine:
    return LocalEngine(workers) if function is None else engine_for_function(workers, are_chosen=are_chosen)


def _write_and_commit(claim: Claim, plan: Plan, planned: PackReport, scan: Scan) -> PackReport:
    outline = Outline.of(plan)
    receipts = claim.finished(outline.shards)
    due = [shard for shard in plan.shards if is_due(receipts.get(shard.at.path), plan.samples_of(shard))]
    total = sum(shard.size for shard in due)
    if due:
        claim.sweep(outline.shards)  # What a killed run left may be taking the room.
    claim.store.require_space(total)
    plan = with_cheaper_copies(plan, due, scan)
    tasks = (
        ShardTask.of(plan, shard, claim.target, claim.job, scan.skip_errors).for_machines_of(scan.scratch)
        for shard in due
    )
    try:
        with progress_bar("Packing", total, scan.progress) as advance:
            for number, receipt in scan.engine.run(write_shard, tasks):
                receipts[due[number].at.path] = receipt
                advance(due[number].size)
    finally:
        scan.engine.close()
        release_buffer()
        claim.sweep(outline.shards)
    manifests, changed = claim.commit(outline, receipts)
    return replace(
        report_outcome(planned, manifests),
        status="packed" if changed else "up to date",
        shards_written=sum(not shard.at.is_extras for shard in due),
    )


def _inputs(source: Sources, stores: list[Store], layout: Layout) -> list[Store]:
    """Lists the sources, and the other files that the options name."""
    tables = [path for pattern in layout.tables_on_disk for path in files_matching(pattern)]
    others = [open_store(path) for path in (*tables, layout.classes_file) if path]
    return [*stores, *others, *getattr(source, "dataset_stores", ())]  # Our own readers say what they read.


def _ray_cluster(address: str | None, workers: int | None) -> RayEngine | None:
    if not (cluster := RayEngine.connect(address, workers)):
        log.warning("No Ray cluster is running here and none was named, so this machine does the packing.")
    return cluster


def _paths_or_rows(source: Sources) -> tuple[list[str], Iterable[Any]]:
    """Tells a source of paths from one of samples by its first item."""
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)], ()
    items: Any = iter(source)
    for first in items:
        if isinstance(first, str | os.PathLike):
            return [os.fspath(path) for path in (first, *items)], ()
        return [], chain([first], items)
    return [], ()
