"""Refuses by name the files that hold many samples in a format that is not read, so that none is packed as one."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import UsageError, shell_command, some_of
from aiinfra_data.sources.arrays.compression import COMPRESSED, plain_head
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.archives import archive_kind
from aiinfra_data.sources.files.tar import compression_of
from aiinfra_data.sources.files.values import head_of, locate
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.layout.array_names import are_named_as_one_dataset, parse_name
from aiinfra_data.sources.layout.array_search import FEW_FILES, LARGE_FILE
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.layout.folder_names import split_in_name
from aiinfra_data.sources.tables.table_files import table_kind

_MOST_LOOKED_AT = 1024
_AS_BYTES = "To pack each file as one sample of bytes, add: --field 'data={path}'"
_INDEX = re.compile(r"\.(?:json|idx|lst|index|html?)$", re.I)
_DESCRIPTION = re.compile(r"(?:^|/)(?:index|dataset_info|features|metadata|config)\.json$|(?:^|/)metadata\.\w+$")
_SHARD_WORD = re.compile(r"(?<![a-z])(?:batch|shard)(?![a-z])", re.I)
_PART = re.compile(r"(?P<whole>.+?)(?:[-_.]part[-_.]?|[-_.])(?P<number>[a-z]{2}|\d{1,5})", re.I | re.DOTALL)
_ARCHIVE_MAGIC = (b"PK\3\4", b"7z\xbc\xaf", b"Rar!")


class _Format(NamedTuple):
    title: str
    way_forward: str
    name: str = "(?!)"
    """It is a regular expression for the end of a file's name."""
    head: bytes = b"(?!)"
    """It is a regular expression for the start of a file, which counts where files are few."""
    may_be_a_sample: bool = False


def _through(reader: str) -> str:
    return f"Read the samples with {reader}, and give pack() one dict for each, as docs/arrays.md shows."


_FORMATS = (
    _Format("MDS shards", _through("streaming.StreamingDataset"), r"\.mds(?:\.\w+)?"),
    _Format("LitData chunks", _through("litdata.StreamingDataset"), r"(?:^|/)chunk-\d+-\d+(?:\.\w+)?\.bin"),
    _Format("FFCV files", _through("ffcv.Loader"), r"\.(?:beton|ffcv)"),
    _Format("RecordIO files", _through("mxnet.recordio"), head=b"\x0a\x23\xd7\xce"),
    _Format("RecordIO files", _through("mxnet.recordio"), r"\.(?:rec|recordio)", may_be_a_sample=True),
    _Format(
        "Parts of a split zip", "Put all parts and the .zip in one folder, and join them with `zip -s 0`.", r"\.z\d\d"
    ),
    _Format(
        "RAR archives",
        "Unpack them with `unrar x`, given the first part, and pack the folder.",
        r"\.(?:rar|r\d\d)",
        b"Rar!\x1a",
    ),
    _Format(
        "7z archives",
        "Unpack them with `7z x`, given the first part, and pack the folder.",
        r"\.7z(?:\.\d+)?",
        b"7z\xbc\xaf",
    ),
    _Format("SQLite databases", _through("sqlite3"), r"\.sqlite3?", b"SQLite format 3\0", may_be_a_sample=True),
    _Format("Excel workbooks", "Save each sheet as CSV, and pack that.", r"\.(?:xls[xmb]?|ods)", may_be_a_sample=True),
    _Format(
        "Pickles",
        "Loading one can run any code. If you trust them, " + _through("pickle or torch.load").replace("Read", "read"),
        r"\.(?:pkl|pickle|pt|pth|joblib)",
        # Protocols 2 to 5 start with their number and an object, and torch.save writes a zip that starts with one.
        rb"\x80[\x02\x03][\]})(c\x8a]|\x80[\x04\x05]\x95|\([dl]p[01]\n|PK\x03\x04.{26}[^\0]*/data\.pkl",
        may_be_a_sample=True,
    ),
)


