"""Reads the first rows of the tables in a source, and finds the column of each that names files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, UsageError
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import local_path, stream_value
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.names import common_glob
from aiinfra_data.sources.survey.words import is_named_as_submission
from aiinfra_data.sources.tables.lines import Row, is_number
from aiinfra_data.sources.tables.table_files import read_table, table_kind

_EXTENSIONS = (
    "csv",
    "tsv",
    "jsonl",
    "ndjson",
    "json",
    "txt",
    "lst",
    "list",
    "parquet",
    "token",
    "dat",
    "data",
    "ann",
    "",
)
_MOST_TABLES, _MOST_ROWS, _MOST_COLUMNS = 32, 300, 100
_MOST_APART = 8
_LARGEST_JSON, _LARGEST_COUNTED = 32 * MB, 500 * MB
_NAMES_A_FILE = re.compile(r"file|path|name|image|img|audio|video|(?<![a-z])id", re.I)
_NUMBERED_NAMES = re.compile(rb"(?:\d+ \S+\.[a-zA-Z]\w*\r?\n){3}")
_ROW_NUMBER = re.compile(r"column\d+|.*(?:id|idx|index)|unnamed.*|n", re.I)
_COLUMN_NAME = re.compile(r"[^\W\d][^/\d]*\d?|")


@dataclass(frozen=True, eq=False)
class Sketch:
    """Describes a table, or many like ones such as one for each folder."""

    names: Sequence[str]
    row: int
    """This is the first table's row in the listing."""
    table: Table
    """It has a pattern for all the names, and what else it took to read the first."""
    columns: dict[str, list[str]]
    """Holds the first cells of each column, as text."""
    file_columns: Sequence[str] = ()
    """These columns name files. The first is the key."""
    listed: Mapping[str, set[str]] = field(default_factory=dict)
    """Holds, for each column of lists of text, the last names of the first few items."""
    list_columns: Sequence[str] = ()
    """These columns list files."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def length(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def other_columns(self) -> dict[str, list[str]]:
        """Returns the columns that say something of the files. One that only numbers the rows does not."""
        others = {name: cells for name, cells in self.columns.items() if name not in self.file_columns[:1]}
        return {name: cells for name, cells in others.items() if any(cells) and not _counts_up(name, cells)}


def sketch_tables(listing: Listing, rows: Ints, scan: Scan) -> list[Sketch]:
    """Sketches those of the files that can be read as tables."""
    rows = rows[listing.where(lambda group: group.extension.lower() in _EXTENSIONS)[rows]]
    row_of = dict(zip(listing.files.names.take(rows).texts(), rows.tolist(), strict=True))
    kinds = _like_tables([name for name in row_of if not is_document(name)])
    kinds.sort(key=lambda names: (not split_word(posixpath.basename(names[0])), -listing.files.size[row_of[names[0]]]))
    read = (_read(listing, row_of[names[0]], names, scan) for names in sorted(kinds[:_MOST_TABLES]))
    sketches = [sketch for sketch in read if sketch]
    wanted = {_last_name(cell) for sketch in sketches for cells in sketch.columns.values() for cell in cells}
    wanted.update(*(items for sketch in sketches for items in sketch.listed.values()))
    present = _present(listing, wanted - {""}, but=row_of.keys() & {sketch.name for sketch in sketches})
    return [_with_file_columns(sketch, present) for sketch in sketches]


def count_rows(listing: Listing, sketch: Sketch) -> int:
    """Returns about how many rows the first table has."""
    if sketch.length < _MOST_ROWS or table_kind(sketch.name) in ("parquet", "json"):
        return sketch.length
    if listing.files.size[sketch.row] > _LARGEST_COUNTED:
        return len(listing)
    return sum(piece.count(b"\n") for piece in stream_value(listing.files, sketch.row))


def looks_like_rows(listing: Listing, row: int) -> bool:
    """Says whether a file starts with several lines that have equally many cells."""
    head = _head(listing, row)
    lines = [line for line in head.split(b"\n")[:-1][:_MOST_ROWS] if line.strip()]
    if len(lines) < 3 or b"\0" in head or head.lstrip()[:1] in b"{[<":
        return False
    counts = [{line.count(delimiter) for line in lines} for delimiter in (b"\t", b",", b";", b"|")]
    return any(len(each) == 1 and each != {0} for each in counts)


def is_submission(sketch: Sketch, sketches: Sequence[Sketch]) -> bool:
    """Says whether a table shows the form of a contest's answers. Its values are made up, and mostly all alike."""
    if is_named_as_submission(sketch.name):
        return True
    values = sketch.other_columns
    if sketch.length < 2 or not values or any(len(set(cells)) > 1 for cells in values.values()):
        return False
    return any(
        values.keys() <= other.columns.keys() and any(len(set(other.columns[name])) > 1 for name in values)
        for other in sketches
        if not split_word(sketch.name) or split_word(sketch.name).lower().startswith("test")
    )


def _like_tables(names: Sequence[str]) -> list[list[str]]:
    """Puts together the many tables whose paths differ only in their numbers, or only in their folders."""
    by_shape = defaultdict(list)
    for name in names:
        by_shape[name.count("/"), re.sub(r"\d+", "0", posixpath.basename(name))].append(name)
    kinds = []
    for alike in by_shape.values():
        # Lists of one split in several folders are those of several tasks.
        in_many_folders = len(set(map(posixpath.dirname, alike))) > 1 and not split_word(posixpath.basename(alike[0]))
        kinds += [alike] if in_many_folders or len(alike) > _MOST_APART else [[name] for name in alike]
    return kinds


