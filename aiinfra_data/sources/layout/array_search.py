"""Finds the files of arrays in a source, and tells files of many samples from files that are one sample each."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import MB
from aiinfra_data.sources.arrays.compression import plain_name
from aiinfra_data.sources.arrays.formats import HDF5_EXTENSIONS, Format, declared_shape, format_by_name
from aiinfra_data.sources.arrays.zarr_stores import METADATA
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.array_names import are_named_as_one_dataset, array_name, is_label_name, parse_name
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.tables.table_files import table_kind

FEW_FILES = 64
"""More files than this are taken for samples, and their content is not looked at."""
LARGE_FILE = 16 * MB
_FEW_OTHERS = 16
_MOST_SHARDS, _MANY_ROWS = 1024, 10_000
_FEW_COLUMNS, _LONG_COLUMN = 16, 2000


class FoundArrays(NamedTuple):
    name: str
    format: Format
    rows: Ints
    """Holds the row of the file in the listing, or those of all the files of a zarr store."""


def plain_hdf5_files(listing: Listing) -> list[FoundArrays]:
    rows = np.flatnonzero(listing.where(lambda group: group.extension.lower() in HDF5_EXTENSIONS))
    return [FoundArrays(listing.files.names.text(row), "hdf5", np.array([row])) for row in rows.tolist()]


def may_be_shards(listing: Listing) -> bool:
    """Says whether the source is small enough for its files to be looked at one by one."""
    return len(listing) <= _MOST_SHARDS


def array_files(listing: Listing) -> list[FoundArrays]:
    """Returns the files of arrays by their names. Where files are few, an idx file is known by its content too."""
    found = []
    for row, name in enumerate(listing.files.names.texts()):
        format = format_by_name(name)
        may_be_idx = len(listing) <= FEW_FILES and not (format or table_kind(name))
        if may_be_idx and all(declared_shape(listing.files, row, "idx") or [0]):
            format = "idx"
        if format:
            found.append(FoundArrays(name, format, np.array([row])))
    return _without_copies(found)


def _without_copies(found: Sequence[FoundArrays]) -> list[FoundArrays]:
    """A download often lies beside its unpacked copy, which may be in a folder of the same name."""
    originals: dict[tuple[str, Format], FoundArrays] = {}
    for file in sorted(found, key=lambda file: plain_name(file.name) != file.name):
        identity = plain_name(file.name)
        if file.format == "idx":
            folder, base = posixpath.split(array_name(file.name))
            is_wrapped = posixpath.basename(array_name(folder)) == base
            identity = posixpath.join(posixpath.dirname(folder) if is_wrapped else folder, base)
        originals.setdefault((identity, file.format), file)
    return sorted(originals.values(), key=lambda file: int(file.rows[0]))


def zarr_stores(listing: Listing) -> list[FoundArrays]:
    """Returns the outermost folders that hold zarr's metadata."""
    suspects = listing.files.names.take(listing.where(lambda group: group.extension in ("/", "json")))
    endings = tuple(name.encode() for name in METADATA)
    described = (posixpath.split(suspects.text(row)) for row, name in enumerate(suspects) if name.endswith(endings))
    folders = {folder for folder, base in described if base in METADATA}
    if not folders:
        return []
    store_of_group = [_outermost(group.folder, folders) for group in listing.groups]
    rows = defaultdict(list)
    for row, group in enumerate(listing.group.tolist()):
        if (store := store_of_group[group]) is not None:
            rows[store].append(row)
    return [FoundArrays(store, "zarr", np.array(own)) for store, own in rows.items()]


def _outermost(folder: str, stores: set[str]) -> str | None:
    names = folder.split("/")
    return next((above for depth in range(len(names) + 1) if (above := "/".join(names[:depth])) in stores), None)


def are_the_data(listing: Listing, found: Sequence[FoundArrays], joined: Collection[int] = ()) -> bool:
    """Says no if these files only lie beside other data, as a mean does. The `joined` files are not other data."""
    is_other = np.ones(len(listing), bool)
    is_other[list(joined)] = False
    for file in found:
        is_other[file.rows] = False
    others = {
        name: size
        for name, size in zip(
            listing.files.names.take(is_other).texts(), listing.files.size[is_other].tolist(), strict=True
        )
        if not (is_document(name) or format_by_name(name))
    }
    if [file.format for file in found] == ["npy"] and any(table_kind(name) not in (None, "json") for name in others):
        return False  # A lone array beside a table adds to that table's rows.
    if len(others) > _FEW_OTHERS and found[0].format != "zarr":
        return False
    return sum(others.values()) <= sum(_sizes(listing, found))


