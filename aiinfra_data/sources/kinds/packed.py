"""Reads a packed dataset as a source, so that it can be converted, resharded or added to."""

import numpy as np

from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.files.places import PackedShard
from aiinfra_data.sources.tables.cells import concat_samples
from aiinfra_data.stores import join_url, open_store


def is_packed(source: str) -> bool:
    return open_store(source).size(MANIFEST) is not None


def corpus_of_dataset(source: str, name: str, scan: Scan) -> Corpus:
    dataset = StoredDataset.open(source)
    scan.findings.add_stamp(dataset.fingerprint)
    prefix = to_bytes(name and name + "/")
    splits = [split.whole() for split in dataset.splits()]
    shards = [(number, each) for number, split in enumerate(splits) for each in _shard_samples(split, prefix)]
    samples = concat_samples([each for _, each in shards], scan.scratch.new_spool())
    split_of = np.repeat([number for number, _ in shards], [len(each) for _, each in shards])
    split_names, split = number_splits([each.manifest.split for each in splits], split_of)
    extras = Entries.concat([each.values["data"] for each in _shard_samples(dataset.extras(), prefix)])
    return Corpus(samples, split_names, split, dataset.manifest.classes, extras, len(shards))


def _shard_samples(dataset: StoredDataset, prefix: bytes) -> list[Samples]:
    shards = []
    for shard in dataset.manifest.shards:
        index, place = dataset.read_index(shard), PackedShard(join_url(dataset.url, shard.name))
        keys = Strings.of(prefix + key for key in index.keys) if prefix else index.keys
        values = {
            name: Entries.within(
                place, spans.names.prefixed(prefix), spans.size, offset=spans.offset, checksum=spans.checksum
            )
            for name, spans in index.values.items()
        }
        shards.append(Samples(keys, dataset.manifest.fields, values, index.numbers))
    return shards
