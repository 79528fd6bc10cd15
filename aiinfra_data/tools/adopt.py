"""Makes a dataset of tar shards that another tool wrote, and leaves them untouched."""

import posixpath
import re
from contextlib import closing
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import file_checksum, value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.incoming import Incoming
from aiinfra_data.dataset.index import ShardIndex, Spans
from aiinfra_data.dataset.manifest import MANIFEST, Manifest, Shard
from aiinfra_data.dataset.manifest_file import encode_manifest, fingerprint
from aiinfra_data.dataset.sample_table import MISSING
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import (
    ARGUMENTS,
    AiinfraError,
    AmbiguousSourceError,
    DatasetError,
    Reading,
    SourceError,
    UsageError,
    some_of,
)
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import LocalEngine, run_in_order
from aiinfra_data.packing.commit import commit, withdraw
from aiinfra_data.packing.journal import read_journal
from aiinfra_data.sources.files.archives import archive_kind
from aiinfra_data.sources.files.listing import Sieve
from aiinfra_data.sources.files.members import DamagedArchiveError
from aiinfra_data.sources.files.tar import compression_of, walk_tar
from aiinfra_data.sources.layout.folder_names import is_split_word, split_in_name
from aiinfra_data.stores import Location, StorageOptions, Store, join_url, open_store
from aiinfra_data.stores.stream import open_file, stored_checksum
from aiinfra_data.tools.info import InfoReport, info

_METADATA_MEMBER = re.compile(r"__[^/]*__(?:/|\Z)")


class _Member(NamedTuple):
    offset: int
    size: int
    checksum: int
    name: bytes


_NO_MEMBER = _Member(offset=0, size=MISSING, checksum=0, name=b"")


def index(
    folder: Location,
    *,
    splits: Literal["none"] | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = True,
) -> InfoReport:
    """Makes a dataset of another tool's tar shards, and describes it as `info` does.

    The tars stay untouched. The indexes and manifests go into `.aiinfra` folders beside them.

    Args:
        folder: This is the path or URL of a folder of uncompressed WebDataset tars.
        splits: With `"none"`, all tars are one dataset. Otherwise folders with names such as train and val are splits.
        storage_options: Reach a URL with these settings, such as `{"endpoint_url": "https://host:9000"}`.
        progress: Show progress on stderr: a bar on a terminal, and elsewhere a line every 30 s.
    """
    try:
        if splits not in (None, "none"):
            raise UsageError(f"--splits is {splits!r}.", "Give `none`, or leave it out.")
        _adopt(open_store(folder, storage_options), one_split=splits == "none", progress=progress)
    except AiinfraError as error:
        error.arguments = ARGUMENTS | {"--splits": "splits"}  # Only `pack` takes it through a Layout.
        raise
    return info(folder, storage_options=storage_options)


def _adopt(store: Store, *, one_split: bool, progress: bool) -> None:
    _require_not_packed(store)
    sieve = Sieve(())
    sizes = {
        file.name: file.size
        for file in store.list(recursive=True)
        if archive_kind(file.name) == "tar" and not sieve.reason(file.name)
    }
    if not sizes:
        raise SourceError(f"There are no tar shards in {store.url}.", "Give the folder that holds them.")
    splits = dict.fromkeys(sorted(sizes), "") if one_split else _splits(sorted(sizes))
    for split in set(splits.values()):
        _require_not_packed(store.below(split))
    # The new indexes wait beside the old ones, so that a failure leaves the dataset that was there.
    incoming = Incoming(store)
    try:
        manifests = _index_tars(store, incoming, splits, sizes, progress)
        withdraw(store, manifests)
        for split, manifest in manifests.items():
            for shard in manifest.shards:
                incoming.move_in(posixpath.join(split, shard.index_name))
        commit(store, manifests)
    finally:
        incoming.clear()


def _require_not_packed(store: Store) -> None:
    if read_journal(store) or (store.size(MANIFEST) and StoredDataset.at(store).manifest.shard_size):
        raise DatasetError(f"{store.url} was written by aiinfra-pack, and needs no index.", "Open it as it is.")


