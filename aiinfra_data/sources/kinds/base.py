"""Defines what a kind of source is given, and what it must do."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.grouping import rows_of_tables
from aiinfra_data.sources.layout.named_files import NamedFiles
from aiinfra_data.sources.layout.table_search import FoundTable


@dataclass(frozen=True, eq=False)
class SourceFiles:
    listing: Listing
    tables: list[FoundTable]
    """These are the tables that `--table` asks to join."""
    has_media: bool
    """It is true if any file is a picture, a sound or a video."""
    named: NamedFiles

    @property
    def taken(self) -> Ints:
        """Returns the rows of the listing that are no samples, being tables to join or files that those name."""
        return np.concatenate([rows_of_tables(self.tables), self.named.rows])


class SourceKind(Protocol):
    def __call__(self, source: SourceFiles, scan: Scan) -> Corpus | None:
        """Returns the source's samples. If the source is of another kind, it returns None."""
