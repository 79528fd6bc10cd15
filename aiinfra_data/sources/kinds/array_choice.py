"""Chooses the files of arrays whose rows are the samples, if there are any."""

from collections.abc import Sequence

from aiinfra_data.errors import some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.array_offers import columns_or_samples, refuse_previews, shards_or_samples
from aiinfra_data.sources.kinds.array_tables import can_join_by_row, table_flags, tables_beside
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.layout.array_fields import FilePatterns
from aiinfra_data.sources.layout.array_names import is_named_as_labels
from aiinfra_data.sources.layout.array_plan import takes_whole_arrays
from aiinfra_data.sources.layout.array_search import (
    FoundArrays,
    are_few_and_large,
    are_the_data,
    array_files,
    few_files_of_rows,
    hold_many_samples,
    may_be_columns,
    may_be_shards,
    plain_hdf5_files,
    zarr_stores,
)


def files_of_rows(source: SourceFiles, scan: Scan) -> list[FoundArrays]:
    listing = source.listing
    if scan.layout.fields:
        names_arrays = all(pattern.startswith("/") for each in scan.layout.patterns.values() for pattern in each)
        return _for_patterns(listing, scan) if names_arrays else []
    if source.has_media:
        if scan.audited and not source.tables:
            refuse_previews(listing, scan)
        return []
    if source.tables:
        return _beside_named_tables(source)
    if found := plain_hdf5_files(listing):
        return found
    labels = [row for row, name in tables_beside(listing).items() if is_named_as_labels(name)]
    if (found := zarr_stores(listing)) and are_the_data(listing, found, labels):
        return found
    found = array_files(listing) if may_be_shards(listing) else []
    if not found:
        return []
    if not are_the_data(listing, found, labels):
        _note_unread_rows(listing, found, scan)
        return []
    if hold_many_samples(listing, found):
        return found
    if not are_the_data(listing, found):
        return []
    if may_be_columns(listing, found):
        raise columns_or_samples(found)
    if are_few_and_large(listing, found):
        raise shards_or_samples(listing, found, scan)
    return []


def _beside_named_tables(source: SourceFiles) -> list[FoundArrays]:
    """A table that says nothing of keys or files is joined by row, if a few files of arrays are all the other data."""
    if not all(can_join_by_row(table.description) for table in source.tables):
        return []
    found = few_files_of_rows(source.listing)
    return found if found and are_the_data(source.listing, found, source.taken.tolist()) else []


def _note_unread_rows(listing: Listing, found: Sequence[FoundArrays], scan: Scan) -> None:
    """The rows of the tables will be the samples, and the arrays may hold more of them."""
    tables = tables_beside(listing)
    if tables and are_the_data(listing, found, tables) and hold_many_samples(listing, found):
        scan.findings.note(
            f"The rows of {some_of([file.name for file in found])} are in no sample. "
            f"If they match those of the tables, join them by row with: {table_flags(tables.values())}"
        )


def _for_patterns(listing: Listing, scan: Scan) -> list[FoundArrays]:
    hdf5, patterns = plain_hdf5_files(listing), FilePatterns(scan.layout.patterns)
    if hdf5 and takes_whole_arrays(scan.layout.patterns):
        return hdf5
    files = array_files(listing)
    single = [file for file in files if file.format in ("npy", "idx")]
    others = hdf5 or zarr_stores(listing) or [file for file in files if file.format not in ("npy", "idx")]
    # If nothing matches, a few files are read all the same, so that the error can show the names of their arrays.
    found = [file for file in single if patterns.match(file.name)] + others or single[:3]
    return sorted(found, key=lambda file: int(file.rows[0]))
