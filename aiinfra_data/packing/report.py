"""What a pack will do and what it did, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.fields import KEY, LABEL, Field
from aiinfra_data.dataset.manifest import Manifest, Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import Offer, some_of
from aiinfra_data.formats.parquet_estimate import estimate_parquet
from aiinfra_data.packing.plan import Plan
from aiinfra_data.sources.files.places import MadeText
from aiinfra_data.sources.files.values import try_values

_LONGEST_EXAMPLE = 60


@dataclass(frozen=True)
class PackReport:
    """What `pack` will do, or what it did. The attributes are the keys of `aiinfra pack --json`.

    For an append, `samples`, `shards`, `bytes` and `splits` count what is added.

    Attributes:
        output: The folder or URL of the dataset.
        format: The format of the shards.
        shard_size: The most bytes that a shard may have.
        samples: The number of samples in all splits.
        shards: The number of shards in all splits.
        bytes: The size of those shards. In a plan it is an upper bound.
        splits: The number of samples in each split, by the split's name.
        fields: A description of each field, such as `"image (bytes, jpg)"`.
        classes: The class names, in the order of their ids.
        example: The key and the fields of one sample.
        files: How many source files were `found`, and how many of those are `packed`, `extras` and `skipped`.
        left_out: How many files were skipped for each reason.
        skipped: The `name` and `reason` of each bad file that `on_error="skip"` left out.
        notes: Things about the source that deserve a look.
        offers: Other ways to pack the source that were tried, and that would make more use of it.
        scratch_bytes: How much scratch space the scan took.
        status: It is `"planned"`, `"awaiting tasks"`, `"packed"`, `"appended"` or `"up to date"`.
        shards_written: How many shards this run wrote.
        seconds: How long the run took.
        passed_over: How many samples of an append's source the dataset holds already, or held until they were removed.
        equal_files: Says in sentences how many files are in the dataset more than once.
        mapped: With `map`, how many `samples` the source has, on how many the function was `tried`, how many of those
            it `dropped` or `failed` on, and how many samples it `made`.
        parquet_bytes: About how much the shards would take as Parquet, without `pad`. It is 0 unless the format is
            wds, the shards take more than twice the size of the values, and Parquet would be smaller.
    """

    output: str
    format: str
    shard_size: int
    samples: int
    shards: int
    bytes: int
    splits: dict[str, int]
    fields: list[str]
    classes: list[str]
    example: dict[str, Any]
    files: dict[str, int]
    left_out: dict[str, int]
    skipped: list[Skip]
    notes: list[str]
    scratch_bytes: int
    status: str = "planned"
    shards_written: int = 0
    seconds: float = 0.0
    offers: list[Offer] = field(default_factory=list)
    passed_over: int = 0
    equal_files: list[str] = field(default_factory=list)
    mapped: dict[str, int] = field(default_factory=dict)
    parquet_bytes: int = 0


def report_plan(plan: Plan, output: str, scratch_bytes: int) -> PackReport:
    corpus = plan.corpus
    shards = [shard for shard in plan.shards if not shard.at.is_extras]
    counts: Counter[str] = Counter()
    for shard in shards:
        counts[shard.at.folder] += len(shard.rows)
    left_out = Counter(skip.reason for skip in (*corpus.left_out, *corpus.bad_files))
    # An extra that the scan made, such as HDF5's attributes, lies in no file and so was not found in the source.
    extras = sum(1 for row in range(len(corpus.extras)) if not isinstance(corpus.extras.place_of(row), MadeText))
    skipped = left_out.total()
    return PackReport(
        output=output,
        format=plan.options.format,
        shard_size=plan.options.shard_size,
        samples=len(corpus.samples),
        shards=len(shards),
        bytes=sum(shard.size for shard in shards),
        splits={name: count for name, count in counts.items() if name},
        fields=[each.describe() for each in corpus.samples.fields],
        classes=list(corpus.classes),
        example=_example(plan),
        files={
            "found": corpus.packed + extras + skipped,
            "packed": corpus.packed,
            "extras": extras,
            "skipped": skipped,
        },
        left_out=dict(left_out),
        skipped=list(corpus.bad_files),
        notes=[*corpus.notes, *_notes_on_features(plan)],
        scratch_bytes=scratch_bytes,
        offers=list(corpus.offers),
        mapped=dict(corpus.mapped),
    )


def _notes_on_features(plan: Plan) -> list[str]:
    """A parser that was written for other TFRecord files would expect lists of numbers."""
    arrays = [each.name for each in plan.corpus.samples.fields if each.kind == "array" and each.dtype != "<f4"]
    if plan.options.format != "tfrecord" or not arrays:
        return []
    return [
        f"TensorFlow gets the arrays in {some_of(arrays)} as bytes: raw if all have one type and shape, and "
        "otherwise as .npy files. This package's reader gives arrays."
    ]


def with_parquet_size(planned: PackReport, plan: Plan) -> PackReport:
    """Adds what Parquet would take, if tar's headers and padding outweigh the data. An append has no such choice."""
    corpus, options = plan.corpus, plan.options
    if options.format != "wds":
        return planned
    values = sum(int(entries.lengths.sum()) for entries in corpus.samples.values.values())
    numbers = sum(int(column.count()) * column.itemsize for column in corpus.samples.numbers.values())
    if planned.bytes <= 2 * (values + numbers):
        return planned
    counts = [count for count in np.bincount(corpus.split).tolist() if count]
    size = estimate_parquet(corpus.samples, corpus.classes, counts, options.shard_size)
    return replace(planned, parquet_bytes=size) if size < planned.bytes else planned


def report_outcome(planned: PackReport, manifests: dict[str, Manifest]) -> PackReport:
    """Corrects the planned figures for the bad files that turned up only while the shards were written."""
    return replace(
        with_late_skips(planned, manifests[""].skipped[len(planned.skipped) :]),
        samples=sum(manifest.samples for manifest in manifests.values()),
        shards=sum(len(manifest.shards) for manifest in manifests.values()),
        bytes=sum(manifest.bytes for manifest in manifests.values()),
        splits={name: manifest.samples for name, manifest in manifests.items() if name},
    )


def with_late_skips(planned: PackReport, late: Sequence[Skip]) -> PackReport:
    files = planned.files
    moved = min(len(late), files["packed"])
    return replace(
        planned,
        files={**files, "packed": files["packed"] - moved, "skipped": files["skipped"] + moved},
        left_out=dict(Counter(planned.left_out) + Counter(skip.reason for skip in late)),
        skipped=[*planned.skipped, *late],
    )


def _example(plan: Plan) -> dict[str, Any]:
    samples, classes = plan.corpus.samples, plan.corpus.classes
    example: dict[str, Any] = {KEY: samples.keys.text(0)}
    for each in samples.fields:
        if each.is_number:
            example[each.name] = samples.numbers[each.name][:1].tolist()[0]
        else:
            example[each.name] = _shown_value(each, samples.values[each.name].take(slice(1)))
    if classes and example.get(LABEL) in range(len(classes)):
        example[LABEL] = f"{example[LABEL]} ({classes[example[LABEL]]})"
    return example


def _shown_value(of_field: Field, entry: Entries) -> str | None:
    """Returns the start of a text, and the size of anything else."""
    size = int(entry.size[0])
    if size < 0:
        return None
    if size <= MB and (of_field.kind in ("str", "json") or of_field.extension in ("txt", "json", "cls")):
        (data,), failures = try_values(entry)
        if data is not None and not failures:
            text = data.decode(errors="replace").strip()
            return text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}..."
    return f"<{format_size(size)}>"
