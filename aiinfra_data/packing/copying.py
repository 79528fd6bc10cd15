"""Copies a zip or a shard at a URL to scratch space, where reading its values in ranges would cost far more."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.sample_table import Entries, ItemHolder, Place, Samples
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.plan import Plan, PlannedShard
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.copies import copy_of
from aiinfra_data.sources.files.holding import is_in_ranges, plan_stretches
from aiinfra_data.sources.files.remote_files import RemoteFile
from aiinfra_data.sources.files.remote_places import RemoteRanges

_WORTH_A_COPY = 3  # Ranges need no disk, so they are taken unless they cost this many times as much as a copy.
_FILES_AT_ONCE = 2


def with_cheaper_copies(plan: Plan, due: Sequence[PlannedShard], scan: Scan) -> Plan:
    """Returns the same plan, but for where its values are read. With no room for the copies, it stays as it is."""
    samples = plan.corpus.samples
    if not scan.scratch.shared or not any(map(_has_ranges, samples.values.values())):
        return plan
    files = files_worth_a_copy(map(plan.samples_of, due))
    total = sum(file.size for file in files)
    if not files or not scan.scratch.has_room(total):
        return plan
    with progress_bar("Downloading", total, scan.progress) as advance:
        copies = map_in_threads(lambda file: copy_of(file, scan.scratch, advance=advance)[0], files, _FILES_AT_ONCE)
        paths = {file: (path, os.stat(path).st_mtime_ns) for file, path in zip(files, copies, strict=True)}

    def moved(place: Place) -> Place:
        if isinstance(place, ItemHolder):
            return replace(place, items=replace(place.items, places=tuple(map(moved, place.items.places))))
        return place.in_copy(*paths[place.file]) if isinstance(place, RemoteRanges) and place.file in paths else place

    values = {name: replace(each, places=tuple(map(moved, each.places))) for name, each in samples.values.items()}
    return replace(plan, corpus=replace(plan.corpus, samples=replace(samples, values=values)))


def _has_ranges(entries: Entries) -> bool:
    return any(
        _has_ranges(each.items) if isinstance(each, ItemHolder) else is_in_ranges(each) for each in entries.places
    )


def files_worth_a_copy(shards: Iterable[Samples]) -> list[RemoteFile]:
    """Returns the files whose ranges would cost these shards far more than one download.

    A shuffled shard takes a little from all over a file, so with small values it reads far more than it needs.
    """
    costs: Counter[RemoteFile] = Counter()
    for samples in shards:
        values = [each for entries in samples.values.values() for each in entries.with_items_apart()]
        for place, _, size in plan_stretches(Entries.concat(values)):
            costs[place.file] += size + place.file.store.request_cost
    return [file for file, cost in costs.items() if cost > _WORTH_A_COPY * (file.size + file.store.request_cost)]
