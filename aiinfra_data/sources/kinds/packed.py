"""Reads a packed dataset as a source, so that it can be converted, resharded or added to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_bytes, to_text
from aiinfra_data.dataset.lists import NAME_SEPARATOR
from aiinfra_data.dataset.manifest import Manifest, Shard, Skip
from aiinfra_data.dataset.sample_table import Entries, Place, Samples
from aiinfra_data.dataset.selection import Selection
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.files.dataset_files import files_of_dataset, is_bookkeeping, listed_beside
from aiinfra_data.sources.files.folder import list_folder
from aiinfra_data.sources.files.listing import LITTER, Sieve
from aiinfra_data.sources.files.lost import is_scratch
from aiinfra_data.sources.files.members import DamagedArchiveError
from aiinfra_data.sources.files.places import PackedShard, why_unreadable
from aiinfra_data.sources.files.remote_files import RemoteFile
from aiinfra_data.sources.files.remote_places import RemoteShard
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.files.tar import walk_tar
from aiinfra_data.sources.options import (
    FIRST_LAYOUT_KEY,
    SIZE_FIELDS_KEY,
    about_function,
    lacks_original_sizes,
    layout_for_changes,
)
from aiinfra_data.sources.tables.cells import concat_samples
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.stream import open_file

BESIDE = "beside a packed dataset"
NOT_INDEXED = "in an indexed tar, but in no sample"
SKIPPED_EARLIER = "skipped by an earlier pack"
_INDEXES_AT_ONCE = 4


def corpus_of_dataset(source: Source, scan: Scan) -> Corpus:
    dataset = StoredDataset.at(source.store)
    scan.findings.add_stamp(dataset.fingerprint)
    prefix = to_bytes(source.prefix)
    splits = [split.whole() for split in dataset.splits()]
    shards = []
    with progress_bar("Reading indexes", sum(len(each.shards) for each in splits), scan.progress, " shards") as advance:
        for number, stored in enumerate(splits):
            for each in _shard_samples(stored, prefix):
                shards.append((number, each))
                advance(1)
    samples = concat_samples([each for _, each in shards], scan.scratch.new_spool())
    split_of = np.repeat([number for number, _ in shards], [len(each) for _, each in shards])
    split_names, split = number_splits([each.manifest.split for each in splits], split_of)
    extras = Entries.concat([each.values["data"] for each in _shard_samples(dataset.extras(), prefix)])
    _count_what_it_lacks(dataset, to_text(prefix), scan)
    _note_unrecorded_sizes(dataset, scan)
    _note_forgotten_removals(dataset, scan)
    return Corpus(
        samples,
        split_names,
        split,
        dataset.manifest.classes,
        extras,
        packed=len(shards),
        size_fields=tuple(dataset.manifest.layout.get(SIZE_FIELDS_KEY, ())),
        holdout=dataset.manifest.layout.get("holdout", {}),
        first_layout=_first_layout(dataset.manifest),
        has_siblings=bool(about_function(dataset.manifest.layout)),
    )


def _first_layout(manifest: Manifest) -> dict[str, Any]:
    """A copy of a dataset that was never changed or mapped records none, so that its bytes are as in release 1."""
    is_changed = manifest.changes or FIRST_LAYOUT_KEY in manifest.layout
    return layout_for_changes(manifest.layout) if is_changed else about_function(manifest.layout)


def corpus_of_selection(selection: Selection, store: Store, scan: Scan) -> Corpus:
    """Takes a view's samples from `store`, which holds its dataset or a local copy of that."""
    dataset = StoredDataset.at(store).whole()
    if dataset.fingerprint != selection.dataset.fingerprint:
        how = "changed" if selection.dataset.fingerprint in dataset.lineage else "replaced"
        raise DatasetError(
            f"The dataset at {selection.dataset.url} was {how} after it was opened.",
            "Open it again, and make the view anew.",
        )
    scan.findings.add_stamp(dataset.fingerprint + file_checksum(np.packbits(selection.chosen).data))
    manifest, names = dataset.manifest, {field.name for field in selection.fields}
    masks = zip(manifest.shards, np.split(selection.chosen, dataset.first_ids[1:-1]), strict=True)
    chosen = {shard: mask for shard, mask in masks if mask.any()}
    shards = []
    for mask, stored in zip(chosen.values(), _shard_samples(dataset, b"", chosen), strict=True):
        wanted = Samples.of(stored.keys, [(field, stored.column(field)) for field in selection.fields])
        shards.append(wanted.take(mask).compact())
    samples = concat_samples(shards, scan.scratch.new_spool())
    if carried := [name for each in _shard_samples(dataset.extras(), b"") for name in each.keys.texts()]:
        scan.findings.note(f"These files describe the whole dataset, so a view leaves them behind: {some_of(carried)}.")
    _note_unrecorded_sizes(dataset, scan)
    _note_forgotten_removals(dataset, scan)
    size_fields = tuple(manifest.layout.get(SIZE_FIELDS_KEY, ()))
    return Corpus(
        samples,
        splits=(manifest.split,),
        split=np.zeros(len(samples), np.int32),
        classes=manifest.classes,
        packed=len(shards),
        size_fields=size_fields if names.issuperset(size_fields) else (),
        first_layout=about_function(manifest.layout),
        has_siblings=bool(about_function(manifest.layout)),
    )


