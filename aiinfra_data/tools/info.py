"""Describes a dataset from its manifests and, where that is quick, its indexes."""

from dataclasses import dataclass, field
from typing import Any

from aiinfra_data.dataset.fields import unlabelled_note
from aiinfra_data.dataset.manifest import Change, Manifest, Skip
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.sources.options import KEYS_BESIDE_LAYOUT, MAP_KEY, PICTURE_KEYS, layout_for_changes
from aiinfra_data.stores import Location, StorageOptions
from aiinfra_data.tools.census import take_census
from aiinfra_data.tools.wear import repack_command, wear_notes


@dataclass(frozen=True)
class InfoReport:
    """Says what a dataset holds. Of a staged part, the counts are those of the whole dataset.

    Attributes:
        url: The dataset lies here.
        format: The shards are `wds`, `parquet`, `lmdb` or `tfrecord`.
        fingerprint: This checksum names the dataset by its content. Every copy has the same one.
        shard_size: No shard has more bytes than this. It is 0 for shards that another tool wrote.
        shuffled: The samples were shuffled when they were packed.
        samples: All splits together hold this many samples.
        shards: All splits together have this many shards.
        bytes: The shards take this many bytes.
        fields: Each field has a `name` and a `kind`, and may have an `extension`, a `dtype` and a `shape`.
        classes: These are the class names, in the order of their ids.
        splits: Each split has `samples`, `shards`, `bytes`, the size of each shard in `shard_bytes`, and in
            `least_fill` how full its emptiest shard before the last is. Without splits, the only key is "".
        part: This is `"I/N"` if only that part was staged here, and otherwise None.
        extras: This many files of the source were kept although they belong to no sample.
        skipped: These bad files were left out. Each has a `name` and a `reason`.
        notes: These remarks deserve a look, such as one on samples that have no label.
        changes: These changes were made, oldest first. Each has its `command`, the number of its `samples`, and the
            `fields` that an update set.
        layout: The source was read with these arguments of `Layout`.
        map: This function made the samples, if any did.
        pictures: The pictures were packed with these arguments of `ImageOptions`.
        class_counts: For each split, this gives the number of samples in each class. Labels that have no class go by
            their numbers, and samples with no label are left out. It is None if the indexes were not read.
        equal_files: Each entry says how many `samples` of a `split` have a file that is `also_in` another split, or
            in an earlier sample of the same. It is None if the indexes were not read.
        repack: If changes have left many small or badly mixed shards, this command packs them anew.
    """

    url: str
    format: str
    fingerprint: str
    shard_size: int
    shuffled: bool
    samples: int
    shards: int
    bytes: int
    fields: list[dict[str, Any]]
    classes: list[str]
    splits: dict[str, dict[str, Any]]
    part: str | None
    extras: int
    skipped: list[Skip]
    notes: list[str]
    changes: list[dict[str, Any]] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    pictures: dict[str, Any] = field(default_factory=dict)
    class_counts: dict[str, dict[str, int]] | None = None
    equal_files: list[dict[str, Any]] | None = None
    repack: str | None = None
    map: str | None = None


def info(dataset: Location, *, counts: bool | None = None, storage_options: StorageOptions | None = None) -> InfoReport:
    """Describes a dataset's splits, samples, fields, classes, shards and changes. It reads no shard.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        counts: Say whether to read all indexes, to count the classes and the equal files. By default they are read if
            they take at most 256 MB on a local disk, or 32 MB in 500 files elsewhere.
        storage_options: Reach a URL with these settings, such as `{"endpoint_url": "https://host:9000"}`.
    """
    stored = StoredDataset.open(dataset, storage_options)
    root, splits = stored.manifest, stored.splits()
    manifests = [split.manifest for split in splits]
    part = splits[0].part
    census = take_census(stored, splits, counts)
    notes = [unlabelled_note(manifest.unlabelled, manifest.split) for manifest in manifests if manifest.unlabelled]
    notes += census.notes
    repack = None
    if part == WHOLE and (wear := wear_notes(root, manifests, census.labels)):
        repack = repack_command(stored)
        notes += [*wear[:-1], f"{wear[-1]} To pack them anew with the same keys: {repack}"]
    return InfoReport(
        url=stored.url,
        format=root.format,
        fingerprint=stored.fingerprint,
        shard_size=root.shard_size,
        shuffled=root.shuffled,
        samples=sum(manifest.samples for manifest in manifests),
        shards=sum(len(manifest.shards) for manifest in manifests),
        bytes=sum(manifest.bytes for manifest in manifests),
        fields=[each.to_json() for each in root.fields],
        classes=list(root.classes),
        splits={manifest.split: _figures(manifest) for manifest in manifests},
        part=None if part == WHOLE else str(part),
        extras=sum(shard.samples for shard in root.extras),
        skipped=list(root.skipped),
        notes=notes,
        changes=list(map(_change, root.changes)),
        layout={
            name: value for name, value in layout_for_changes(root.layout).items() if name not in KEYS_BESIDE_LAYOUT
        },
        map=layout_for_changes(root.layout).get(MAP_KEY),
        pictures={name: value for name, value in layout_for_changes(root.layout).items() if name in PICTURE_KEYS},
        class_counts=census.class_counts,
        equal_files=None if census.repeats is None else [repeats._asdict() for repeats in census.repeats],
        repack=repack,
    )


def _change(change: Change) -> dict[str, Any]:
    fields = list(change.fields) if change.command == "update" else []
    return {"command": change.command, "samples": change.samples, "fields": fields}


def _figures(split: Manifest) -> dict[str, Any]:
    sizes = [shard.bytes for shard in split.shards]
    least_fill = None
    if len(sizes) > 1 and split.shard_size:
        least_fill = min(sizes[:-1]) / split.shard_size
    return {
        "samples": split.samples,
        "shards": len(sizes),
        "bytes": sum(sizes),
        "shard_bytes": sizes,
        "least_fill": least_fill,
    }
