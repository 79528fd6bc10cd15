"""Describes a dataset from its manifests."""

from dataclasses import dataclass
from typing import Any

from aiinfra_data.dataset.fields import unlabelled_note
from aiinfra_data.dataset.manifest import Manifest, Skip
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.stores import Location


@dataclass(frozen=True)
class InfoReport:
    """Says what a dataset holds. Of a staged part, the counts are those of the whole dataset.

    Attributes:
        url: The dataset lies here.
        format: The shards are `wds`, `parquet` or `lmdb`.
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


def info(dataset: Location) -> InfoReport:
    """Describes a dataset's splits, samples, fields, classes and shards. It reads no shard.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
    """
    stored = StoredDataset.open(dataset)
    root, splits = stored.manifest, stored.splits()
    manifests = [split.manifest for split in splits]
    part = splits[0].part
    return InfoReport(
        url=stored.url,
        format=root.format,
        fingerprint=stored.fingerprint,
        shard_size=root.shard_size,
        shuffled=root.shuffled,
        samples=sum(manifest.samples for manifest in manifests),
        shards=sum(len(manifest.shards) for manifest in manifests),
        bytes=sum(manifest.bytes for manifest in manifests),
        fields=[field.to_json() for field in root.fields],
        classes=list(root.classes),
        splits={manifest.split: _figures(manifest) for manifest in manifests},
        part=None if part == WHOLE else str(part),
        extras=sum(shard.samples for shard in root.extras),
        skipped=list(root.skipped),
        notes=[unlabelled_note(manifest.unlabelled, manifest.split) for manifest in manifests if manifest.unlabelled],
    )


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
