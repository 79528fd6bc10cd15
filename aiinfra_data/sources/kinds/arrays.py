"""Reads sources whose samples lie in files of arrays: HDF5, MATLAB 7.3, .npy, .npz, idx and zarr."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, UsageError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.arrays.columns import TEXT_BESIDE_BYTES
from aiinfra_data.sources.arrays.formats import ArraySource
from aiinfra_data.sources.arrays.zarr_stores import METADATA
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.places import MadeText
from aiinfra_data.sources.kinds.array_choice import files_of_rows
from aiinfra_data.sources.kinds.array_reading import FileContent, read_arrays
from aiinfra_data.sources.kinds.array_tables import with_tables
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.kinds.rows import corpus_of_pieces, name_losses
from aiinfra_data.sources.layout.array_fields import (
    FilePatterns,
    named_by_their_files,
    partners_of_bad_files,
    with_own_split,
)
from aiinfra_data.sources.layout.array_join import Part, join_by_row, joined_samples
from aiinfra_data.sources.layout.array_names import array_name, is_label_name
from aiinfra_data.sources.layout.array_search import FoundArrays

ATTRIBUTES_SUFFIX = ".attributes.json"
_NO_SAMPLES = Samples.of(Strings.blank(0), [])


def as_arrays(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts files of arrays if every pattern names a path inside them, or if they hold the source's samples."""
    found = files_of_rows(source, scan)
    if not found:
        return None
    listing = source.listing
    contents = _read_all(listing, found, scan)
    parts = _named_parts(found, contents, scan)
    groups = join_by_row(parts, chosen=bool(scan.layout.fields), optional=scan.layout.optional_fields) if parts else []
    tables = with_tables({group[0]: joined_samples(group, list(scan.layout.fields)) for group in groups}, source, scan)
    samples = tables.samples
    has_given = {part.file for group in groups for part in group}
    used = {name: content for name, content in contents.items() if name in has_given}
    if idle := [name for name in contents if name not in used]:
        scan.findings.note(f"These files of arrays give no field to any sample: {some_of(idle)}.")
    rows_read = {file.name: _rows_read(listing, file, used[file.name]) for file in found if file.name in used}
    for row, name in tables.rows.items():
        rows_read[name].append(row)
    _report(listing, groups, used, rows_read, scan)

    # A file that only adds fields to another's rows, or is a chunk, is packed without being a piece of its own.
    pieces: list[tuple[int, Samples | None, str]] = [
        (rows_read[part.file][0], each, part.split) for part, each in samples.items()
    ]
    pieces += [(row, _NO_SAMPLES, "") for rows in rows_read.values() for row in rows]
    pieces += [(row, None, "") for file in found if file.name not in contents for row in file.rows.tolist()]
    pieces += [(row, None, "") for row in tables.bad_rows]
    if not pieces:
        raise SourceError(
            f"There are no rows in {some_of(idle)}.",
            "Check the files, or pack each as one sample with: --field 'data={path}'",
        )
    rows, piece_samples, splits = zip(*sorted(pieces, key=lambda piece: piece[0]), strict=True)
    scan = _with_label_guessed(list(samples.values()), tables.labels, scan)
    corpus = corpus_of_pieces(
        listing,
        np.array(rows),
        piece_samples,
        splits,
        scan,
        fallbacks=TEXT_BESIDE_BYTES,
        text_fields=tables.text_fields,
    )
    stores = [row for file in found if file.format == "zarr" for row in _metadata_rows(listing, file)]
    corpus = _keep_metadata(corpus, listing, stores)
    return _keep_descriptions(corpus, {name: each.description for name, each in used.items() if each.description}, scan)


def _read_all(listing: Listing, found: Sequence[FoundArrays], scan: Scan) -> dict[str, FileContent]:
    """Returns what each good file gives. A file that this scan has read for the same patterns is not read again."""
    patterns = scan.layout.patterns
    keys = [
        ("arrays", file.name, len(file.rows), () if file.format in ("npy", "idx") else tuple(patterns.items()))
        for file in found
    ]
    unread = {key: file for key, file in zip(keys, found, strict=True) if key not in scan.contents}
    tasks = (
        (ArraySource(file.name, file.format, listing.files.take(file.rows).compact()), patterns, scan.scratch)
        for file in unread.values()
    )
    with progress_bar("Reading arrays", len(unread), scan.progress, " files") as advance:
        for key, content in zip(unread, run_in_order(scan.engine, read_arrays, tasks), strict=True):
            scan.contents[key] = content
            if isinstance(content, SourceError) and not scan.skip_errors:
                raise content
            advance(1)
    contents = {}
    for key, file in zip(keys, found, strict=True):
        if isinstance(scan.contents[key], SourceError):
            scan.reject_unreadable(file.name, scan.contents[key])
        else:
            contents[file.name] = scan.contents[key]
    return contents if len(contents) == len(found) else _without_half_rows(listing, found, contents, scan)


def _without_half_rows(
    listing: Listing, found: Sequence[FoundArrays], contents: Mapping[str, FileContent], scan: Scan
) -> dict[str, FileContent]:
    """Skips the files that hold the other fields of a bad file's rows."""
    sizes = {file.name: int(listing.files.size[file.rows].sum()) for file in found}
    good = {name: size for name, size in sizes.items() if name in contents}
    lost = {name: size for name, size in sizes.items() if name not in contents}
    partners = partners_of_bad_files(good, lost, FilePatterns(scan.layout.patterns))
    scan.reject([Skip(name, f"its rows belong to those of {bad}, which is skipped") for name, bad in partners.items()])
    return {name: content for name, content in contents.items() if name not in partners}


