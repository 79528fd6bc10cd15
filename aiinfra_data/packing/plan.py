"""Assigns samples to shards before a byte is read. The same corpus and options give the same plan."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints, Purpose, digest, permutation
from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, EXTRAS_FORMAT, MANIFEST, METADATA, Manifest, index_name
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError
from aiinfra_data.formats import Format, format_named
from aiinfra_data.sources.corpus import Corpus

_FIRST_GUESS = 1024  # A shard is taken to hold this many samples, until the first one shows better.


@dataclass(frozen=True)
class ShardOptions:
    format: str
    shard_size: int
    pad: bool
    shuffle: bool
    seed: int

    def to_json(self) -> dict[str, Any]:
        """A rerun compares these keys with an earlier release's, so a new option may appear only where it is set."""
        return {
            "format": self.format,
            "shard_size": self.shard_size,
            "pad": self.pad,
            "shuffle": self.shuffle,
            "seed": self.seed,
        }


class ShardPath(NamedTuple):
    folder: str
    """This is the split's folder. It is empty for extras, and in a dataset with no splits."""
    name: str

    @property
    def is_extras(self) -> bool:
        return self.name.startswith(METADATA)

    @property
    def path(self) -> str:
        return posixpath.join(self.folder, self.name)

    @property
    def index_path(self) -> str:
        return posixpath.join(self.folder, index_name(self.name))


class PlannedShard(NamedTuple):
    at: ShardPath
    first: int
    """This is the position of the shard's first sample in its split."""
    rows: Ints
    size: int
    """The shard has at most this many bytes, and exactly this many if it is `padded`."""
    padded: bool = False


@dataclass(frozen=True, eq=False)
class Plan:
    corpus: Corpus
    options: ShardOptions
    shards: tuple[PlannedShard, ...]

    def samples_of(self, shard: PlannedShard) -> Samples:
        return (self.corpus.extra_samples if shard.at.is_extras else self.corpus.samples).take(shard.rows)

    def root_manifest(self) -> Manifest:
        """Returns what is known of the root's manifest before any shard is written."""
        return Manifest(
            format=self.options.format,
            fields=self.corpus.samples.fields,
            classes=self.corpus.classes,
            shard_size=self.options.shard_size,
            shuffled=self.options.shuffle,
            skipped=tuple(self.corpus.bad_files),
            layout=self.corpus.layout,
        )

    def files(self) -> list[str]:
        """Lists every file of the finished dataset, in an order in which it is safe to remove them."""
        manifests = [MANIFEST, *(posixpath.join(split, MANIFEST) for split in self.corpus.splits if split)]
        return [*manifests, *(path for shard in self.shards for path in (shard.at.path, shard.at.index_path))]

    def hash(self) -> str:
        """Covers all that decides the output, except the bytes of the values, which the corpus's stamp stands for."""
        samples = self.corpus.samples
        settings = [self.root_manifest().version, self.options.to_json(), self.corpus.layout, self.corpus.classes]
        fields = [field.to_json() for field in samples.fields]
        cuts = [(shard.at.path, len(shard.rows)) for shard in self.shards]
        arrays = [
            self.corpus.split,
            *(entries.size for entries in samples.values.values()),
            *(numbers.filled(0) for numbers in samples.numbers.values()),
        ]
        names = (samples.keys.packed().blob, self.corpus.extras.names.packed().blob)
        if self.corpus.map_checksum:
            settings.append(self.corpus.map_checksum)
        return digest(json.dumps([settings, fields, cuts]).encode(), *names, *(array.tobytes() for array in arrays))


def make_plan(corpus: Corpus, options: ShardOptions) -> Plan:
    shard_format = format_named(options.format)(corpus.samples.fields, corpus.classes)
    refuse_large_values(corpus.samples, shard_format, options.format)
    shards = []
    for number, split in enumerate(corpus.splits):
        rows = np.flatnonzero(corpus.split == number)
        if options.shuffle:
            rows = rows[permutation(len(rows), Purpose.PACK, options.seed)]
        for position, (first, stop, size) in enumerate(cut(corpus.samples, rows, shard_format, options.shard_size)):
            padded = options.pad and stop < len(rows)
            at = ShardPath(split, f"part-{position:05d}.{shard_format.suffix}")
            shards.append(PlannedShard(at, first, rows[first:stop], options.shard_size if padded else size, padded))
    return Plan(corpus, options, (*shards, *plan_extras(corpus.extra_samples, options.shard_size)))


def cut(samples: Samples, rows: Ints, shard_format: Format, cap: int) -> Iterator[tuple[int, int, int]]:
    """Fills each shard with as many of the rows as fit, and yields its first row, its end and its size."""
    first, guess = 0, _FIRST_GUESS
    while first < len(rows):
        sizes = shard_format.running_size(samples.take(rows[first : first + guess]))
        count = int(np.searchsorted(sizes, cap, side="right"))
        if count == 0:
            raise _too_large(samples, int(rows[first]), shard_format, cap)
        if count == guess and first + count < len(rows):
            guess = max(2 * guess, int(1.05 * guess * cap / sizes[-1]))
            continue
        yield first, first + count, int(sizes[count - 1])
        first, guess = first + count, int(1.1 * count) + 16


def plan_extras(extras: Samples, shard_size: int) -> Iterator[PlannedShard]:
    rows = np.arange(len(extras))
    cap = max(shard_size, int(extras.payload().max(initial=0))) + MB
    extras_format = format_named(EXTRAS_FORMAT)(EXTRAS_FIELDS, ())
    for position, (first, stop, size) in enumerate(cut(extras, rows, extras_format, cap)):
        yield PlannedShard(ShardPath("", f"{METADATA}/extras-{position:05d}"), first, rows[first:stop], size)


def refuse_large_values(samples: Samples, shard_format: Format, name: str) -> None:
    for entries in samples.values.values():
        row = int(entries.size.argmax())
        if entries.size[row] > shard_format.largest_value:
            alternative = "" if name == "wds" else ", or use --format wds"
            raise UsageError(
                f"{samples.keys.text(row)} has {format_size(entries.size[row])}; one value in {name} can have at most "
                f"{format_size(shard_format.largest_value)}.",
                f"Leave it out with --exclude{alternative}.",
            )


def _too_large(samples: Samples, culprit: int, shard_format: Format, cap: int) -> UsageError:
    """Names the largest sample, so that the size it suggests fits them all."""
    candidates = [culprit, *np.argsort(samples.payload())[-16:].tolist()]
    size, row = max((int(shard_format.running_size(samples.take(np.array([row])))[0]), row) for row in candidates)
    return UsageError(
        f"The sample {samples.keys.text(row)} needs a shard of {size:,} bytes, and the cap is {cap:,}.",
        f"Pack with --shard {ceil_div(size, MB)}MB or more, or leave it out with --exclude.",
    )
