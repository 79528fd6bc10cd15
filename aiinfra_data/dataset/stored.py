"""A dataset in a store. Everything that is read through here has been checked."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.buffers import Bytes
from aiinfra_data.base.hashing import Ints, file_checksum
from aiinfra_data.base.sealing import unseal
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, EXTRAS_FORMAT, MANIFEST, Manifest, Shard
from aiinfra_data.dataset.manifest_file import decode_manifest, fingerprint
from aiinfra_data.dataset.parts import PART_FILE, WHOLE, Part
from aiinfra_data.errors import (
    ChangedError,
    CorruptDataError,
    DatasetError,
    MissingFileError,
    StoreError,
    UsageError,
    shell_command,
)
from aiinfra_data.stores import Location, StorageOptions, Store, join_url, open_store
from aiinfra_data.stores.locks import ReadLock


class StoredFile(NamedTuple):
    name: str
    size: int
    checksum: str


def shard_file(shard: Shard) -> StoredFile:
    return StoredFile(shard.name, shard.bytes, shard.checksum)


def index_file(shard: Shard) -> StoredFile:
    return StoredFile(shard.index_name, shard.index_bytes, shard.index_checksum)


@dataclass(frozen=True, eq=False)
class StoredDataset:
    store: Store
    manifest: Manifest
    encoded_manifest: bytes
    part: Part = WHOLE
    siblings: tuple[str, ...] = ()
    """Holds the fingerprints of all splits of the dataset, if this one was opened through their root."""

    @classmethod
    def open(cls, location: Location, options: StorageOptions | None = None) -> "StoredDataset":
        return cls.at(open_store(location, options))

    @classmethod
    def at(cls, store: Store) -> "StoredDataset":
        try:
            data = store.read(MANIFEST)
        except MissingFileError:
            raise DatasetError(
                f"{store.url} is not a packed dataset: it has no {MANIFEST}.",
                "Check the path. If a pack or stage into it was interrupted, run that command again.\n"
                "Loose files need `aiinfra-pack` first, and another tool's tar shards `aiinfra index`.",
            ) from None
        return cls.described_by(data, store)

    @classmethod
    def described_by(cls, data: bytes, store: Store) -> "StoredDataset":
        """Opens the dataset that this manifest describes, whichever one the store holds."""
        dataset = cls(store, decode_manifest(data, join_url(store.url, MANIFEST)), data)
        if not store.is_local or store.size(PART_FILE) is None:
            return dataset
        try:
            return replace(dataset, part=Part(*unseal(store.read(PART_FILE))))
        except (ValueError, TypeError):
            raise dataset._damage(PART_FILE, "its checksum does not match") from None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.encoded_manifest)

    @property
    def lineage(self) -> tuple[str, ...]:
        """Lists the fingerprints that the dataset has had, from the one that it was packed with to today's."""
        return (*self.manifest.ancestors, self.fingerprint)

    @cached_property
    def first_ids(self) -> Ints:
        """The id of each shard's first sample is followed by the number of all samples."""
        return np.cumsum([0, *(shard.samples for shard in self.manifest.shards)])

    @cached_property
    def shards(self) -> list[Shard]:
        """Lists the shards that are here, which are all of them unless only a part was staged."""
        return list(compress(self.manifest.shards, self.part.pieces(self.first_ids)[1].tolist()))

    def files(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in (shard_file(shard), index_file(shard))]

    def file_named(self, name: str) -> StoredFile | None:
        """Looks among the shards and indexes that are here, and those of the extras."""
        return next((file for file in (*self.files(), *self.extras().files()) if file.name == name), None)

    def whole(self) -> "StoredDataset":
        """Returns this dataset, or refuses if only a part of it is here."""
        if self.part != WHOLE:
            raise DatasetError(
                f"{self.url} holds only part {self.part} of a dataset.",
                "Use the dataset that it was staged from. A part is for ShardReader.",
            )
        return self

    @property
    def url(self) -> str:
        return self.store.url

    def split(self, name: str | None) -> "StoredDataset":
        """Opens the split of that name. With no name, there must be only one."""
        names = list(self.manifest.splits)
        if not names and name in (None, self.manifest.split):
            return self
        if name is None and len(names) == 1:
            name = names[0]
        if name is None:
            raise UsageError(f"{self.url} has several splits: {', '.join(names)}.", f"Choose one: split={names[0]!r}.")
        if name not in names:
            advice = (
                f"Its splits are: {', '.join(names)}. Give --split one." if names else "Leave --split out: it has none."
            )
            raise UsageError(f"{self.url} has no split {name!r}.", advice)
        return replace(self._open_split(name), siblings=tuple(self.manifest.splits.values()))

    def _open_split(self, name: str) -> "StoredDataset":
        store = self.store.below(name)
        if name in self.manifest.split_manifests:
            return StoredDataset.described_by(self.manifest.split_manifests[name].encode(), store)
        try:
            split = StoredDataset.at(store)
        except DatasetError as error:
            raise self.stale_error() or error from None
        if split.fingerprint != self.manifest.splits[name]:
            raise self.damaged(name, "it is not the split that was packed with this dataset")
        return split

    def split_or_largest(self, name: str | None) -> "StoredDataset":
        return self.split(name) if name else max(self.splits(), key=lambda split: split.manifest.samples)

    def splits(self) -> list["StoredDataset"]:
        return [self.split(name) for name in self.manifest.splits] or [self]

    def splits_by_folder(self) -> dict[str, "StoredDataset"]:
        """A dataset with no splits has the one folder ""."""
        return {name: self.split(name) for name in self.manifest.splits} or {"": self}

    def extras(self) -> "StoredDataset":
        """Opens the source's other files, which are stored as the samples of hidden shards."""
        return replace(self, manifest=Manifest(EXTRAS_FORMAT, EXTRAS_FIELDS, shards=self.manifest.extras), part=WHOLE)

    def read_index(self, shard: Shard) -> ShardIndex:
        try:
            data = self.store.read(shard.index_name)
        except MissingFileError:
            raise self.damaged(shard.index_name, "it is missing") from None
        return self.checked_index(shard, data)

    def checked_index(self, shard: Shard, data: Bytes) -> ShardIndex:
        if len(data) != shard.index_bytes:
            raise self.damaged(shard.index_name, f"it has {len(data):,} bytes, not {shard.index_bytes:,}")
        if file_checksum(data) != shard.index_checksum:
            raise self.damaged(shard.index_name, "its checksum does not match")
        try:
            index = ShardIndex.decode(bytes(data), self.manifest.fields)
            index.require_within(samples=shard.samples, shard_bytes=shard.bytes)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self.damaged(shard.index_name, f"it does not fit the manifest ({error})") from None
        return index

    def check_size(self, shard: Shard) -> None:
        size = self.store.size(shard.name)
        if size != shard.bytes:
            cause = "it is missing" if size is None else f"it has {size:,} bytes, not {shard.bytes:,}"
            raise self.damaged(shard.name, cause)

    def read_lock(self) -> ReadLock:
        """Returns a lock that keeps `stage --overwrite` on this machine from replacing the dataset."""
        return ReadLock(join_url(self.url, MANIFEST) if self.store.is_local else None)

    def damaged(self, name: str, cause: str) -> DatasetError:
        """Returns the error for a file that is not as the manifest says, which may be because the manifest is stale."""
        stale = self.stale_error()
        if stale is None or (isinstance(stale, ChangedError) and self._is_still_listed(name)):
            return self._damage(name, cause)
        return stale

    def _is_still_listed(self, name: str) -> bool:
        return StoredDataset.at(self.store).file_named(name) is not None

    def stale_error(self) -> DatasetError | None:
        """Returns the error that says so, if the store no longer holds the dataset that was opened."""
        try:
            now = StoredDataset.at(self.store) if self.store.stat(MANIFEST) else None
        except (StoreError, DatasetError):
            return None
        if now and self.fingerprint in now.manifest.ancestors:
            return ChangedError(
                f"The dataset at {self.url} was changed after it was opened, and keeps no earlier shards.",
                "Open it again. Remove or update samples between epochs, or let jobs read a staged copy.",
            )
        # Another part of the same dataset has the same manifest, but other shards.
        if now and self.fingerprint == now.fingerprint and set(self.shards) <= {*now.shards, *now.manifest.extras}:
            return None
        return DatasetError(
            f"The dataset at {self.url} was replaced or removed after it was opened.",
            "Open it again. Give a new dataset a folder of its own while jobs read the old one.",
        )

    def _damage(self, name: str, cause: str) -> CorruptDataError:
        return CorruptDataError(
            f"{join_url(self.url, name)} is damaged: {cause}.",
            f"`{shell_command(['aiinfra', 'verify', self.url])}` lists all damage. "
            "To mend it, stage again with --verify, or pack again with --overwrite.",
        )
