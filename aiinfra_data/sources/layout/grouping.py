"""Decides which files form each sample: media with their sidecars, plain files, or files matched by patterns.

The rows in `taken` are tables, or files that tables name, and so are in no group.
"""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.media import media_of, sniff_extension
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Group, Listing
from aiinfra_data.sources.files.lmdb import BOOKKEEPING
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.layout.extras import is_document, other_rows
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.patterns import match_patterns
from aiinfra_data.sources.layout.sidecars import find_sidecars
from aiinfra_data.sources.layout.table_search import FoundTable


@dataclass(frozen=True, eq=False)
class Grouping:
    """Says which files form each sample, as rows of the listing."""

    keys: Ints
    """Holds the file whose name is each sample's key."""
    fields: dict[str, Ints]
    """Holds each sample's file for each field, or -1 where the sample lacks the field."""
    captures: dict[str, list[Any]] = field(default_factory=dict)
    """Holds what the patterns captured for each sample."""
    guessed: bool = True
    """It is false if patterns decided the grouping."""
    lists: dict[str, ListedRows] = field(default_factory=dict)
    """Holds the files of each field that is a list. `fields` has only the first file of each."""
    key_names: Strings | None = None
    """Holds the keys if some are no file's name. A list goes by what its files share, such as their folder."""

    @property
    def used(self) -> list[Ints]:
        return [*self.fields.values(), *(lists.rows for lists in self.lists.values())]

    def key_listing(self, listing: Listing) -> Listing:
        keys = listing.take(self.keys)
        return (
            keys if self.key_names is None else Listing.of(replace(keys.files, names=self.key_names), keys.containers)
        )


def group_media(listing: Listing, taken: Ints) -> Grouping:
    is_kind = {kind: listing.where(partial(_is_media, kind)) for kind in ("image", "audio", "video")}
    for chosen in is_kind.values():
        chosen[taken] = False
    keys = np.flatnonzero(is_kind["image"] | is_kind["audio"] | is_kind["video"])
    fields = {}
    for kind, chosen in is_kind.items():
        if chosen.any():
            # Where every sample has the field, the same array serves, which saves a copy of the listing.
            fields[kind] = keys if chosen[keys].all() else np.where(chosen[keys], keys, -1)
    reserved = {*fields, KEY, ""}
    sidecars = find_sidecars(listing, keys, other_rows(listing, keys, taken))
    for name, rows in sidecars.items():
        fields[free_name(f"{name}_file".lstrip("_"), {*sidecars, *fields}) if name in reserved else name] = rows
    return Grouping(keys, fields)


def group_plain_files(listing: Listing, taken: Ints) -> Grouping:
    rows = other_rows(listing, taken)
    names = list(map(posixpath.basename, listing.files.names.take(rows).texts()))
    wanted = np.array([not is_document(name) for name in names], bool)
    if "lmdb" in listing.containers.values():  # Its keys are the samples, not the files that lie beside it.
        spooled = np.array([isinstance(place, FileRanges) for place in listing.files.places])
        wanted = spooled[listing.files.place[rows]] & np.array(
            [not BOOKKEEPING.fullmatch(name) for name in names], bool
        )
    keys = rows[wanted] if wanted.any() else rows
    if not len(keys):
        raise SourceError(
            "The source holds tables but no files to join them to.", "To pack their rows, leave --table out."
        )
    return Grouping(keys, {media_of(extension_of(listing, keys)) or "data": keys})


def group_by_patterns(
    listing: Listing, patterns: Mapping[str, str | Sequence[str]], taken: Ints, scan: Scan
) -> Grouping:
    rows = other_rows(listing, taken)
    matches = match_patterns(listing.files.names.take(rows).texts(), patterns, scan.layout.optional_fields)
    fields = {name: np.where(found >= 0, rows[found], -1) for name, found in matches.rows.items()}
    keys = rows[matches.first_rows]
    note_lacking_fields(listing.files.names.take(keys), fields, scan)
    return Grouping(keys, fields, matches.captures, guessed=False)


def note_lacking_fields(keys: Strings, fields: Mapping[str, Ints], scan: Scan) -> None:
    for name, found in fields.items():
        if lacking := keys.take(found < 0).texts():
            scan.findings.note(f"{len(lacking):,} of {len(keys):,} samples have no {name}: {some_of(lacking, 3)}.")


def extension_of(listing: Listing, rows: Ints) -> str:
    """Returns the commonest extension of these files. If they have none, the content of one of them decides."""
    if extension := listing.take(rows).commonest_extension():
        return extension
    small = rows[listing.files.size[rows] < 2**26]
    values, _ = try_values(listing.files.take(small[:1]))
    return sniff_extension(b"".join(filter(None, values)))


def _is_media(kind: str, group: Group) -> bool:
    return media_of(group.extension) == kind


def rows_of_tables(tables: list[FoundTable]) -> Ints:
    return np.array([table.row for table in tables if table.row is not None], np.int64)
