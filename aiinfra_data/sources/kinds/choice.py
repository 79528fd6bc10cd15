"""Chooses the kind of a source from its files. A new kind is a module beside this one, and an item in KINDS.

Packed datasets and Python iterables have no files to list, so `scan` recognises them before it comes here.
"""

from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.arrays import as_arrays
from aiinfra_data.sources.kinds.base import SourceFiles, SourceKind
from aiinfra_data.sources.kinds.files import as_media, as_patterns, as_plain_files, as_webdataset
from aiinfra_data.sources.kinds.refused import as_refused
from aiinfra_data.sources.kinds.rows import as_table_rows
from aiinfra_data.sources.layout.named_files import find_named_files
from aiinfra_data.sources.layout.splits import with_described_splits
from aiinfra_data.sources.layout.table_search import find_tables

# The first kind that accepts a source reads it.
KINDS: tuple[SourceKind, ...] = (as_arrays, as_patterns, as_webdataset, as_media, as_refused, as_table_rows)


def corpus_of_listing(listing: Listing, scan: Scan) -> Corpus:
    listing = _without_empty_media(listing, scan)
    tables = find_tables(listing, scan.layout.tables, scan)
    named = find_named_files(listing, tables, scan)
    is_media = listing.where(lambda group: media_of(group.extension))
    is_media[named.rows] = False
    source = SourceFiles(listing, tables, bool(is_media.any()), named)
    return with_described_splits(_read_as_its_kind(source, scan), scan)


def _read_as_its_kind(source: SourceFiles, scan: Scan) -> Corpus:
    # Rows that list files are the samples, however many files lie beside them.
    rows_first = (as_table_rows,) if scan.layout.lists and not scan.layout.fields else ()
    for kind in (as_table_rows,) if scan.layout.rows else (*rows_first, *KINDS):
        if (corpus := kind(source, scan)) is not None:
            return corpus
    return as_plain_files(source, scan)


def _without_empty_media(listing: Listing, scan: Scan) -> Listing:
    empty = listing.where(lambda group: media_of(group.extension)) & (listing.files.size == 0)
    skips = [Skip(name, "it is empty") for name in listing.files.names.take(empty).texts()]
    if empty.all():
        raise SourceError(f"There is nothing to pack:\n{describe_files(skips)}", "Fetch or copy the source again.")
    scan.reject(skips)
    return listing.take(~empty)
