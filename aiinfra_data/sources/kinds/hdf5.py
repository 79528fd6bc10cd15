"""Reads HDF5 files as their plan says. Rows that lie verbatim stay in place, and others are copied to scratch once."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import h5py
import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings, to_bytes, to_text
from aiinfra_data.dataset.fields import LABEL, Field, Kind
from aiinfra_data.dataset.media import sniff_extension
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import AiinfraError, SourceError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.places import FileRanges, MadeText
from aiinfra_data.sources.files.values import local_path
from aiinfra_data.sources.kinds.hdf5_checks import ArrayChecks, open_hdf5, require_scratch_room
from aiinfra_data.sources.kinds.hdf5_contents import READ_ERRORS, estimate_bytes, find_contents
from aiinfra_data.sources.kinds.rows import corpus_of_pieces, name_losses
from aiinfra_data.sources.layout.array_plan import ItemTable, RowTable, plan_file, used_paths
from aiinfra_data.sources.scratch import Scratch, Spool
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.cells import Column, concat_samples, parse_cells, tabulate
from aiinfra_data.sources.tables.limits import require_memory_for_rows
from aiinfra_data.sources.tables.table_files import batch_length, batch_rows

ATTRIBUTES_SUFFIX = ".attributes.json"
_BLOCK_BYTES, _BLOCK_ROWS = 16 * MB, 65536
_LARGEST_BLOCK = 1000 * MB
_TEXT_BESIDE_BYTES: dict[Kind, Kind] = {"str": "bytes"}  # Strings are text only if all of them are UTF-8.
_LABEL_NAME = re.compile(r"(?:^|[^A-Za-z])[yY]$|[a-z]Y$|(?i:labels?|targets?)$")


class _FileContent(NamedTuple):
    pieces: list[tuple[str, Samples]]
    """Holds the samples of each split."""
    left_out: list[str]
    description: bytes


def corpus_of_hdf5(listing: Listing, rows: Ints, scan: Scan) -> Corpus:
    tasks = (
        (listing.files.take(slice(row, row + 1)).compact(), dict(scan.layout.fields), scan.scratch)
        for row in rows.tolist()
    )
    pieces: list[tuple[int, str, Samples | None]] = []
    descriptions = {}
    with progress_bar("Reading HDF5", len(rows), scan.progress, " files") as advance:
        for row, found in zip(rows.tolist(), run_in_order(scan.engine, _read_file, tasks), strict=True):
            name = listing.files.names.text(row)
            if isinstance(found, SourceError):
                scan.reject_unreadable(name, found)
                pieces.append((row, "", None))
            else:
                pieces += [(row, *piece) for piece in found.pieces]
                name_losses(name, found.left_out, scan)
                if found.description:
                    descriptions[name] = found.description
            advance(1)
    candidates = {
        field.name
        for _, _, piece in pieces
        if piece
        for field in piece.fields
        if _LABEL_NAME.search(field.name) and _is_integer(field)
    }
    if scan.layout.label is None and len(candidates) == 1:
        scan = replace(scan, layout=replace(scan.layout, label=candidates.pop()))
    elif scan.layout.label is None and candidates and LABEL not in candidates:
        scan.findings.note(
            f"Any of {some_of(sorted(candidates))} could be the label, so none is. Choose one with --label."
        )
    piece_rows, splits, samples = zip(*pieces, strict=True)
    corpus = corpus_of_pieces(listing, np.array(piece_rows), samples, splits, scan, fallbacks=_TEXT_BESIDE_BYTES)
    return _keep_descriptions(corpus, descriptions, scan)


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


def _read_file(task: tuple[Entries, Mapping[str, str], Scratch]) -> _FileContent | SourceError:
    entry, patterns, scratch = task
    name, spool = entry.names.text(0), scratch.new_spool()
    try:
        with open_hdf5(local_path(entry, 0, scratch)) as file:
            contents = find_contents(file, ["/" + pattern.lstrip("/") for pattern in patterns.values()])
            if contents.external_links and not contents.arrays:
                raise SourceError(
                    f"{name} holds only links to other files: {some_of(contents.external_links)}.",
                    "Pack those files instead.",
                )
            tables = plan_file(name, list(contents.arrays.values()), patterns)
            checks = ArrayChecks(name)
            for table in tables:
                for path in sorted(filter(None, used_paths([table]))):
                    _require_utf8(name, path)
                    checks.require_readable(file[path], by_rows=isinstance(table, RowTable))
            pieces = [(table.split, _read_table(file, name, table, spool)) for table in tables]
    except SourceError as error:
        return error
    except AiinfraError:
        raise  # Wrong usage is a ValueError too, but no sign of damage.
    except READ_ERRORS as error:
        if not isinstance(error, BlockingIOError):
            stop_on_machine_trouble(error, name)
        return _explain(name, error)
    used = used_paths(tables)
    unused = [path for path in contents.arrays if path not in used]
    return _FileContent(pieces, unused + contents.external_links + contents.not_carried, contents.description())


def _require_utf8(name: str, path: str) -> None:
    try:
        path.encode()
    except UnicodeError:
        raise SourceError(f"In {name}, the name {path} is not UTF-8.", "Rename that array.") from None


def _explain(name: str, error: Exception) -> SourceError:
    if isinstance(error, BlockingIOError) or "already open for write" in str(error):
        return SourceError(
            f"{name} is locked: another program is writing to it, or died while it did.",
            "Let it finish, or run `h5clear -s` on the file.",
        )
    cause = re.search(r"\((.*)\)", str(error), re.DOTALL)
    return SourceError(
        f"{name} is damaged, or is not HDF5: {cause[1] if cause else error}.", or_exclude("Fetch it again", name)
    )


def _read_table(file: Any, name: str, table: RowTable | ItemTable, spool: Spool) -> Samples:
    if isinstance(table, RowTable):
        return _read_rows(file, name, table, spool)
    return _read_items(file, name, table, spool)


def _read_rows(file: Any, name: str, table: RowTable, spool: Spool) -> Samples:
    require_memory_for_rows(name, table.rows)
    columns = [
        column for field_name, path in table.paths.items() for column in _row_columns(field_name, file[path], spool)
    ]
    _require_distinct(name, [field.name for field, _ in columns])
    return Samples.of(Strings.of(to_bytes(f"{name}{table.group}/{row}") for row in range(table.rows)), columns)


def _row_columns(name: str, dataset: Any, spool: Spool) -> list[tuple[Field, Column]]:
    if dataset.dtype.kind in "biufc" and (dataset.ndim > 1 or dataset.dtype.kind == "c"):
        return [(Field(name, "array", dtype=dataset.dtype.str, shape=dataset.shape[1:]), _raw_rows(dataset, spool))]
    is_byte_rows = dataset.ndim == 1 and h5py.check_vlen_dtype(dataset.dtype) == np.dtype(np.uint8)
    if is_byte_rows and any(_is_encoded(row) for block in _blocks(dataset) for row in block):
        # Empty rows among encoded ones are missing values.
        batches = ({name: [row.tobytes() or None for row in block]} for block in _blocks(dataset))
    else:
        batches = (dict(_columns(name, block)) for block in _blocks(dataset))
    pieces = [tabulate([""] * batch_length(batch), batch, spool) for batch in batches]
    joined = concat_samples(pieces, spool, _TEXT_BESIDE_BYTES)
    return [(field, joined.column(field)) for field in joined.fields]


def _require_distinct(name: str, fields: list[str]) -> None:
    if len(set(fields)) < len(fields):
        twice = [field for field, count in Counter(fields).items() if count > 1]
        raise SourceError(
            f"Two arrays of {name} would both be the field {some_of(twice)}.", "Give them other names with --field."
        )


def _raw_rows(dataset: Any, spool: Spool) -> Entries:
    rows, row_bytes = len(dataset), dataset.dtype.itemsize * math.prod(dataset.shape[1:])
    start, path = dataset.id.get_offset(), dataset.file.filename
    verbatim = start and dataset.id.get_storage_size() == dataset.nbytes and not dataset.file.userblock_size
    if verbatim and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype):
        place = FileRanges(path, modified=os.stat(path).st_mtime_ns)
    else:
        require_scratch_room(dataset, spool)
        place, start = FileRanges(spool.path), spool.size
        spool.write(block.reshape(-1).view(np.uint8).data for block in _blocks(dataset))
    return Entries.within(place, None, np.full(rows, row_bytes), offset=start + row_bytes * np.arange(rows))


def _blocks(dataset: Any) -> Iterator[Any]:
    """Yields whole chunks at a time, so that none is decompressed twice, unless they would take too much memory."""
    chunk_rows = dataset.chunks[0] if dataset.chunks else 1
    row_bytes = max(1, estimate_bytes(dataset) // max(1, len(dataset)))
    step = min(_BLOCK_ROWS, _BLOCK_BYTES // row_bytes)
    step = max(1, step // chunk_rows) * chunk_rows
    step = max(1, min(step, _LARGEST_BLOCK // row_bytes))
    return (dataset[first : first + step] for first in range(0, len(dataset), step))


def _read_items(file: Any, name: str, table: ItemTable, spool: Spool) -> Samples:
    captures = {field: parse_cells(cells) for field, cells in table.captures.items()}

    def row(number: int) -> dict[str, Any]:
        values = [(field, cells[number]) for field, cells in captures.items()]
        for field, paths in table.paths.items():
            if path := paths[number]:
                whole = np.asarray(file[path][...])[np.newaxis]
                values += [(member, cells[0]) for member, cells in _columns(field, whole)]
        _require_distinct(name, [field for field, _ in values])
        return dict(values)

    pieces, done = [], 0
    for batch in batch_rows(map(row, range(len(table.keys)))):
        keys = table.keys[done : done + batch_length(batch)]
        columns = {field: _bytes_if_any(cells) for field, cells in batch.items()}
        pieces.append(tabulate([name + key for key in keys], columns, spool))
        done += len(keys)
    return concat_samples(pieces, spool, _TEXT_BESIDE_BYTES)


def _bytes_if_any(cells: list[Any]) -> list[Any]:
    """Turns text back into bytes if another string of the column is not UTF-8."""
    if not any(isinstance(cell, bytes) for cell in cells):
        return cells
    return [cell.encode() if isinstance(cell, str) else cell for cell in cells]


def _columns(name: str, block: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yields columns of Python values. Each member of a compound type is a column of its own."""
    kind = block.dtype.kind
    if block.dtype.names:
        for member in block.dtype.names:
            yield from _columns(f"{name}.{member}", block[member])
    elif kind in "OSV" and block.ndim > 1:
        yield name, [_as_json(row) for row in block]
    elif kind in "OSV":
        values = [value.tobytes() if kind == "V" or _is_encoded(value) else value for value in block]
        yield name, values if kind == "V" else _as_text(values)
    elif block.ndim == 1 and kind in "biuf":
        yield name, block.tolist()
    else:
        yield name, [row.tobytes() if _is_encoded(row) else row for row in map(np.asarray, block)]


def _is_encoded(value: Any) -> bool:
    """Says whether the value is a picture or a sound file that was kept as a row of bytes."""
    is_bytes = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1
    return is_bytes and sniff_extension(value[:16].tobytes()) != "bin"


def _as_text(values: list[Any]) -> list[Any]:
    """Decodes a column of bytes if all of it is UTF-8, and otherwise keeps it as it is.

    The character set that HDF5 declares is no guide: writers put UTF-8 and whole pictures into strings marked ASCII.
    """
    if not any(isinstance(value, bytes) for value in values):
        return values
    if not all(isinstance(value, bytes) for value in values):
        # Empty rows among encoded ones are missing values.
        return [value if isinstance(value, bytes) else value.tobytes() or None for value in values]
    try:
        return [value.decode() for value in values]
    except UnicodeError:
        return values


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_as_json(item) for item in value] if value.dtype.kind in "OSV" else value.tolist()
    value = value.tobytes() if isinstance(value, np.void) else value
    return to_text(value) if isinstance(value, bytes) else value


def _is_integer(field: Field) -> bool:
    one_integer = bool(field.dtype) and np.dtype(field.dtype).kind in "iu" and math.prod(field.shape) == 1
    return field.kind == "int" or one_integer
