"""Lets the samples of a stored shard be written into another, whatever store it lies in."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.dataset.manifest import Shard
from aiinfra_data.dataset.sample_table import Entries, Place, Samples
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import CorruptDataError, shell_command
from aiinfra_data.stores import Store, join_url


@dataclass(frozen=True, eq=False)
class StoredShard:
    """Is a `Place` whose values are checked against their index. A damaged one is an error, and is never skipped."""

    store: Store
    name: str
    start: int = 0
    held: bytearray | None = field(default=None, repr=False)
    """These bytes from `start` on have been read already."""
    path: str = ""

    def holding(self, all_entries: list[Entries]) -> "StoredShard":
        """Reads all these values in one request. On a local disk, requests cost less than the memory for that."""
        if self.store.is_local or self.held is not None:
            return self
        start = min(int(each.detail("offset").min()) for each in all_entries)
        held = bytearray(max(int((each.detail("offset") + each.size).max()) for each in all_entries) - start)
        if held:
            self.store.read_into(self.name, start, memoryview(held))
        return replace(self, start=start, held=held)

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        place = self.holding([entries])
        ranges = list(zip((entries.detail("offset") - place.start).tolist(), targets, strict=True))
        if place.held is None:
            self.store.read_ranges(self.name, ranges, again=True)
        else:
            for start, target in ranges:
                target[:] = memoryview(place.held)[start : start + len(target)]
        checksums = [value_checksum(target) for _, target in ranges]
        if checksums != entries.detail("checksum").tolist():
            raise CorruptDataError(
                f"{join_url(self.store.url, self.name)} is damaged, so its samples cannot be copied to a new shard.",
                f"`{shell_command(['aiinfra', 'verify', self.store.url])}` names the damaged samples. "
                "Remove those too, or stage the dataset again with --verify.",
            )
        return checksums, {}

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        value = bytearray(int(entries.size[row]))
        self.read_into(entries.take(slice(row, row + 1)), iter([memoryview(value)]))
        yield bytes(value)

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since a read from there would skip the checksum."""


def stored_samples(dataset: StoredDataset, shard: Shard) -> Samples:
    """Describes a shard's samples from its index. Their entries hold checksums."""
    return dataset.read_index(shard).samples(dataset.manifest.fields, StoredShard(dataset.store, shard.name))


def with_bytes_held(samples: Samples) -> Samples:
    """Reads each stored shard once for all fields, since their values may lie between each other."""
    wanted: dict[StoredShard, list[Entries]] = {}
    for entries in samples.values.values():
        for number, place in enumerate(entries.places):
            if isinstance(place, StoredShard) and len(own := entries.take(entries.present & (entries.place == number))):
                wanted.setdefault(place, []).append(own)
    held: dict[Place, Place] = {place: place.holding(own) for place, own in wanted.items()}
    values = {
        name: replace(entries, places=tuple(held.get(place, place) for place in entries.places))
        for name, entries in samples.values.items()
    }
    return replace(samples, values=values)