def _index_tars(
    store: Store, indexes: Store, splits: dict[str, str], sizes: dict[str, int], progress: bool
) -> dict[str, Manifest]:
    """Writes an index for each tar, and returns the manifests by their folders."""
    tasks = [
        (store.below(split), indexes.below(split), name.removeprefix(split + "/"), sizes[name])
        for name, split in splits.items()
    ]
    shards: dict[str, list[Shard]] = {split: [] for split in splits.values()}
    field_names: dict[str, None] = {}
    workers = min(len(tasks), usable_cpus()) if store.is_seen_by_other_processes else 1
    with (
        closing(LocalEngine(workers)) as engine,
        progress_bar("Indexing", sum(sizes.values()), progress) as advance,
    ):
        for split, (shard, fields) in zip(splits.values(), run_in_order(engine, _index_tar, tasks), strict=True):
            if shard.samples:
                shards[split].append(shard)
            field_names |= dict.fromkeys(fields)
            advance(shard.bytes)
    if not field_names:
        raise SourceError(
            f"The tars in {store.url} hold no WebDataset samples.", "Pack them with aiinfra-pack instead."
        )
    base = Manifest("wds", tuple(Field(name, "bytes", name.rpartition(".")[2]) for name in field_names))
    manifests = {split: replace(base, split=split, shards=tuple(own)) for split, own in shards.items()}
    if "" not in manifests:
        manifests[""] = replace(
            base, splits={name: fingerprint(encode_manifest(each)) for name, each in manifests.items()}
        )
    return manifests


def key_and_field(name: str) -> tuple[str, str] | None:
    """Splits a member's name as webdataset does. Returns None for a member that webdataset skips."""
    folder, slash, base = name.rpartition("/")
    stem, dot, suffix = base.partition(".")
    if not dot or _METADATA_MEMBER.match(name):
        return None
    # A name such as `sample/.jpg` takes its key from its folder, whose own name must have no dot.
    if not stem and (not slash or "." in posixpath.basename(folder)):
        return None
    return folder + slash + stem, suffix.lower()


def _splits(names: list[str]) -> dict[str, str]:
    """Returns the split of each tar, which is "" in a dataset without splits."""
    folders = {name: name.partition("/")[0] for name in names}
    if all(map(is_split_word, folders.values())):
        return folders
    hinted = {split_in_name(name) or "" for name in names}
    if len(hinted) > 1:
        raise AmbiguousSourceError(
            f"The tars seem to belong to several splits ({some_of(sorted(hinted - {''}))}). Move each split into a "
            "folder of its own, such as train/ and val/, or choose:",
            [Reading("They are all one dataset", ("--splits", "none"))],
        )
    return dict.fromkeys(names, "")


def _index_tar(task: tuple[Store, Store, str, int]) -> tuple[Shard, list[str]]:
    """Writes the index of one tar, and returns its shard and the names of its fields."""
    store, indexes, name, size = task
    url = join_url(store.url, name)
    keys: list[str] = []
    samples: list[dict[str, _Member]] = []
    try:
        with open_file(store, name) as file:
            if compression_of(file.read(512)):
                raise SourceError(
                    f"{url} is compressed, so it cannot be read in ranges.", "Pack it with aiinfra-pack instead."
                )
            for member in walk_tar(file, 0, size):
                if not member.isreg() or not (found := key_and_field(member.name)):
                    continue
                key, field = found
                if not keys or keys[-1] != key:
                    keys.append(key)
                    samples.append({})
                if field in samples[-1] or member.issparse():
                    raise DamagedArchiveError(f"{member.name} is sparse, or repeats a field of its sample")
                file.seek(member.offset_data)
                samples[-1][field] = _Member(
                    offset=member.offset_data,
                    size=member.size,
                    checksum=value_checksum(file.read(member.size)),
                    name=to_bytes(member.name),
                )
    except DamagedArchiveError as error:
        raise SourceError(f"{url}: {error}.", "Fetch it again, or move it out of the folder.") from None
    fields = list(dict.fromkeys(field for sample in samples for field in sample))
    spans = {field: _spans([sample.get(field, _NO_MEMBER) for sample in samples]) for field in fields}
    encoded = ShardIndex(Strings.of(map(to_bytes, keys)), spans, {}).encode()
    shard = Shard(name, size, len(keys), stored_checksum(store, name, size), len(encoded), file_checksum(encoded))
    indexes.write(shard.index_name, encoded)
    return shard, fields


def _spans(members: list[_Member]) -> Spans:
    offsets, sizes, checksums, names = zip(*members, strict=True)
    return Spans(np.array(offsets), np.array(sizes), np.array(checksums, np.uint64), Strings.of(names))