def hold_many_samples(listing: Listing, found: Sequence[FoundArrays]) -> bool:
    if len(found) > FEW_FILES:
        return False
    if len(found) == 1 or all(file.format == "idx" for file in found):
        return True
    if are_named_as_one_dataset([file.name for file in found], _sizes(listing, found)):
        return True
    shapes = _column_shapes(listing, found)
    in_one_folder = len({parse_name(file.name).folder for file in found}) == 1
    return (in_one_folder and _have_a_vector(shapes)) or _pair_with_labels(listing, found)


def few_files_of_rows(listing: Listing) -> list[FoundArrays]:
    """Returns the files of arrays if their names or shapes show that they hold many samples."""
    found = zarr_stores(listing) or (array_files(listing) if may_be_shards(listing) else [])
    return found if found and hold_many_samples(listing, found) else []


def may_be_columns(listing: Listing, found: Sequence[FoundArrays]) -> bool:
    """Says whether files that are not clearly the columns of one table could be so all the same."""
    shapes = _column_shapes(listing, found)
    if not shapes:
        return False
    bases = [posixpath.basename(file.name) for file in found]
    are_long = len(set(shapes)) > 1 and all(shape[0] >= max(_LONG_COLUMN, *shape) for shape in shapes)
    return are_long or _have_a_vector(shapes) or are_named_as_one_dataset(bases, _sizes(listing, found))


def _column_shapes(listing: Listing, found: Sequence[FoundArrays]) -> list[tuple[int, ...]]:
    """Returns the shapes of the largest array and its partners, if a few files with different names line up by row."""
    unnumbered = {(parse_name(file.name).split, re.sub(r"\d+", "", posixpath.basename(file.name))) for file in found}
    if len(found) > _FEW_COLUMNS or len(unnumbered) < len(found):
        return []
    sizes = _sizes(listing, found)
    by_split: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
    stray_bytes = 0
    for size, file in sorted(zip(sizes, found, strict=True), key=lambda pair: -pair[0]):
        shapes = by_split[parse_name(file.name).split]
        shape = declared_shape(listing.files, file.rows[0], file.format)
        if shape and shape[0] > 1 and shape[0] == (shapes or [shape])[0][0]:
            shapes.append(shape)
        else:
            stray_bytes += size
    largest = next(iter(by_split.values()))
    return largest if len(largest) > 1 and 20 * stray_bytes < sum(sizes) else []


def _have_a_vector(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Spectrograms agree in their first axis too, so only a vector beside a few wider arrays shows columns."""
    wide = Counter(len(shape) for shape in shapes if math.prod(shape[1:]) > 1)
    return 0 < wide.total() < len(shapes) and max(wide.values()) <= 3 and shapes[0][0] != wide.total()


def _pair_with_labels(listing: Listing, found: Sequence[FoundArrays]) -> bool:
    """Says whether a file has a label for each row of its partner, as y_000.npy has for x_000.npy."""
    names = [parse_name(file.name) for file in found]
    first = next((number for number, name in enumerate(names) if is_label_name(name.role)), None)
    if first is None:
        return False
    places = [(name.split, name.folder, name.numbers) for name in names]
    partners = [found[number] for number, place in enumerate(places) if place == places[first] and number != first]
    labels = declared_shape(listing.files, found[first].rows[0], found[first].format)
    if not labels or labels[0] in (1, len(partners)):  # With one label for each file, the files are the samples.
        return False
    # Among numbered files or folders, a label with more axes is the mask of one sample.
    if math.prod(labels[1:]) > 1 and len({place[1:] for place in places}) > 1:
        return False
    shapes = (declared_shape(listing.files, file.rows[0], file.format) for file in partners)
    return any(shape and shape[0] == labels[0] for shape in shapes)


def are_few_and_large(listing: Listing, found: Sequence[FoundArrays]) -> bool:
    """Says whether the files could be shards of rows as well as samples. Class folders speak for samples."""
    largest = max(found, key=lambda file: int(listing.files.size[file.rows[0]]))
    if 2 * sum(_sizes(listing, found)) < LARGE_FILE * len(found) or listing.files.size[largest.rows[0]] < LARGE_FILE:
        return False
    if len({parse_name(file.name).folder for file in found}) > 1:
        return False
    shape = declared_shape(listing.files, largest.rows[0], largest.format)
    return len(found) <= FEW_FILES or bool(shape and shape[0] >= _MANY_ROWS)


def _sizes(listing: Listing, found: Sequence[FoundArrays]) -> list[int]:
    return [int(listing.files.size[file.rows].sum()) for file in found]
