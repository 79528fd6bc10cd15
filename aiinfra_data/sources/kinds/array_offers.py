"""Words the readings of a source whose files of arrays may or may not hold its samples."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager

from aiinfra_data.base.sizes import format_size
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError, one_line, some_of
from aiinfra_data.sources.arrays.base import ArrayFile
from aiinfra_data.sources.arrays.formats import ArraySource, open_arrays
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.flags import flags_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.array_names import array_name, parse_name
from aiinfra_data.sources.layout.array_plan import RowTable, plan_file
from aiinfra_data.sources.layout.array_search import (
    FoundArrays,
    few_files_of_rows,
)
from aiinfra_data.sources.layout.wildcards import escape

_FEWEST_PREVIEWS, _FEW_PREVIEWS = 3, 16


def refuse_previews(listing: Listing, scan: Scan) -> None:
    """Fails if a few pictures would be the samples, though a larger file of arrays has many more rows."""
    is_media = listing.where(lambda group: media_of(group.extension))
    if is_media.sum() > _FEW_PREVIEWS:
        return
    media, others = listing.files.names.take(is_media).texts(), listing.take(~is_media)
    found = few_files_of_rows(others)
    if not found or {posixpath.splitext(name)[0] for name in media} & {array_name(file.name)[1:] for file in found}:
        return  # An array that is named as a picture is its sidecar.
    largest = max(found, key=lambda file: int(others.files.size[file.rows].sum()))
    try:
        with _opened(others, largest, scan) as file:
            arrays = [array for array in file.arrays if array.shape]
    except (SourceError, UsageError):
        return
    rows = max(arrays, key=lambda array: array.bytes).shape[0] if arrays else 0
    # A lone array may be the mean of the pictures, or the like.
    if len(found) == len(arrays) == 1 and (len(media) > _FEWEST_PREVIEWS or rows <= 20 * len(media)):
        return
    if rows <= 2 * len(media):
        return
    endings = sorted({posixpath.splitext(name)[1] for name in media})
    fields = defaultdict(list)
    for ending in endings:
        fields[media_of(ending[1:]) or "data"].append("{path}" + escape(ending))
    raise AmbiguousSourceError(
        f"{some_of(media, 3)} would be all the samples, and the {rows:,} rows of "
        f"{one_line(largest.name or 'the zarr store')} would be in none.",
        [
            Reading("The rows are the samples", flags_of(Layout(exclude=[f"*{ending}" for ending in endings]))),
            Reading("The pictures, sounds or videos are the samples", flags_of(Layout(fields=fields))),
        ],
    )


def columns_or_samples(found: Sequence[FoundArrays]) -> AmbiguousSourceError:
    fields: defaultdict[str, list[str]] = defaultdict(list)
    for file in found:
        name = parse_name(file.name)
        pattern = "/" + escape(posixpath.basename(array_name(file.name)))
        pattern = pattern.replace(name.split, "{split}", 1) if name.split else pattern
        patterns = fields["_".join(name.own_words) or name.role or "data"]
        patterns += [pattern] if pattern not in patterns else []
    return AmbiguousSourceError(
        f"{some_of([file.name for file in found])} line up by row. Each could be one sample, or one field of many.",
        [Reading("The files are joined by row", flags_of(Layout(fields=fields))), _each_file(found)],
    )


def _each_file(found: Sequence[FoundArrays]) -> Reading:
    endings = sorted({posixpath.splitext(file.name)[1] for file in found})
    return Reading(
        "Each file is a sample", flags_of(Layout(fields={"data": ["{path}" + escape(each) for each in endings]}))
    )


def shards_or_samples(listing: Listing, found: Sequence[FoundArrays], scan: Scan) -> AmbiguousSourceError:
    largest = max(found, key=lambda file: int(listing.files.size[file.rows[0]]))
    with _opened(listing, largest, scan) as file:
        if file.is_one_array:
            roles = dict.fromkeys(parse_name(each.name).role for each in found)
            fields = {role: f"/*{role}*" for role in roles} if len(roles) > 1 and "" not in roles else {"data": "/*"}
        else:
            tables = [table for table in plan_file(largest.name, file.arrays, {}) if isinstance(table, RowTable)]
            fields = {field: escape(path) for table in tables[:1] for field, path in table.paths.items()}
    readings = [Reading("Each row of the files is a sample", flags_of(Layout(fields=fields)))] if fields else []
    readings.append(_each_file(found))
    size = format_size(int(listing.files.size[largest.rows[0]]))
    return AmbiguousSourceError(
        f"The source has {len(found):,} files of arrays, such as {one_line(largest.name)} ({size}). "
        "Each could be one sample, or hold many.",
        readings,
    )


def _opened(listing: Listing, file: FoundArrays, scan: Scan) -> AbstractContextManager[ArrayFile]:
    return open_arrays(ArraySource(file.name, file.format, listing.files.take(file.rows)), (), scan.scratch)
