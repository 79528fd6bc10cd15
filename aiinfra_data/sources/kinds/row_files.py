"""Chooses the files whose rows are the samples."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.errors import SourceError, UsageError, one_line
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import copy_ahead, head_of, local_path, stream_value
from aiinfra_data.sources.kinds.record_files import find_record_files
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.layout.folder_names import is_split_word, split_in_name
from aiinfra_data.sources.layout.table_search import FoundTable, find_tables
from aiinfra_data.sources.tables.hive import partition_values
from aiinfra_data.sources.tables.json_forms import JsonForm, holds_table, holds_values, json_form
from aiinfra_data.sources.tables.table_files import table_kind
from aiinfra_data.sources.tables.tfrecord_files import starts_with_record

_EXTENSIONS = ("parquet", "parq", "pq", "arrow", "arrows", "feather", "jsonl", "ndjson", "json", "csv", "tsv")
_COMPRESSIONS = ("gz", "gzip", "bz2", "xz", "zst", "zstd", "snappy")
_MARKS = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
# Hugging Face saves these beside its rows. A cache holds the same rows again, after some step.
_BOOKKEEPING = re.compile(r"(?:state|dataset_dict|dataset_infos?)\.json|cache-[0-9a-f]{16}\w*\.arrow")
_SHARD_NUMBER = re.compile(r"\d+-of-\d+|(?<![a-z])(?:part|shard|chunk)[-_.]?\d+", re.I)
_DIGITS = re.compile(r"\d+")
_FEW_FILES = 16
_SMALL, _LARGE = 64 * KB, 4 * MB


class RowFile(NamedTuple):
    row: int
    """This is its row in the listing."""
    name: str
    kind: str
    table: Table = Table("*")
    split: str | None = None
    path: str | None = None
    """This is a local file with its content, if there is one already."""
    lists: tuple[str, ...] = ()
    """The lists in these columns stay whole."""


def described_row_files(listing: Listing, scan: Scan) -> list[RowFile]:
    """Returns the tables that `Layout.rows` names, in the order of the source."""
    files = []
    for found in find_tables(listing, scan.layout.rows, scan):
        if found.row is None:
            raise UsageError(
                f"--rows names {one_line(found.name)}, which is not in the source.", "Give that file as a source."
            )
        kind = table_kind(found.name) or _kind_by_content(listing, found.row, found)
        if kind == "json" and (found.description.skip or found.description.comment):
            kind = "jsonl"
        files.append(RowFile(found.row, found.name, kind, found.description, found.split, found.path))
    if not files:
        raise SourceError("None of the tables that the layout's `rows` name is in the source.", "Check their paths.")
    return sorted(files, key=lambda file: file.row)


def _kind_by_content(listing: Listing, row: int, found: FoundTable) -> str:
    table = found.description
    if table.delimiter or table.columns or table.header is not None:
        return "csv"
    head = next(stream_value(listing.files, row), b"")
    if starts_with_record(head):
        return "tfrecord"
    if kind := next((kind for mark, kind in _MARKS.items() if head.startswith(mark)), None):
        return kind
    return "json" if json_form(found.path, found.name, table.encoding) in ("lines", "array") else "csv"


def guessed_row_files(listing: Listing, scan: Scan) -> list[RowFile]:
    """Returns the files of rows, in the order of the source. There are none if the samples are files."""
    rows = np.flatnonzero(listing.where(lambda group: group.extension.lower() in (*_EXTENSIONS, *_COMPRESSIONS)))
    named = zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True)
    files = [RowFile(row, name, kind) for row, name in named if (kind := table_kind(name))]
    files = [file for file in files if file.kind != "tfrecord"]
    records = find_record_files(listing, may_have_any_name=not any(map(_is_usual, files)))
    files += [RowFile(row, name, "tfrecord") for row, name in records.items()]
    usual = [file for file in files if _is_usual(file)]
    # Where metadata.csv lies beside other files, it describes them.
    if len(usual) < len(listing) and all(_base(file).startswith("metadata.") for file in usual):
        usual = []
    others = [file for file in files if not _is_usual(file) and not _BOOKKEEPING.fullmatch(_base(file))]
    if usual:
        others = _rivals(others, usual, listing)
    found = [file for file in others if file.kind == "arrow" or _is_parquet(file, listing)]
    found += _json_of_rows([file for file in others if file.kind == "json"], listing, scan)
    if not (usual or found):
        found = _json_of_values([file for file in others if file.kind == "json"], listing, scan)
    if not usual and (not found or (not scan.layout.lists and _describe_other_files(found, listing))):
        return []
    return _with_saved_splits(sorted(usual + found, key=lambda file: file.row), files)


def _is_usual(file: RowFile) -> bool:
    return file.kind in ("jsonl", "csv", "tfrecord") or file.name.lower().endswith(".parquet")


def _is_parquet(file: RowFile, listing: Listing) -> bool:
    """Other programs use `.pq` too, so there the content decides."""
    if file.kind != "parquet":
        return False
    return not file.name.lower().endswith(".pq") or head_of(listing.files, file.row).startswith(b"PAR1")


def _rivals(others: Sequence[RowFile], usual: Sequence[RowFile], listing: Listing) -> list[RowFile]:
    """Returns the other files that may be data too, and are neither notes on the usual tables nor their copies."""
    stems = set(map(_stem, usual))
    splits = {split_in_name(file.name) for file in usual}
    others = [file for file in others if _stem(file) not in stems]
    if _size(others, listing) > max(_SMALL, 10 * _size(usual, listing)):
        return others
    return [file for file in others if None not in splits and is_split_word(_stem(file)) and _stem(file) not in splits]


def _json_of_rows(files: Sequence[RowFile], listing: Listing, scan: Scan) -> list[RowFile]:
    # A few files speak for a folder of many, each of which is usually one sample.
    some = files[:: len(files) // _FEW_FILES + 1]
    forms = [_form(file, listing, scan) for file in some]
    if "lines" in forms:
        return _json_lines(files, listing, scan)
    parts = [file for file in files if _is_named_as_part(file)]
    if parts and _are_parts_of_one_set(parts):
        # A part that is damaged or nearly empty belongs to the set all the same.
        outlines = {_outline(file) for file in parts if _is_array_or_wrapper(file, listing, scan)}
        if outlines:
            return [file for file in parts if _outline(file) in outlines]
    if len(files) == 1:
        return [file for file in files if _is_array_or_wrapper(file, listing, scan)]
    # A sample may be a list too, such as of boxes. Only their size, or being the only one, speaks for other arrays.
    if len(files) > _FEW_FILES and _size(files, listing) < _LARGE * len(files):
        return []
    arrays = [file for file in files if _form(file, listing, scan) == "array"]
    is_alone = len(arrays) == 1 and len(files) == 2 and 10 * _size(arrays, listing) > 9 * _size(files, listing)
    return arrays if is_alone or _size(arrays, listing) > _SMALL * len(arrays) else []


def _json_of_values(files: Sequence[RowFile], listing: Listing, scan: Scan) -> list[RowFile]:
    """An array of lists or of strings often lists classes or other files, so it gives rows only if nothing else can."""
    if len(files) > 1:
        files = [file for file in files if _is_named_as_part(file)]
    if not files or not _are_parts_of_one_set(files):
        return []
    if not holds_values(local_path(listing.files, files[0].row, scan.scratch), files[0].name):
        return []
    others = np.delete(np.arange(len(listing)), [file.row for file in files])
    return list(files) if all(map(is_document, listing.files.names.take(others).texts())) else []


def _json_lines(files: Sequence[RowFile], listing: Listing, scan: Scan) -> list[RowFile]:
    """A file of one line or none cannot show its form, so it counts if it is named like those that do."""
    copy_ahead(listing.files, (file.row for file in files), scan.scratch)
    forms = [_form(file, listing, scan) for file in files]
    outlines = {_outline(file) for file, form in zip(files, forms, strict=True) if form == "lines"}
    chosen = []
    for file, form in zip(files, forms, strict=True):
        is_like_others = _outline(file) in outlines
        if form == "lines" or is_like_others:
            chosen.append(file if form == "array" else file._replace(kind="jsonl"))
    return chosen


def _is_named_as_part(file: RowFile) -> bool:
    folder = posixpath.basename(posixpath.dirname(file.name))
    has_number = bool(_SHARD_NUMBER.search(_base(file)))
    return has_number or bool(split_in_name(_base(file)) or is_split_word(folder) or partition_values(file.name))


def _are_parts_of_one_set(files: Sequence[RowFile]) -> bool:
    """Says no to `train/1.json` beside `train/2.json`, and to `train_1.json` beside `train_2.json`."""
    unnumbered = [file for file in files if not _SHARD_NUMBER.search(_base(file))]
    names = Counter(
        _DIGITS.sub("", file.name) if split_in_name(_base(file)) else posixpath.dirname(file.name)
        for file in unnumbered
    )
    return len(unnumbered) <= _FEW_FILES and all(count == 1 for count in names.values())


def _describe_other_files(found: Sequence[RowFile], listing: Listing) -> bool:
    """Says whether the source's other files are more likely the samples, with these as their labels or index."""
    rows = np.delete(np.arange(len(listing)), [file.row for file in found])
    named = zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True)
    bases = {row: posixpath.basename(name) for row, name in named if not is_document(name)}
    bases = {row: base for row, base in bases.items() if not _BOOKKEEPING.fullmatch(base) and base != "_SUCCESS"}
    size = _size(found, listing)
    extensions = Counter(posixpath.splitext(base)[1] for base in bases.values())
    most = max(_FEW_FILES, len(found) // 2) if size > _SMALL else 2
    return max(extensions.values(), default=0) > most or int(listing.files.size[list(bases)].sum()) > max(size, 4 * KB)


def _with_saved_splits(chosen: Sequence[RowFile], files: Sequence[RowFile]) -> list[RowFile]:
    """Hugging Face saves each split, whatever its name, in a folder beside `dataset_dict.json`."""
    tops = {posixpath.dirname(file.name) for file in files if _base(file) == "dataset_dict.json"}
    with_splits = []
    for file in chosen:
        top, folder = posixpath.split(posixpath.dirname(file.name))
        is_saved = file.kind == "arrow" and top in tops
        with_splits.append(file._replace(split=folder) if is_saved else file)
    return with_splits


def _form(file: RowFile, listing: Listing, scan: Scan) -> JsonForm:
    key = ("form of JSON", file.name)
    if key not in scan.contents:
        try:
            scan.contents[key] = json_form(local_path(listing.files, file.row, scan.scratch), file.name)
        except SourceError:  # The failure is reported when the file is packed.
            scan.contents[key] = "other"
    return cast(JsonForm, scan.contents[key])


def _is_array_or_wrapper(file: RowFile, listing: Listing, scan: Scan) -> bool:
    if (form := _form(file, listing, scan)) not in ("object", "other"):
        return form == "array"
    key = ("holds a table", file.name)
    if key not in scan.contents:
        scan.contents[key] = holds_table(local_path(listing.files, file.row, scan.scratch), file.name)
    return bool(scan.contents[key])


def _base(file: RowFile) -> str:
    return posixpath.basename(file.name)


def _stem(file: RowFile) -> str:
    """Returns the file's name without its extension and that of its compression."""
    stem, extension = posixpath.splitext(_base(file))
    return posixpath.splitext(stem)[0] if extension[1:].lower() in _COMPRESSIONS else stem


def _outline(file: RowFile) -> str:
    """Returns what the names of all parts of one set share."""
    base = _base(file)
    return _DIGITS.sub("", base.replace(split_in_name(base) or "/", ""))


def _size(files: Sequence[RowFile], listing: Listing) -> int:
    return int(listing.files.size[[file.row for file in files]].sum())
