"""Sums up each sample of a dataset and of its source in the same way, so that equal samples can be paired."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Hashes, Purpose, order_hash, value_checksum
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.sample_table import Entries, Numbers
from aiinfra_data.sources.corpus import Corpus
from aiinfra_data.tools.compare.holdings import Holdings


class Digest(NamedTuple):
    key: bytes
    split: str
    values: int
    """Stands for the sample's values in the fields that no update has set."""
    updated: int
    """Stands for those in the others."""


def stored_digests(holdings: Holdings, updated: Collection[str], *, ignored: Collection[str]) -> Iterator[Digest]:
    class_checksums: Hashes | None = None
    for manifest, index in holdings.shards:
        if class_checksums is None:  # All splits have the same classes.
            class_checksums = _text_checksums(manifest.classes)
        sums = np.zeros((2, len(index.keys)), np.uint64)
        for field in (each for each in manifest.fields if each.name not in ignored):
            if field.is_number:
                digests = _number_digests(field, index.numbers[field.name], class_checksums)
            else:
                spans = index.values[field.name]
                digests = _digests(field, spans.checksum, spans.size >= 0)
            sums[int(field.name in updated)] += digests
        yield from map(Digest, index.keys, repeat(manifest.split), *sums.tolist())


def source_digests(
    corpus: Corpus,
    read_checksums: Callable[[Field, Entries, Strings], Hashes],
    updated: Collection[str],
    *,
    ignored: Collection[str],
) -> Iterator[Digest]:
    samples, class_checksums = corpus.samples, _text_checksums(corpus.classes)
    sums = np.zeros((2, len(samples)), np.uint64)
    for field in (each for each in samples.fields if each.name not in ignored):
        if field.is_number:
            digests = _number_digests(field, samples.numbers[field.name], class_checksums)
        else:
            entries = samples.values[field.name]
            digests = _digests(field, read_checksums(field, entries, samples.keys), entries.present)
        sums[int(field.name in updated)] += digests
    return map(Digest, samples.keys, map(corpus.splits.__getitem__, corpus.split.tolist()), *sums.tolist())


def _number_digests(field: Field, numbers: Numbers, class_checksums: Hashes) -> Hashes:
    values: Any = np.array(numbers.filled(0), np.float64 if field.kind == "float" else np.int64)
    bits = values.view(np.uint64)
    if field.name == LABEL and field.kind == "int":  # A label is compared by the name of its class.
        has_class = (values >= 0) & (values < len(class_checksums))
        bits[has_class] = class_checksums[values[has_class]]
    return _digests(field, bits, ~np.ma.getmaskarray(numbers))


def _digests(field: Field, checksums: Hashes, present: Any) -> Hashes:
    """Mixes the field's name and type into each checksum. A missing value gives 0, unlike the number 0."""
    salt = value_checksum(ascii((field.name, field.kind, field.dtype, list(map(int, field.shape)))).encode())
    mixed = order_hash(checksums.astype(np.uint64).view(np.int64), Purpose.PACK, salt)
    return np.where(present, mixed, np.uint64(0))


def _text_checksums(texts: Iterable[str]) -> Hashes:
    return np.array([value_checksum(ascii(text).encode()) for text in texts], np.uint64)
