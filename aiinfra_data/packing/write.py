"""Writes one shard, its index and its receipt. A task stands alone, and running it twice gives the same bytes."""

from dataclasses import dataclass, replace

import numpy as np

from aiinfra_data.base.buffers import Bytes, ReusedBuffer
from aiinfra_data.base.hashing import Hashes, Ints, file_checksum
from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex, Spans
from aiinfra_data.dataset.manifest import EXTRAS_FORMAT, Shard, Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError
from aiinfra_data.formats import format_named
from aiinfra_data.host.machine import available_memory, usable_cpus
from aiinfra_data.packing.plan import Plan, PlannedShard
from aiinfra_data.packing.receipts import Receipt, place_shard
from aiinfra_data.sources.corpus import refuse_bad_files
from aiinfra_data.sources.files.holding import with_places_held, with_ranges_held
from aiinfra_data.sources.files.lost import is_scratch
from aiinfra_data.sources.files.read_ahead import most_descriptors
from aiinfra_data.sources.files.values import load_values, try_values
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import Store

_buffer = ReusedBuffer()


@dataclass(frozen=True, eq=False)
class ShardTask:
    store: Store
    job: str
    format: str
    classes: tuple[str, ...]
    shard: PlannedShard
    samples: Samples
    skip_errors: bool

    @classmethod
    def of(cls, plan: Plan, shard: PlannedShard, store: Store, job: str, skip_errors: bool) -> "ShardTask":
        name = EXTRAS_FORMAT if shard.at.is_extras else plan.options.format
        return cls(store, job, name, plan.corpus.classes, shard, plan.samples_of(shard).compact(), skip_errors)

    def for_machines_of(self, scratch: Scratch) -> "ShardTask":
        """Takes along the values in scratch space, such as those of a joined table, unless every machine sees it."""
        if scratch.shared:
            return self
        values = with_places_held(self.samples.values, lambda place: is_scratch(place.path))
        return replace(self, samples=replace(self.samples, values=values))


def write_shard(task: ShardTask) -> Receipt:
    at, skipped = task.shard.at, []
    samples = replace(task.samples, values=with_ranges_held(task.samples.values))
    shard = None
    contents: dict[str, Bytes] = {}
    while len(samples):
        failures: dict[int, str] = {}
        if built := _build(task, samples, failures):
            data, index = built
            encoded = index.encode()
            shard = Shard(at.name, len(data), len(samples), file_checksum(data), len(encoded), file_checksum(encoded))
            contents = {at.path: data, at.index_path: encoded}
            break
        skips = [Skip(samples.keys.text(row), reason) for row, reason in sorted(failures.items())]
        if not task.skip_errors:
            refuse_bad_files(skips)
        # The rest of the plan stands: this shard is just smaller.
        skipped += skips
        samples = samples.take(np.delete(np.arange(len(samples)), list(failures)))
    receipt = Receipt(shard, tuple(skipped), samples.count_unlabelled())
    place_shard(task.store, task.job, at, receipt, lambda path: task.store.write(path, contents[path]))
    return receipt


def is_due(receipt: Receipt | None, samples: Samples) -> bool:
    """Says whether a shard must be written: it is unfinished, or a sample that it skipped can be read by now."""
    if receipt is None or not receipt.skipped:
        return receipt is None
    skipped = {to_bytes(skip.name) for skip in receipt.skipped}
    for row, key in enumerate(samples.keys):
        if key in skipped:
            sample = samples.take(slice(row, row + 1))
            if not any(try_values(entries)[1] for entries in sample.values.values()):
                return True
    return False


def worker_count(workers: int | None, shard_size: int) -> int:
    if workers is None:
        # A worker waits for the disk about half the time, so each CPU gets two. Each holds up to two shards.
        # Each also costs this process up to three descriptors.
        return max(1, min(2 * usable_cpus(), 32, available_memory() // (4 * shard_size), most_descriptors() // 8))
    if workers < 1:
        raise UsageError(f"--workers is {workers}.", "Use 1 or more, or leave it out.")
    return workers


def release_buffer() -> None:
    _buffer.release()


def _build(task: ShardTask, samples: Samples, failures: dict[int, str]) -> tuple[memoryview, ShardIndex] | None:
    """Returns the shard's bytes and its index, or None if some rows cannot be read. `failures` gets their reasons."""
    checksums: dict[str, Hashes] = {}

    def fill(field: Field, buffer: memoryview, offsets: Ints) -> None:
        entries = samples.values[field.name]
        checksums[field.name], failed = load_values(entries, buffer, offsets)
        for row, reason in failed.items():
            named_by_key = field.kind == "list" or entries.names[row] in (b"", samples.keys[row])
            failures[row] = reason if named_by_key else f"{entries.names.text(row)}: {reason}"

    shard_format = format_named(task.format)(samples.fields, task.classes)
    buffer = _buffer.view(task.shard.size)
    try:
        size, offsets = shard_format.encode(samples, task.shard.first, fill, buffer)
    except ValueError:
        # A list that could not be read leaves old bytes in its place, which a format may fail to take apart.
        if not failures:
            raise
    if failures:
        return None
    if task.shard.padded:
        shard_format.pad(buffer, size)
        size = len(buffer)
    spans = {
        name: Spans(offsets[name], each.size, checksums[name], each.names) for name, each in samples.values.items()
    }
    return buffer[:size], ShardIndex(samples.keys, spans, samples.numbers)
