"""Plans the shards that a change writes, and works out the manifests afterwards. It is pure."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import digest
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import MANIFEST, METADATA, Change, Manifest, Shard, Skip
from aiinfra_data.dataset.manifest_file import encode_manifest, fingerprint
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.dataset.stored import StoredDataset, StoredFile, index_file, shard_file
from aiinfra_data.errors import UsageError
from aiinfra_data.formats import format_named
from aiinfra_data.packing.plan import PlannedShard, ShardPath, cut, plan_extras, refuse_large_values
from aiinfra_data.packing.receipts import Receipt
from aiinfra_data.sources.options import layout_of_split

EXTRAS = METADATA
"""Stands for the extras where a split's folder is expected. No split can have this name."""


class Rewrite(NamedTuple):
    before: Samples
    after: Samples
    """They may be none."""


@dataclass(frozen=True, kw_only=True)
class Draft:
    """Says what a command wants to change. Splits go by their folders, and a dataset with none has the folder ""."""

    change: Change
    stamp: str
    """Changes whenever the bytes of a new value may have, so that a rerun never keeps a stale shard."""
    rewrites: Mapping[str, Mapping[int, Rewrite]] = field(default_factory=dict)
    """Gives the samples of each shard that is touched, by its folder and its place in the manifest."""
    additions: Mapping[str, Samples] = field(default_factory=dict)
    """Gives the samples that go to the end of each folder, in their order."""
    fields: tuple[Field, ...] | None = None
    """If they are given and differ from the dataset's, every shard must be rewritten."""
    classes: tuple[str, ...] | None = None
    skipped: tuple[Skip, ...] | None = None
    layout: dict[str, Any] | None = None


class NewShard(NamedTuple):
    planned: PlannedShard
    samples: Samples


@dataclass(frozen=True, eq=False)
class Revision:
    dataset: StoredDataset
    holders: dict[str, StoredDataset]
    """Gives each split as it is now by its folder, and the extras under `EXTRAS`."""
    draft: Draft
    root: Manifest
    """This is the root's manifest with the draft's fields and classes, and still the old shards."""
    lists: dict[str, list[Shard | NewShard]]
    """Gives the shards that each folder has afterwards."""

    @property
    def new_shards(self) -> list[NewShard]:
        return [each for shards in self.lists.values() for each in shards if isinstance(each, NewShard)]

    def job(self) -> str:
        settings = [
            self.draft.change,
            self.draft.stamp,
            self.root.classes,
            [each.to_json() for each in self.root.fields],
        ]
        parts = [json.dumps(settings).encode()]
        for planned, samples in self.new_shards:
            parts += [f"{planned.at.path} {planned.first} {planned.size}".encode(), samples.keys.packed().blob]
            parts += [each.size.tobytes() + each.detail("checksum").tobytes() for each in samples.values.values()]
            parts += [
                each.filled(0).tobytes() + np.ma.getmaskarray(each).tobytes() for each in samples.numbers.values()
            ]
        return digest(*parts)

    def leaving(self, root: Manifest) -> list[StoredFile]:
        """Lists the files that the dataset with this new root no longer has."""
        files = [
            file._replace(name=posixpath.join("" if folder == EXTRAS else folder, file.name))
            for folder, rewrites in self.draft.rewrites.items()
            for shard in (self.holders[folder].manifest.shards[number] for number in rewrites)
            for file in (shard_file(shard), index_file(shard))
        ]
        emptied = (folder for folder in self.root.splits if folder not in root.splits)
        return [*(StoredFile(posixpath.join(folder, MANIFEST), 0, "") for folder in emptied), *files]

    def new_root(self, receipts: Mapping[str, Receipt]) -> Manifest:
        """Takes the receipts of the new shards, by their paths."""
        late = tuple(skip for each in self.new_shards for skip in receipts[each.planned.at.path].skipped)
        change = self.draft.change._replace(samples=self.draft.change.samples - len(late))
        root = self.root
        if root.splits:
            splits = {folder: self._split(folder, receipts) for folder in sorted(self.lists.keys() - {EXTRAS})}
            encoded = {folder: encode_manifest(split) for folder, split in splits.items() if split.shards}
            root = replace(
                root,
                splits={folder: fingerprint(data) for folder, data in encoded.items()},
                split_manifests={folder: data.decode() for folder, data in encoded.items()},
            )
        else:
            root = self._with_shards(root, "", receipts)
        return replace(
            root,
            version=2,
            ancestors=self.dataset.lineage,
            changes=(*root.changes, change),
            extras=self._shards(EXTRAS, receipts),
            skipped=root.skipped + late,
        )

    def _split(self, folder: str, receipts: Mapping[str, Receipt]) -> Manifest:
        root, old = self.root, self.holders.get(folder)
        if old is None:
            new = Manifest(root.format, root.fields, split=folder, shard_size=root.shard_size, shuffled=root.shuffled)
            new = replace(new, classes=root.classes, layout=layout_of_split(root.layout))
            return self._with_shards(new, folder, receipts)
        new = replace(old.manifest, fields=root.fields, classes=root.classes)
        # A split that is not touched keeps its fingerprint, and with that its readers' states.
        if new == old.manifest and self._shards(folder, receipts) == new.shards:
            return new
        return replace(self._with_shards(new, folder, receipts), version=2, ancestors=old.lineage)

    def _with_shards(self, old: Manifest, folder: str, receipts: Mapping[str, Receipt]) -> Manifest:
        new = [each for each in self.lists[folder] if isinstance(each, NewShard)]
        gone = sum(rewrite.before.count_unlabelled() for rewrite in self.draft.rewrites.get(folder, {}).values())
        return replace(
            old,
            shards=self._shards(folder, receipts),
            unlabelled=old.unlabelled - gone + sum(receipts[each.planned.at.path].unlabelled for each in new),
            next_id=_next_id(old) + sum(len(each.samples) for each in new),
        )

    def _shards(self, folder: str, receipts: Mapping[str, Receipt]) -> tuple[Shard, ...]:
        shards = (
            each if isinstance(each, Shard) else receipts[each.planned.at.path].shard for each in self.lists[folder]
        )
        return tuple(filter(None, shards))


