"""Works out the files that a staged copy consists of, with no I/O."""

import posixpath
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import NamedTuple

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.base.sealing import seal
from aiinfra_data.dataset.manifest import MANIFEST, Shard
from aiinfra_data.dataset.manifest_file import encode_manifest
from aiinfra_data.dataset.parts import PART_FILE, WHOLE, Part
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import UsageError


class StagePlan(NamedTuple):
    copies: list[StoredFile]
    closing: dict[str, bytes]
    """These small files make a dataset of the copies. They must be written last, and in this order."""
    shards: list[Shard]
    samples: int

    @property
    def files(self) -> list[StoredFile]:
        return [
            *(StoredFile(name, len(data), file_checksum(data)) for name, data in self.closing.items()),
            *self.copies,
        ]


def plan_stage(dataset: StoredDataset, splits: Mapping[str, StoredDataset], part: Part) -> StagePlan:
    """Takes the splits by their folders. A dataset with no splits has the folder ""."""
    copies, closing, shards, samples = dataset.extras().files(), {}, [], 0
    for folder, whole in splits.items():
        if whole.manifest.samples < part.total and part != WHOLE:
            raise UsageError(
                f"{whole.url} has {whole.manifest.samples:,} samples: too few for {part.total} parts.",
                "Stage that split whole, to a folder of its own.",
            )
        split = replace(whole, part=part)
        copies += [file._replace(name=posixpath.join(folder, file.name)) for file in split.files()]
        shards += split.shards
        samples += int(part.pieces(split.first_ids)[1].sum())
        if part != WHOLE:
            closing[posixpath.join(folder, PART_FILE)] = seal(part)
        closing[posixpath.join(folder, MANIFEST)] = split.encoded_manifest
    closing[MANIFEST] = root_with(dataset, splits)
    return StagePlan(copies, closing, shards, samples)


def root_with(dataset: StoredDataset, splits: Container[str]) -> bytes:
    """Returns the root's manifest for a copy that has only these splits."""
    kept = {name: mark for name, mark in dataset.manifest.splits.items() if name in splits}
    if kept == dataset.manifest.splits:
        return dataset.encoded_manifest
    copies = {name: text for name, text in dataset.manifest.split_manifests.items() if name in kept}
    return encode_manifest(replace(dataset.manifest, splits=kept, split_manifests=copies))
