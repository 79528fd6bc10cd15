"""Holds what is known of one reading of a source. Each fact is worked out once, and only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.lmdb import BOOKKEEPING
from aiinfra_data.sources.layout.extras import is_document, other_rows
from aiinfra_data.sources.origin import Origin
from aiinfra_data.sources.survey.sketches import Sketch, sketch_tables

_SKETCHES = "sketches"


@dataclass(frozen=True, eq=False)
class Evidence:
    corpus: Corpus
    origin: Origin
    scan: Scan
    """Its layout is the one that gave the corpus."""
    stated: Layout
    """This is the part of that layout that the user gave."""

    @property
    def listing(self) -> Listing:
        return self.origin.listing

    @property
    def are_files(self) -> bool:
        """Says whether the samples are files, and not rows."""
        return not self.origin.pieces

    @property
    def has_splits(self) -> bool:
        return self.corpus.splits != ("",)

    @cached_property
    def keys(self) -> Listing:
        return self.listing.take(self.origin.key_files)

    @cached_property
    def has_media(self) -> bool:
        return any(media_of(group.extension) for group in self.keys.counts())

    @cached_property
    def has_labels(self) -> bool:
        return any(field.name == LABEL for field in self.corpus.samples.fields)

    @cached_property
    def unlabelled(self) -> int:
        """Counts the samples that lack a label, where others have one."""
        labels = self.corpus.samples.numbers.get(LABEL)
        return 0 if labels is None else int((labels.filled(NO_LABEL) == NO_LABEL).sum())

    @cached_property
    def unused(self) -> Ints:
        """Returns the files that the dataset makes no use of, less READMEs and the like."""
        names = self.names(self.origin.unused)
        return np.compress(
            [not (is_document(name) or BOOKKEEPING.fullmatch(name.rpartition("/")[2])) for name in names],
            self.origin.unused,
        )

    @cached_property
    def sketches(self) -> list[Sketch]:
        """Sketches the tables that could describe files. Other readings of the source mostly have the same ones."""
        if not self.are_files and len(self.unused) < 2:
            return []
        rows = other_rows(self.listing, *self.origin.used)
        key = (_SKETCHES, len(self.listing), rows[self._is_no_medium[rows]].tobytes())
        if key not in self.scan.contents:
            self.scan.contents[key] = sketch_tables(self.listing, rows, self.scan) if len(rows) else []
        sketches: list[Sketch] = self.scan.contents[key]
        return sketches

    @cached_property
    def _is_no_medium(self) -> Ints:
        return np.asarray(self.listing.where(lambda group: not media_of(group.extension)))

    def media_among(self, rows: Ints) -> Ints:
        return rows[~self._is_no_medium[rows]] if len(rows) else rows

    def is_joined(self, sketch: Sketch) -> bool:
        return sketch.name in self.origin.joined

    def names(self, rows: Ints) -> list[str]:
        return self.listing.files.names.take(rows).texts()
