"""A packed dataset as a source, to be converted, resharded or added to."""

from dataclasses import replace

import numpy as np

from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.sample_table import Entries, Place, Samples
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.tables.cells import concat_samples
from aiinfra_data.stores import join_url, open_store


def is_packed(source: str) -> bool:
    return open_store(source).size(MANIFEST) is not None


def corpus_of_dataset(source: str, name: str, scan: Scan) -> Corpus:
    dataset = StoredDataset.open(source)
    scan.stamps.append(dataset.fingerprint)
    lead = to_bytes(name and name + "/")
    splits = [split.whole() for split in dataset.splits()]
    parts = [(number, part) for number, split in enumerate(splits) for part in _shard_samples(split, lead)]
    samples = concat_samples([part for _, part in parts], scan.scratch.new_spool())
    split_of = np.repeat([number for number, _ in parts], [len(part) for _, part in parts])
    split_names, split = number_splits([each.manifest.split for each in splits], split_of)
    extras = Entries.concat([part.values["data"] for part in _shard_samples(dataset.extras(), lead)])
    return Corpus(samples, split_names, split, dataset.manifest.classes, extras, len(parts))


def _shard_samples(dataset: StoredDataset, lead: bytes) -> list[Samples]:
    parts = []
    for shard in dataset.manifest.shards:
        index, place = dataset.read_index(shard), Place("shard", join_url(dataset.url, shard.name))
        keys = Strings.of(lead + key for key in index.keys) if lead else index.keys
        values = {
            name: replace(
                Entries.within(place, None, spans.size, spans.offset, spans.checksum), names=spans.names.prefixed(lead)
            )
            for name, spans in index.values.items()
        }
        parts.append(Samples(keys, dataset.manifest.fields, values, index.numbers))
    return parts