def _named_parts(found: Sequence[FoundArrays], contents: Mapping[str, FileContent], scan: Scan) -> list[Part]:
    zarr_stores = {file.name for file in found if file.format == "zarr"}
    parts = [
        with_own_split(part, is_folder=name in zarr_stores)
        for name, content in contents.items()
        for part in content.parts
        if len(part.samples)
    ]
    if not scan.layout.fields:
        return named_by_their_files(parts) if parts else []
    parts = FilePatterns(scan.layout.patterns).applied_to(parts, scan.scratch.new_spool())
    given = {field for part in parts for field in part.fields}
    for field, patterns in scan.layout.patterns.items():
        is_given = any(name == field or name.startswith(f"{field}.") for name in given)
        if not is_given and field not in scan.layout.optional_fields and (contents or not scan.findings.bad_files):
            paths = [path for name, content in contents.items() for path in _array_paths(name, content)]
            raise UsageError(
                f"The pattern {' or '.join(map(repr, patterns))} of --field {field} matches nothing.",
                f"The arrays have names like these: {some_of(list(dict.fromkeys(paths)))}.",
            )
    return parts


def _array_paths(name: str, content: FileContent) -> list[str]:
    return [array_name(name)] if any(part.is_one_array for part in content.parts) else content.paths


def _metadata_rows(listing: Listing, store: FoundArrays) -> list[int]:
    names = listing.files.names.take(store.rows).texts()
    return [row for row, name in zip(store.rows.tolist(), names, strict=True) if posixpath.basename(name) in METADATA]


def _rows_read(listing: Listing, file: FoundArrays, content: FileContent) -> list[int]:
    """Returns the rows of the files that gave the values. The first is the one whose folder holds the samples."""
    if file.format != "zarr":
        return [int(file.rows[0])]
    metadata = sorted(_metadata_rows(listing, file), key=lambda row: listing.files.names[row].count(b"/"))
    return [*metadata, *file.rows[content.used_files].tolist()]


def _report(
    listing: Listing,
    groups: Sequence[Sequence[Part]],
    used: Mapping[str, FileContent],
    rows_read: Mapping[str, list[int]],
    scan: Scan,
) -> None:
    """Tells the user, and `verify`, which files give which rows, and what the dataset will lack of them."""
    partners: defaultdict[str, set[str]] = defaultdict(set)
    for group in groups:
        partners[group[0].file].update(part.file for part in group)
    for name, files in partners.items():
        rows = np.array([row for file in sorted(files) for row in rows_read[file]])
        scan.findings.read_together(name, listing.files.names.take(rows).texts())
    for name, content in used.items():
        name_losses(name or ".", content.left_out, scan)
    if gappy := [path for content in used.values() for path in content.gappy]:
        scan.findings.note(
            f"Some chunks of {some_of(gappy)} have no file, and read as the fill value. "
            "zarr leaves out chunks that hold nothing else, but so does an unfinished download."
        )


def _with_label_guessed(pieces: Sequence[Samples], from_tables: set[str], scan: Scan) -> Scan:
    fields = {field for piece in pieces for field in piece.fields}
    candidates = from_tables | {field.name for field in fields if is_label_name(field.name) and _is_integer(field)}
    if scan.layout.label is None and len(candidates) == 1:
        return replace(scan, layout=replace(scan.layout, label=candidates.pop()))
    if scan.layout.label is None and candidates and LABEL not in candidates:
        scan.findings.note(
            f"Any of {some_of(sorted(candidates))} could be the label, so none is. Choose one with --label."
        )
    return scan


def _is_integer(field: Field) -> bool:
    one_integer = bool(field.dtype) and np.dtype(field.dtype).kind in "iu" and math.prod(field.shape) == 1
    return field.kind == "int" or one_integer


def _keep_metadata(corpus: Corpus, listing: Listing, rows: Sequence[int]) -> Corpus:
    """Keeps the files that describe zarr's arrays as extras, since they hold the attributes."""
    kept = set(corpus.extras.names)
    rows = [row for row in rows if listing.files.names[row] not in kept]
    if not rows:
        return corpus
    extras = Entries.concat([corpus.extras, listing.files.take(np.array(rows))])
    return replace(corpus, extras=extras, packed=corpus.packed - len(rows))


def _keep_descriptions(corpus: Corpus, descriptions: Mapping[str, bytes], scan: Scan) -> Corpus:
    """Adds an extra for each HDF5 file that has attributes, enum names or links."""
    taken = set(corpus.extras.names.texts())
    kept = {}
    for name, description in descriptions.items():
        if name + ATTRIBUTES_SUFFIX in taken:
            name_losses(name, [f"attributes, whose place {name}{ATTRIBUTES_SUFFIX} is taken"], scan)
        else:
            kept[name + ATTRIBUTES_SUFFIX] = description
    if not kept:
        return corpus
    scan.findings.note(
        f"HDF5 attributes, enum names and links are in no sample. Kept as extras: {some_of(list(kept))}."
    )
    entries = [
        Entries.within(MadeText(data.decode()), Strings.of([to_bytes(name)]), [len(data)])
        for name, data in kept.items()
    ]
    return replace(corpus, extras=Entries.concat([corpus.extras, *entries]))
