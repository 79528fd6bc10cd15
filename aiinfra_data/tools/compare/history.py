"""Says in which ways a dataset may differ from its source because of a holdout or a change, and in no others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.manifest import Manifest
from aiinfra_data.dataset.marks import Marks, updated_fields
from aiinfra_data.packing.changing.append_fit import with_classes_of, with_fields_of
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.shares import REST
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.options import FIRST_LAYOUT_KEY
from aiinfra_data.sources.steps.holdout import split_to_divide
from aiinfra_data.tools.compare.holdings import Holdings

REMOVED = "was taken out by `aiinfra remove`"


class History:
    def __init__(self, root: Manifest, *, has_files: bool) -> None:
        """`has_files` is false if all the sources that are compared are packed datasets."""
        self.root, self.has_files = root, has_files
        self.uses_first_layout = has_files and FIRST_LAYOUT_KEY in root.layout
        """If so, the dataset was packed anew from a changed one, and the files can be of any time before or since."""
        self.updated = updated_fields(root)
        self.has_grown = self.uses_first_layout or any(change.command == "append" for change in root.changes)
        """If so, a source may be only a part of the dataset."""

    def was_removed(self, key: str) -> bool:
        return value_checksum(to_bytes(key)) in self._removed

    def layout_to_scan(self, layout: Layout) -> Layout:
        """A holdout that was made again would not move the same samples. An append may have added classes."""
        is_list_outgrown = self.has_grown and layout.classes and self.root.classes
        return replace(layout, holdout={}, classes=self.root.classes if is_list_outgrown else layout.classes)

    def as_stored(self, corpus: Corpus, scan: Scan) -> Corpus:
        """Gives the samples of a changed dataset's source its class ids and types, as an append does."""
        if not (self.root.changes or self.uses_first_layout):
            return corpus
        corpus = with_classes_of(self.root, corpus)
        return replace(corpus, samples=with_fields_of(self.root, corpus.samples, scan))

    def other_splits(self, split: str) -> list[str]:
        """Names the splits into which a holdout or `--append --split` may have put a sample of this one."""
        stored = list(self.root.splits) or [self.root.split]
        if self.has_grown and split in ("", UNASSIGNED):
            return stored
        if not (holdout := self.root.layout.get("holdout")):
            return []
        rest = split_to_divide([name for name in stored if name not in holdout]) or REST
        return [rest, *holdout] if split in (rest, "") else []

    def packed_together(self, named: Sequence[Source], holdings: Holdings) -> list[list[Source]]:
        """Groups the sources. Those that were packed together have their names before their keys, and others none."""
        if not self.has_grown or len(named) == 1:
            return [list(named)]

        def starts_a_key(name: str) -> bool:
            prefix = to_bytes(f"{name}/")
            return any(key.startswith(prefix) for _, index in holdings.shards for key in index.keys)

        together = [source for source in named if starts_a_key(source.name)]
        alone = [[replace(source, name="")] for source in named if source not in together]
        return [together, *alone] if together else alone

    @cached_property
    def _removed(self) -> set[int]:
        removals = (change for change in self.root.changes if change.command == "remove" and change.marks)
        all_marks = map(Marks.left_by, removals)
        return {name for marks in all_marks for name in (*marks.keys.tolist(), *marks.file_names.tolist())}
