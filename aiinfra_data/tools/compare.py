"""`verify --source`: could every file of the source be had back from the dataset?"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import Hashes
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.index import ShardIndex, Spans
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import UsageError
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import LocalEngine, run_in_order
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.discover import discover, named_sources
from aiinfra_data.sources.files.listing import EXCLUDED, HIDDEN
from aiinfra_data.sources.files.values import batches, load_values
from aiinfra_data.sources.kinds.packed import is_packed
from aiinfra_data.sources.options import ImageOptions, Layout
from aiinfra_data.sources.scan import scan_sources
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import open_store
from aiinfra_data.tools.verify import Verdict

_buffer = ReusedBuffer()


def compare_with_sources(dataset: StoredDataset, sources: Sequence[str], verdict: Verdict, progress: bool) -> None:
    settings = dict(dataset.manifest.layout)
    if settings.pop("resize", None):
        raise UsageError(f"{dataset.url} was packed with --resize, so no picture can be restored.", "Keep the source.")
    shared = all(open_store(source).is_seen_by_other_processes for source in sources)
    with closing(LocalEngine(2 * usable_cpus() if shared else 1)) as engine, closing(Scratch(None)) as scratch:

        def new_scan() -> Scan:
            return Scan(Layout(**settings), ImageOptions(), True, engine, scratch, progress=progress)

        indexes = [part.read_index(shard) for part in dataset.splits() for shard in part.whole().shards]
        named = named_sources(sources, new_scan())
        loose = [(source, name) for source, name in named if not is_packed(source)]
        extras = [dataset.extras().read_index(shard) for shard in dataset.manifest.extras]
        lost, verdict.source_files = _compare_files(loose, indexes + extras, new_scan()) if loose else ([], 0)
        holders = (
            {key.rsplit(b"/", up)[0] for index in indexes for key in index.keys for up in range(1, key.count(b"/") + 1)}
            if lost
            else set()
        )
        tables = {skip.name for skip in lost if skip.name.encode(errors="surrogateescape") in holders}
        if tables or len(loose) < len(sources):
            lost = [skip for skip in lost if skip.name not in tables] + _compare_samples(named, indexes, new_scan())
        if tables:
            verdict.notes.append(
                f"{len(tables):,} files were compared row by row: `unpack` gives back their rows, not the files."
            )
    verdict.problems += [f"{name} could not be restored: {reason}." for name, reason in lost]


def _compare_files(sources: list[tuple[str, str]], indexes: list[ShardIndex], scan: Scan) -> tuple[list[Skip], int]:
    stored = {
        name: (size, checksum)
        for index in indexes
        for spans in index.values.values()
        for name, size, checksum in zip(spans.names, spans.size.tolist(), spans.checksum.tolist(), strict=True)
    }
    files = discover(sources, scan).files
    lost = [
        *scan.findings.bad_files,
        *(
            Skip(name, f"it is {why}, and was not packed")
            for name, why in scan.findings.left_out
            if why in (HIDDEN, EXCLUDED)
        ),
    ]
    known = np.fromiter((name in stored for name in files.names), bool, len(files))
    lost += [Skip(name, "it is not in the dataset") for name in files.names.take(~known).texts()]
    found = files.take(known)
    checksums, failures = _checksums(found, scan)
    for row, (name, size, checksum) in enumerate(
        zip(found.names, found.size.tolist(), checksums.tolist(), strict=True)
    ):
        if row in failures or stored[name] != (size, checksum):
            lost.append(Skip(to_text(name), failures.get(row, "it differs from the copy in the dataset")))
    return sorted(lost), len(files)


def _compare_samples(sources: list[tuple[str, str]], indexes: list[ShardIndex], scan: Scan) -> list[Skip]:
    samples = scan_sources(sources, scan).samples
    values = {
        name: Spans(entries.detail("offset"), entries.size, _checksums(entries, scan)[0], entries.names)
        for name, entries in samples.values.items()
    }
    source = ShardIndex(samples.keys, values, samples.numbers)
    stored = {content for index in indexes for content in _contents(index, source)}
    differing = (content[0] for content in _contents(source, source) if content not in stored)
    return [
        *scan.findings.partly_packed,
        *(Skip(to_text(key), "it is missing from the dataset, or differs") for key in differing),
    ]


def _contents(index: ShardIndex, like: ShardIndex) -> Iterator[tuple[Any, ...]]:
    """Each sample's key, and something that stands for each field that `like` has."""
    absent = [None] * len(index.keys)
    columns = [
        *(
            np.where(index.values[name].size < 0, 0, index.values[name].checksum).tolist()
            if name in index.values
            else absent
            for name in like.values
        ),
        *(map(repr, index.numbers[name].tolist()) if name in index.numbers else absent for name in like.numbers),
    ]
    return zip(index.keys, *columns, strict=True)


def _checksums(entries: Entries, scan: Scan) -> tuple[Hashes, dict[int, str]]:
    runs, checksums = batches(entries), np.zeros(len(entries), np.uint64)
    failures: dict[int, str] = {}
    tasks = (entries.take(run).compact() for run in runs)
    with progress_bar("Reading the source", int(entries.lengths.sum()), scan.progress) as advance:
        for run, (checksums[run], failed) in zip(runs, run_in_order(scan.engine, _read_run, tasks), strict=True):
            failures |= {run.start + row: reason for row, reason in failed.items()}
            advance(int(entries.take(run).lengths.sum()))
    return checksums, failures


def _read_run(entries: Entries) -> tuple[Hashes, dict[int, str]]:
    return load_values(entries, _buffer.view(int(entries.lengths.sum())), np.cumsum(entries.lengths) - entries.lengths)
