"""Finds out what a destination holds already, and how that is related to the dataset that is to be staged."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.manifest_file import decode_manifest
from aiinfra_data.dataset.parts import PART_FILE, WHOLE
from aiinfra_data.dataset.stored import StoredDataset, StoredFile
from aiinfra_data.errors import CorruptDataError, DatasetError, MissingFileError
from aiinfra_data.staging.plan import root_with
from aiinfra_data.staging.record import Record
from aiinfra_data.stores import Store, join_url


@dataclass(frozen=True, eq=False)
class Held:
    """Goes by the destination's manifest before its record, since a change in place leaves the record as it was."""

    store: Store
    source: StoredDataset
    dataset: StoredDataset | None
    """It is None if the destination has no sound manifest."""
    stored_record: Record | None

    @classmethod
    def find(cls, store: Store, source: StoredDataset) -> "Held":
        dataset = None
        with suppress(MissingFileError, CorruptDataError):
            data = store.read(MANIFEST)
            dataset = StoredDataset(store, decode_manifest(data, join_url(store.url, MANIFEST)), data)
        return cls(store, source, dataset, Record.read(store))

    @cached_property
    def record(self) -> Record | None:
        """Says which dataset and part are here, and which files stage may replace."""
        dataset, stored = self.dataset, self.stored_record
        if dataset is None:
            return stored
        origin = self._origin(dataset)
        takes_over = self._takes_over(dataset, origin)
        if not (stored or takes_over):
            return None
        record = stored or Record(origin, str(next((split.part for split in self.splits.values()), WHOLE)))
        record = replace(record, fingerprint=origin, own=list(record.own), checked=dict(record.checked))
        record.note_root(dataset.fingerprint, origin)
        if takes_over:
            record.take_over(self._listed_files(dataset))
        return record

    @cached_property
    def lineage(self) -> list[str]:
        """Lists the fingerprints that the dataset here has had. For a copy of some splits, they are its source's."""
        if (record := self.record) is None:
            return []
        ancestors = self.dataset.manifest.ancestors if self.dataset else ()
        return [*(record.roots.get(each, each) for each in ancestors), record.fingerprint]

    @property
    def is_related(self) -> bool:
        """Says whether the source and the dataset that is here were one dataset at some time."""
        return not set(self.lineage).isdisjoint(self.source.lineage)

    @property
    def is_earlier(self) -> bool:
        """Says whether the source is what later changes have made of the dataset that is here."""
        return self.record is not None and self.record.fingerprint in self.source.manifest.ancestors

    @cached_property
    def split_names(self) -> list[str]:
        """With no root to name them, the splits are the staged folders that have a manifest."""
        if self.dataset:
            return list(self.dataset.manifest.splits)
        own = self.stored_record.own if self.stored_record else []
        manifests = (name for name in own if name.endswith(f"/{MANIFEST}") and self.store.stat(name))
        return [name.removesuffix(f"/{MANIFEST}") for name in manifests]

    @cached_property
    def splits(self) -> dict[str, StoredDataset]:
        """Leaves out the splits that cannot be opened. Only the record can then prove that their files are ours."""
        splits: dict[str, StoredDataset] = {}
        for name in self.split_names or [""]:
            with suppress(DatasetError):
                folder = self.store.below(name) if name else self.store
                splits[name] = self.dataset.split(name) if self.dataset and name else StoredDataset.at(folder)
        return splits

    def refusal(self, record: Record) -> DatasetError:
        """Returns the error for a destination that only --overwrite may replace."""
        source, advice = self.source, "Add --overwrite to replace that, or choose another destination."
        if record.fingerprint in source.lineage:
            other = "all of it" if record.part == str(WHOLE) else f"part {record.part} of it"
        elif self.dataset and root_with(self.dataset, source.manifest.splits) == source.encoded_manifest:
            other = "that dataset with more splits"
        elif self.is_related:
            other = "that dataset with changes that the source lacks"
            advice = (
                "`aiinfra info` lists the changes of each. Stage from a source that has them, "
                "or add --overwrite to undo them."
            )
        else:
            other = "another dataset"
        return DatasetError(f"Cannot stage {source.url}: {self.store.url} holds {other}.", advice)

    def _origin(self, dataset: StoredDataset) -> str:
        """Returns the fingerprint of the dataset that this is a copy of. A copy of some splits has one of its own."""
        stored, manifest = self.stored_record, dataset.manifest
        if dataset.fingerprint in self.source.lineage or not (stored and manifest.splits):
            return dataset.fingerprint
        if manifest.ancestors and root_with(self.source, manifest.splits) == dataset.encoded_manifest:
            return self.source.fingerprint
        # Earlier releases noted no roots, and could stage only datasets that were never changed.
        unnoted = dataset.fingerprint if manifest.ancestors or stored.roots else stored.fingerprint
        origin = stored.roots.get(dataset.fingerprint, unnoted)
        if origin not in self.source.lineage and self._has_earlier_splits(dataset):
            return self.source.lineage[len(manifest.ancestors)]
        return origin

    def _has_earlier_splits(self, dataset: StoredDataset) -> bool:
        """Recognises a copy of a copy of some splits. The fingerprints of such a source are in no lineage."""
        own, source = dataset.manifest, self.source.manifest
        count = len(own.ancestors)
        return (
            count < len(source.ancestors)
            and (own.ancestors, own.changes) == (source.ancestors[:count], source.changes[:count])
            and all(
                name in source.splits and fingerprint in self.source.split(name).lineage
                for name, fingerprint in own.splits.items()
            )
        )

    def _takes_over(self, dataset: StoredDataset, origin: str) -> bool:
        """Says whether the files that the manifest lists count as stage's own, though another command wrote them."""
        is_staged = self.stored_record is not None and MANIFEST in self.stored_record.own
        if is_staged and dataset.manifest.ancestors:
            return True
        if origin == self.source.fingerprint or (dataset.manifest.split and not is_staged):
            return False  # Nothing has to go, or it is one split of someone's dataset.
        return origin in self.source.lineage or dataset.lineage[0] == self.source.lineage[0]

    def _listed_files(self, dataset: StoredDataset) -> list[StoredFile]:
        files = [StoredFile(MANIFEST, 0, ""), *dataset.extras().files()]
        for folder, split in self.splits.items():
            small = [MANIFEST] if split.part == WHOLE else [MANIFEST, PART_FILE]
            own = [*(StoredFile(name, 0, "") for name in small), *split.files()]
            files += [file._replace(name=posixpath.join(folder, file.name)) for file in own]
        return files