def plan_revision(dataset: StoredDataset, holders: dict[str, StoredDataset], draft: Draft) -> Revision:
    given = {name: getattr(draft, name) for name in ("fields", "classes", "skipped", "layout")}
    root = replace(dataset.manifest, **{name: value for name, value in given.items() if value is not None})
    splits = [holder.manifest for folder, holder in holders.items() if folder != EXTRAS]
    # The manifest does not say whether --pad was given, but its shards show it.
    largest = max(splits, key=lambda split: len(split.shards))
    first_half = largest.shards[: len(largest.shards) // 2]
    pads = bool(first_half) and all(shard.bytes == root.shard_size for shard in first_half)
    pads = pads and format_named(root.format).can_pad  # A shard may also have that size by chance.
    lists = {}
    for folder in dict.fromkeys([*holders, *draft.additions]):
        old = holders[folder].manifest if folder in holders else Manifest(root.format, root.fields)
        lists[folder] = _list_shards(root, folder, old, draft, pads)
    if not any(shards for folder, shards in lists.items() if folder != EXTRAS):
        raise UsageError(f"That would leave {dataset.url} with no samples.", "Remove its folder instead.")
    return Revision(dataset, holders, draft, root, lists)


def _list_shards(root: Manifest, folder: str, old: Manifest, draft: Draft, pads: bool) -> list[Shard | NewShard]:
    shards: list[Shard | NewShard] = []
    first = _next_id(old)
    for run in _runs(old.shards, draft.rewrites.get(folder, {}), draft.additions.get(folder)):
        if isinstance(run, Shard):
            shards.append(run)
            continue
        samples, ends_full = run[0], run[1] == root.shard_size
        for start, stop, size in _cuts(root, folder, samples):
            # The number of the change keeps the name apart from all that the dataset has had.
            name = f"{len(shards):05d}-r{len(root.changes) + 1}"
            if folder == EXTRAS:
                at, padded = ShardPath("", f"{METADATA}/extras-{name}"), False
            else:
                at = ShardPath(folder, f"part-{name}.{format_named(root.format).suffix}")
                padded = pads and (stop < len(samples) or ends_full)
            planned = PlannedShard(
                at, first + start, np.arange(start, stop), root.shard_size if padded else size, padded
            )
            shards.append(NewShard(planned, samples.take(slice(start, stop))))
        first += len(samples)
    return shards


def _runs(
    shards: Sequence[Shard], rewrites: Mapping[int, Rewrite], added: Samples | None
) -> Iterator[Shard | tuple[Samples, int]]:
    """Yields each shard that stays, and the samples of each run of others with the size that its last shard had.

    Neighbours are cut anew together, so that a new column does not leave a small shard after each full one.
    """
    for is_touched, group in groupby(range(len(shards)), rewrites.__contains__):
        numbers = list(group)
        if not is_touched:
            yield from (shards[number] for number in numbers)
        elif pieces := [rewrites[number].after for number in numbers if len(rewrites[number].after)]:
            yield Samples.concat(pieces), shards[numbers[-1]].bytes
    if added:
        yield added, 0


def _cuts(root: Manifest, folder: str, samples: Samples) -> list[tuple[int, int, int]]:
    if folder == EXTRAS:
        return [(each.first, each.first + len(each.rows), each.size) for each in plan_extras(samples, root.shard_size)]
    shard_format = format_named(root.format)(root.fields, root.classes)
    refuse_large_values(samples, shard_format, root.format)
    try:
        return list(cut(samples, np.arange(len(samples)), shard_format, root.shard_size))
    except UsageError as error:
        advice = "Pack the dataset anew with larger shards first, or leave that sample out."
        raise UsageError(error.text.partition("\n")[0], advice) from None


def _next_id(manifest: Manifest) -> int:
    return manifest.next_id or manifest.samples