def _pattern_for(names: Sequence[str]) -> str:
    segments = []
    for level in zip(*(name.split("/") for name in names), strict=True):
        start, end = common_glob(level)
        same = len(set(level)) == 1
        segments.append(
            escape(start) if same else f"{escape(start.rstrip('0123456789'))}*{escape(end.lstrip('0123456789'))}"
        )
    return "/".join(segments)


def _read(listing: Listing, row: int, names: Sequence[str], scan: Scan) -> Sketch | None:
    if table_kind(names[0]) == "json" and listing.files.size[row] > _LARGEST_JSON:
        return None
    for table in _ways_to_read(listing, row, Table(_pattern_for(names))):
        try:
            path = local_path(listing.files, row, scan.scratch)
            batch = next(read_table(path, names[0], _is_data, lambda _: None, table=table), {})
        except (SourceError, UsageError):
            continue  # A file that is no table is an extra like any other.
        first_columns = list(batch.items())[:_MOST_COLUMNS]
        columns = {name: [_as_text(cell) for cell in cells[:_MOST_ROWS]] for name, cells in first_columns}
        listed = {name: items for name, cells in first_columns if (items := _listed_names(cells[:_MOST_ROWS]))}
        return Sketch(names, row, table, columns, listed=listed) if any(columns.values()) else None
    return None


def _ways_to_read(listing: Listing, row: int, table: Table) -> Iterator[Table]:
    head = _head(listing, row)
    first_lines = head.split(b"\n", 3)[:3]
    if head.startswith(b"#") and b"\n#" in head[:1000]:
        table = replace(table, comment="#")
    if _NUMBERED_NAMES.match(head):  # A name may hold spaces, so the reader would take the number for a part of it.
        table = replace(table, delimiter=" ", header=False)
    elif len({(b"\t" in line, line.count(b",")) for line in first_lines}) == 1 and re.search(rb"\t.*,", first_lines[0]):
        table = replace(table, delimiter="\t")  # The commas would give more cells, and so pass for the delimiter.
    yield table
    yield replace(table, quoting=False)


def _head(listing: Listing, row: int) -> bytes:
    try:
        return next(stream_value(listing.files, row), b"")
    except SourceError:
        return b""  # The failure is reported when the file is packed.


def _is_data(row: Row) -> bool:
    return not all(_COLUMN_NAME.fullmatch(cell.strip()) for cell in row[:2]) or any(
        media_of(cell.strip().rpartition(".")[2]) for cell in row if "." in cell
    )


def _as_text(cell: object) -> str:
    return str(cell).strip()[:300] if isinstance(cell, str | int | float) else ""


def _listed_names(cells: Sequence[object]) -> set[str]:
    items = (item for cell in cells if isinstance(cell, list) for item in cell[:_MOST_APART])
    return {_last_name(item) for item in items if isinstance(item, str) and "." in item}


def _counts_up(column: str, cells: list[str]) -> bool:
    if not _ROW_NUMBER.fullmatch(column):
        return False
    return len(cells) > 2 and any(cells == [str(first + at) for at in range(len(cells))] for first in (0, 1))


def _last_name(cell: str) -> str:
    """Returns the name of the file that a cell may name. A caption's number, as in `1.jpg#3`, is no part of it."""
    return re.sub(r"#\d+$", "", cell.replace("\\", "/").rpartition("/")[2])


def _present(listing: Listing, wanted: set[str], but: Collection[str]) -> set[str]:
    """Returns those of the wanted words that are the name or the stem of a file."""
    if not wanted:
        return set()
    own_names = Counter(map(posixpath.basename, but))
    found = set()
    for name in listing.files.names:
        base = to_text(name.rpartition(b"/")[2])
        if base not in own_names:
            found |= wanted.intersection((base, base.rpartition(".")[0], base.partition(".")[0]))
    return found


def _with_file_columns(sketch: Sketch, present: set[str]) -> Sketch:
    scores = {}
    for name, cells in sketch.columns.items():
        named = {cell for cell in cells if _last_name(cell) in present}
        # Small numbers match by chance, so they count only under a fitting header, and if each row has its own.
        is_number_column = all(is_number(cell) and len(cell) < 4 for cell in named)
        is_sure = not is_number_column or (_NAMES_A_FILE.search(name) and len(set(cells)) == len(cells))
        if is_sure and named and 2 * len(named) >= len(set(cells) - {""}):
            scores[name] = (name.lower() == "file_name", not is_number_column, len(named))
    columns = sorted(scores, key=scores.__getitem__, reverse=True)
    # A further column must spell out whole names, since the same id in two columns says nothing new.
    further = [name for name in columns[1:] if all("." in cell for cell in sketch.columns[name] if cell)]
    further = [name for name in further if not _same_files(sketch.columns[name], sketch.columns[columns[0]])]
    lists = [name for name, items in sketch.listed.items() if 2 * len(items & present) >= len(items)]
    return replace(sketch, file_columns=[*columns[:1], *further], list_columns=lists)


def _same_files(first: list[str], second: list[str]) -> bool:
    return any(
        one and other and (one.endswith(other) or other.endswith(one) or one.startswith(f"{other}."))
        for one, other in zip(first, second, strict=True)
    )
