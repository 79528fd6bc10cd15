"""A dataset in a store. Everything read through here has been checked."""

from dataclasses import dataclass, replace

from aiinfra_data.buffers import Bytes
from aiinfra_data.errors import CorruptDataError, DatasetError, MissingFileError, UsageError
from aiinfra_data.hashing import file_checksum
from aiinfra_data.index import ShardIndex
from aiinfra_data.manifest import EXTRAS_FIELDS, MANIFEST, Manifest, Shard, decode_manifest, fingerprint
from aiinfra_data.stores import Location, Store, join_url, open_store


@dataclass(frozen=True, eq=False)
class StoredDataset:
    store: Store
    manifest: Manifest
    fingerprint: str

    @classmethod
    def open(cls, location: Location) -> "StoredDataset":
        store = open_store(location)
        try:
            data = store.read(MANIFEST)
        except MissingFileError:
            raise DatasetError(
                f"{store.url} is not a packed dataset: it has no {MANIFEST}.",
                "Check the path. If a pack or stage into it was interrupted, run that command again. "
                "For tar shards that another tool wrote, run `aiinfra index` on them.",
            ) from None
        return cls(store, decode_manifest(data, join_url(store.url, MANIFEST)), fingerprint(data))

    @property
    def url(self) -> str:
        return self.store.url

    def split(self, name: str | None) -> "StoredDataset":
        """The split of that name; with no name, the only one."""
        names = list(self.manifest.splits)
        if not names and name in (None, self.manifest.split):
            return self
        if name is None and len(names) == 1:
            name = names[0]
        if name is None:
            raise UsageError(f"{self.url} has several splits: {', '.join(names)}.", f"Choose one: split={names[0]!r}.")
        if name not in names:
            advice = f"Its splits are: {', '.join(names)}." if names else "It has no splits: leave the split out."
            raise UsageError(f"{self.url} has no split {name!r}.", advice)
        split = StoredDataset.open(join_url(self.url, name))
        if split.fingerprint != self.manifest.splits[name]:
            raise self.damaged(name, "it is not the split that was packed with this dataset")
        return split

    def splits(self) -> list["StoredDataset"]:
        return [self.split(name) for name in self.manifest.splits] or [self]

    def extras(self) -> "StoredDataset":
        """The source's other files, which are stored as the samples of hidden shards."""
        return replace(self, manifest=Manifest("wds", EXTRAS_FIELDS, shards=self.manifest.extras))

    def read_index(self, shard: Shard) -> ShardIndex:
        try:
            data = self.store.read(shard.index_name)
        except MissingFileError:
            raise self.damaged(shard.index_name, "it is missing") from None
        self.check(shard.index_name, data, shard.index_bytes, shard.index_checksum)
        return ShardIndex.decode(data, self.manifest.fields)

    def check_size(self, shard: Shard) -> None:
        size = self.store.size(shard.name)
        if size != shard.bytes:
            cause = "it is missing" if size is None else f"it has {size:,} bytes, not {shard.bytes:,}"
            raise self.damaged(shard.name, cause)

    def check(self, name: str, data: Bytes, size: int, checksum: str) -> None:
        if len(data) != size:
            raise self.damaged(name, f"it has {len(data):,} bytes, not {size:,}")
        if file_checksum(data) != checksum:
            raise self.damaged(name, "its checksum does not match")

    def damaged(self, name: str, cause: str) -> CorruptDataError:
        return CorruptDataError(
            f"{join_url(self.url, name)} is damaged: {cause}.",
            f"`aiinfra verify {self.url}` lists all damage. Stage the dataset again, or pack it with --overwrite.",
        )