def as_refused(source: SourceFiles, scan: Scan) -> None:
    """Accepts no source. It fails if such files make up most of one that would otherwise be packed file by file."""
    if source.tables or "lmdb" in source.listing.containers.values():
        return
    files = source.listing.files
    files = files.take(slice(None, None, ceil_div(len(files), _MOST_LOOKED_AT)))
    names = files.names.texts()
    if any(table_kind(name) and not _DESCRIPTION.search(name) for name in names):
        return  # The rows of the tables are the samples.
    sizes = {
        row: int(files.size[row]) for row, name in enumerate(names) if not (is_document(name) or _INDEX.search(name))
    }
    if len(files) == len(source.listing):
        _refuse_split_archives(files, names, sizes)
    heads = {row: plain_head(files, row) for row in sizes} if len(sizes) <= FEW_FILES else {}
    for format in _FORMATS:
        by_name, by_head = re.compile(f"(?:{format.name})(?:{COMPRESSED})?$", re.I), re.compile(format.head, re.DOTALL)
        rows = [row for row in sizes if by_name.search(names[row]) or by_head.match(heads.get(row, b""))]
        if not _are_most(rows, sizes):
            continue
        found = [names[row] for row in rows]
        if not format.may_be_a_sample or _hold_a_dataset(found, [sizes[row] for row in rows]):
            raise UsageError(
                f"{format.title} are not read, and these would each be packed as one sample: {some_of(found, 3)}.",
                f"{format.way_forward}\n{_AS_BYTES}",
            )


def _are_most(rows: Sequence[int], sizes: dict[int, int]) -> bool:
    return 2 * sum(sizes[row] for row in rows) > sum(sizes.values())


def _hold_a_dataset(names: Sequence[str], sizes: Sequence[int]) -> bool:
    """Says no to files that are named as samples are: many, numbered, or in class folders."""
    if len(names) > FEW_FILES:
        return False
    if len(names) == 1 or are_named_as_one_dataset(names, sizes):
        return True
    parsed = list(map(parse_name, names))
    if len({name.folder for name in parsed}) > 1:
        return False
    # A split's name on one file says that it holds the split. On a numbered series, it is just each sample's split.
    series = Counter(re.sub(r"\d+", "", posixpath.basename(name)) for name in names)
    is_sharded = any(_SHARD_WORD.search(base) or (count == 1 and split_in_name(base)) for base, count in series.items())
    is_tabular = all(name.lower().endswith((".xlsx", ".xls", ".sqlite", ".db")) for name in names)
    return (
        is_sharded or (is_tabular and not any(name.numbers for name in parsed)) or sum(sizes) >= LARGE_FILE * len(sizes)
    )


def _refuse_split_archives(files: Entries, names: Sequence[str], sizes: dict[int, int]) -> None:
    series: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    for row in sizes:
        if match := _PART.fullmatch(names[row]):
            series[match["whole"]].append((match["number"].lower().zfill(5), row))
    ordered = {whole: [row for _, row in sorted(parts)] for whole, parts in list(series.items())[:FEW_FILES]}
    split = {whole: rows for whole, rows in ordered.items() if _is_split_archive(whole, files, rows)}
    parts = [row for rows in split.values() for row in rows]
    if not _are_most(parts, sizes):
        return
    commands = [_join_command(whole, files, rows) for whole, rows in split.items()]
    raise UsageError(
        f"These files are the parts of a split archive: {some_of([names[row] for row in parts], 3)}.",
        "\n".join(["Join all the parts, and pack the archive that they give:", *commands, _AS_BYTES]),
    )


def _is_split_archive(whole: str, files: Entries, rows: Sequence[int]) -> bool:
    """Of the parts of one archive, only the first starts as an archive does. A plain tar may do so in any part."""
    if archive_kind(whole) in ("tar", "zip"):
        return True
    return (
        len(rows) > 1
        and _starts_an_archive(head_of(files, rows[0]))
        and not _starts_an_archive(head_of(files, rows[1]))
    )


def _starts_an_archive(head: bytes) -> bool:
    return head.startswith(_ARCHIVE_MAGIC) or head[257:262] == b"ustar" or bool(compression_of(head))


def _join_command(whole: str, files: Entries, rows: Sequence[int]) -> str:
    """Names the parts by their paths. Those inside another archive have only their names, once that is unpacked."""
    paths = []
    for row in rows:
        position = locate(files, row)
        paths.append(position.path if position and position.is_whole_file else f"./{files.names.text(row)}")
    return f"    {shell_command(['cat', '--', *paths])} > {shell_command([posixpath.basename(whole)])}"
