"""Chooses the files of arrays whose rows are the samples, if there are any."""

from collections.abc import Sequence

from aiinfra_data.base.sizes import format_size
from aiinfra_data.errors import AmbiguousSourceError, Reading, one_line
from aiinfra_data.sources.arrays.formats import ArraySource, open_arrays
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.flags import flags_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.layout.array_fields import FilePatterns
from aiinfra_data.sources.layout.array_names import parse_name
from aiinfra_data.sources.layout.array_plan import RowTable, plan_file, takes_whole_arrays
from aiinfra_data.sources.layout.array_search import (
    FoundArrays,
    are_few_and_large,
    are_the_data,
    array_files,
    hold_many_samples,
    may_be_shards,
    plain_hdf5_files,
    zarr_stores,
)
from aiinfra_data.sources.layout.wildcards import escape


def files_of_rows(source: SourceFiles, scan: Scan) -> list[FoundArrays]:
    listing = source.listing
    if scan.layout.fields:
        names_arrays = all(pattern.startswith("/") for each in scan.layout.patterns.values() for pattern in each)
        return _for_patterns(listing, scan) if names_arrays else []
    if source.has_media or source.tables:
        return []
    if found := plain_hdf5_files(listing):
        return found
    if (found := zarr_stores(listing)) and are_the_data(listing, found):
        return found
    found = array_files(listing) if may_be_shards(listing) else []
    if not (found and are_the_data(listing, found)):
        return []
    if hold_many_samples(listing, found):
        return found
    if are_few_and_large(listing, found):
        raise _shards_or_samples(listing, found, scan)
    return []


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


def _shards_or_samples(listing: Listing, found: Sequence[FoundArrays], scan: Scan) -> AmbiguousSourceError:
    largest = max(found, key=lambda file: int(listing.files.size[file.rows[0]]))
    with open_arrays(
        ArraySource(largest.name, largest.format, listing.files.take(largest.rows)), (), scan.scratch
    ) as file:
        if file.is_one_array:
            roles = dict.fromkeys(parse_name(each.name).role for each in found)
            fields = {role: f"/*{role}*" for role in roles} if len(roles) > 1 and "" not in roles else {"data": "/*"}
        else:
            tables = [table for table in plan_file(largest.name, file.arrays, {}) if isinstance(table, RowTable)]
            fields = {field: escape(path) for table in tables[:1] for field, path in table.paths.items()}
    readings = [Reading("Each row of the files is a sample", flags_of(Layout(fields=fields)))] if fields else []
    extension = largest.name.rpartition(".")[2]
    readings.append(Reading("Each file is a sample", ("--field", f"data={{path}}.{escape(extension)}")))
    size = format_size(int(listing.files.size[largest.rows[0]]))
    return AmbiguousSourceError(
        f"The source has {len(found):,} files of arrays, such as {one_line(largest.name)} ({size}). "
        "Each could be one sample, or hold many.",
        readings,
    )
