"""Defines what a kind of source is given, and what it must do."""

from dataclasses import dataclass
from typing import Protocol

from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.table_search import FoundTable


@dataclass(frozen=True, eq=False)
class SourceFiles:
    listing: Listing
    tables: list[FoundTable]
    """These are the tables that `--table` asks to join."""
    has_media: bool
    """It is true if any file is a picture, a sound or a video."""


class SourceKind(Protocol):
    def __call__(self, source: SourceFiles, scan: Scan) -> Corpus | None:
        """Returns the source's samples. If the source is of another kind, it returns None and records nothing."""