def _note_forgotten_removals(dataset: StoredDataset, scan: Scan) -> None:
    if removed := sum(change.samples for change in dataset.manifest.changes if change.command == "remove"):
        scan.findings.note(
            f"{removed:,} {'sample was' if removed == 1 else 'samples were'} removed from the packed source, which "
            "the new dataset does not record. Appending a source that still holds their files would bring them back."
        )


def _note_unrecorded_sizes(dataset: StoredDataset, scan: Scan) -> None:
    if scan.images.resize and scan.records_sizes and lacks_original_sizes(dataset.manifest.layout):
        scan.findings.note(
            f"{dataset.url} was resized without a record of the first sizes, so the sizes that are recorded now are "
            "those after that. To scale boxes, pack the original pictures instead."
        )


def _count_what_it_lacks(dataset: StoredDataset, prefix: str, scan: Scan) -> None:
    """Counts and names all that someone could take for a part of the dataset, but that it does not hold."""
    beside, sieve = sorted(_files_beside(dataset, scan)), Sieve(())
    scan.findings.leave_out(Skip(prefix + name, LITTER) for name in beside if sieve.reason(name) == LITTER)
    # Only shards that another tool wrote have no size limit, and only those can have other members.
    splits = [] if dataset.manifest.shard_size else dataset.splits()
    tars = ((split.store, shard, _offsets(split, shard)) for split in splits for shard in split.shards)
    lacking = {
        BESIDE: [name for name in beside if sieve.reason(name) != LITTER],
        NOT_INDEXED: [name for names in run_in_order(scan.engine, _other_members, tars) for name in names],
        SKIPPED_EARLIER: [skip.name for skip in dataset.manifest.skipped],
    }
    for reason, names in lacking.items():
        if names := [prefix + name for name in names]:
            scan.findings.leave_out(Skip(name, reason) for name in names)
            scan.findings.note(f"These files are NOT packed ({reason}): {some_of(names)}.")


def _files_beside(dataset: StoredDataset, scan: Scan) -> list[str]:
    if not dataset.store.is_local:
        return listed_beside(dataset, scan)
    files, problems = list_folder(dataset.url, scan)
    own = {file.name for file in files_of_dataset(dataset)}
    found = [*files.names.texts(), *(problem.name for problem in problems)]
    return [name for name in found if name not in own and not is_bookkeeping(name)]


def _offsets(dataset: StoredDataset, shard: Shard) -> set[int]:
    all_spans = dataset.read_index(shard).values.values()
    return {offset for spans in all_spans for offset in spans.offset[spans.size >= 0].tolist()}


def _other_members(task: tuple[Store, Shard, set[int]]) -> list[str]:
    """Names the members of a tar that start at none of these offsets."""
    store, shard, offsets = task
    path = join_url(store.url, shard.name)
    try:
        with open(path, "rb") if store.is_local else open_file(store, shard.name) as file:
            members = walk_tar(file, 0, store.size(shard.name) or 0)
            return [
                f"{shard.name}/{member.name}"
                for member in members
                if member.offset_data not in offsets and not member.isdir()
            ]
    except DamagedArchiveError as error:
        return [f"the rest of {shard.name} ({error})"]
    except OSError as error:
        return [f"the rest of {shard.name} ({why_unreadable(path, error)})"]


def _shard_samples(dataset: StoredDataset, prefix: bytes, shards: Iterable[Shard] | None = None) -> Iterator[Samples]:
    shards = dataset.manifest.shards if shards is None else shards
    if dataset.store.is_local:
        return (_samples_of_shard(dataset, shard, prefix) for shard in shards)
    return map_in_threads(lambda shard: _samples_of_shard(dataset, shard, prefix), shards, _INDEXES_AT_ONCE)


def _place_of(dataset: StoredDataset, shard: Shard) -> Place:
    file = RemoteFile(dataset.store, shard.name, shard.bytes, content=shard.checksum)
    if not dataset.store.is_local:
        return RemoteShard(file)
    path = join_url(dataset.url, shard.name)
    # The time tells a downloaded copy that was changed here from a shard that came damaged.
    copy = dataset.store.stat(shard.name) if is_scratch(path) else None
    return PackedShard(path, modified=int(copy.version) if copy else 0, file=file)


def _samples_of_shard(dataset: StoredDataset, shard: Shard, prefix: bytes) -> Samples:
    index, place = dataset.read_index(shard), _place_of(dataset, shard)
    samples = index.samples(dataset.manifest.fields, place)
    keys = Strings.of(prefix + key for key in index.keys) if prefix else index.keys
    values = {name: replace(each, names=_prefixed(each.names, prefix)) for name, each in samples.values.items()}
    return replace(samples, keys=keys, values=values)


def _prefixed(names: Strings, prefix: bytes) -> Strings:
    """Each file of a list gets the prefix."""
    if prefix and NAME_SEPARATOR in names.blob:
        names = Strings.of(name.replace(NAME_SEPARATOR, NAME_SEPARATOR + prefix) for name in names)
    return names.prefixed(prefix)
