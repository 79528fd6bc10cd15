"""Records how the files of a source became samples, which is the evidence that the audit goes by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aiinfra_data.base.hashing import Ints
from aiinfra_data.sources.files.listing import Listing


class FolderFacts(NamedTuple):
    """Each list has one item for each folder that holds samples."""

    paths: Sequence[tuple[str, ...]] = ()
    """Holds the paths as they were searched for splits. It is empty if the splits were not left to the folders."""
    splits: Sequence[str] = ()
    classes: Sequence[str] = ()
    """Holds the class that each path stands for, or "". It is empty if the folders were not asked for labels."""


class Piece(NamedTuple):
    """Describes the rows that came from one file, or from several that were joined by row."""

    name: str
    fields: tuple[str, ...]
    samples: int
    split: str


class HeaderGuess(NamedTuple):
    """Describes a table whose first row could be a header as well as data."""

    table: str
    first_row: Sequence[str]
    taken_for_header: bool
    is_likely_wrong: bool


@dataclass(frozen=True, eq=False)
class Origin:
    listing: Listing
    unused: Ints
    """Holds the rows of the listing that gave no sample, no field and no joined table."""
    key_files: Ints
    """Holds the row of the file that each sample is named by, or those of the files whose rows are the samples."""
    file_fields: Mapping[str, Ints] = field(default_factory=dict)
    """Holds each sample's row for each field of files, or -1. It is empty if the samples are rows."""
    joined: Sequence[str] = ()
    """Names the joined tables."""
    folders: FolderFacts = field(default_factory=FolderFacts)
    pieces: Sequence[Piece] = ()
    """It is empty if the samples are files."""
    listed: Sequence[Ints] = ()
    """Holds the rows of all the files of each field that is a list."""

    @property
    def used(self) -> list[Ints]:
        """Returns the rows of the files that are values, or items of values."""
        return [*self.file_fields.values(), *self.listed]
