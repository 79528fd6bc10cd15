"""Takes all that belongs to removed samples out of the extras, or says why it cannot."""

import fnmatch
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.dataset.equal_files import LEAST_BYTES
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import DatasetError, shell_command, some_of
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.packing.changing.editor import Editor
from aiinfra_data.packing.changing.kept_joins import Joins, Match, as_found, is_described
from aiinfra_data.packing.changing.kept_rows import kept_rows, text_of
from aiinfra_data.packing.changing.remove_names import Fate, Names
from aiinfra_data.packing.changing.revision import EXTRAS, Rewrite
from aiinfra_data.packing.changing.stored_values import with_bytes_held
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.values import read_values
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.options import ImageOptions, layout_for_changes
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.tables.table_files import table_kind

_LISTS = ("", ".txt", ".lst", ".list", ".flist", ".scp", ".md5", ".sha1", ".sha256")
_SHOWN = 10


@dataclass
class Scrubbed:
    rewrites: dict[int, Rewrite] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    """Counts the rows that went, by the name of their table."""
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def scrub_extras(
    editor: Editor,
    names: Names | None,
    gone: Samples | None,
    scratch: Scratch,
    *,
    drop: Sequence[str],
    keep: Sequence[str],
) -> Scrubbed:
    """With no samples that go, it only drops. `drop` and `keep` hold names or globs."""
    shards = list(editor.shards(EXTRAS))
    listed = [name for shard in shards for name in shard.keys.texts()]
    result = Scrubbed(dropped=[name for name in listed if _is_among(name, drop)])
    if unused := [each for each in (*drop, *keep) if not any(_is_among(name, [each]) for name in listed)]:
        result.notes.append(f"The dataset has no extra called {some_of(unused)}.")
    stays = [np.array([not _is_among(name, drop) for name in shard.keys.texts()]) for shard in shards]
    staying = [shard.take(rows) for shard, rows in zip(shards, stays, strict=True)]
    contents = _new_contents(editor, staying, names, gone, scratch, keep, result) if names and gone else {}
    spool = scratch.new_spool()
    for number, (before, after) in enumerate(zip(shards, staying, strict=True)):
        if new := {row: data for (shard, row), data in contents.items() if shard == number}:
            old, rows = after.values["data"], np.arange(len(after))
            added = spool.add(list(new.values()))
            checksums = np.array(list(map(value_checksum, new.values())), np.uint64)
            added = replace(
                added, names=old.names.take(np.array(list(new))), details={**added.details, "checksum": checksums}
            )
            rows[list(new)] = len(old) + np.arange(len(new))
            after = replace(after, values={"data": Entries.concat([old, added]).take(rows)})
        if new or len(after) < len(before):
            result.rewrites[number] = Rewrite(before, after)
    return result


def _is_among(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _new_contents(
    editor: Editor,
    shards: list[Samples],
    names: Names,
    gone: Samples,
    scratch: Scratch,
    keep: Sequence[str],
    result: Scrubbed,
) -> dict[tuple[int, int], bytes]:
    """Returns the scrubbed files by their shard and row, and adds to the result what is to be said of them."""
    layout = Layout(tables=layout_for_changes(editor.dataset.manifest.layout).get("tables", ()))
    sums = {
        checksum
        for entries in gone.values.values()
        for checksum in entries.detail("checksum")[entries.size >= LEAST_BYTES].tolist()
    }
    paths, places, copies = {}, {}, set()
    for number, shard in enumerate(shards):
        entries = with_bytes_held(shard).values["data"]
        for row, (name, data) in enumerate(zip(shard.keys.texts(), read_values(entries), strict=True)):
            spool = scratch.new_spool()
            spool.write([data or b""])
            paths[spool.path], places[spool.path] = name, (number, row)
            if int(entries.detail("checksum")[row]) in sums:
                copies.add(spool.path)
    joins = Joins(as_found(paths, layout.tables), names, Scan(layout, ImageOptions(), True, LocalEngine(1), scratch))
    contents, problems, doubts = {}, {}, {}
    for table in joins.in_order:
        match, data = _scrub(table, joins, names)
        if data is not None:
            contents[places[table.path]], result.rows[table.name] = data, len(match.gone)
        if table.path in copies:
            match.problem = "it has the same bytes as a file of a removed sample"
        if match.problem:
            problems[table.name] = match.problem
        elif match.doubt:
            doubts[table.name] = match.doubt
    for name in joins.may_go_by_id():
        doubts.setdefault(name, "a row starts with the id of a removed sample, but may mean something else")
    if unkept := {name: problem for name, problem in problems.items() if not _is_among(name, keep)}:
        raise _refusal(unkept)
    result.notes += _notes(problems, "These extras stay, as asked, and still tell of removed samples")
    result.notes += _notes(
        doubts, "These extras may still tell of removed samples, and --drop-extra NAME takes one out"
    )
    return contents


def _scrub(table: FoundTable, joins: Joins, names: Names) -> tuple[Match, bytes | None]:
    """Returns what was found in one extra, and its new content if that changes."""
    base = posixpath.basename(table.name)
    stem, extension = posixpath.splitext(base)
    is_list = extension.lower() in _LISTS and not is_document(base)
    rows = kept_rows(table) if is_described(table) or table_kind(base) or is_list else None
    match = joins.match(table, rows)
    data, text = rows.without(match.gone) if rows and match.gone else (None, text_of(table))
    if text is None:
        with open(table.path, "rb") as file:
            if names.is_in_bytes(file.read()):
                match.problem = "it names a removed sample"
        match.doubt = "it is not text, so it cannot be searched"
    for path, fate in names.mentions(text or "", posixpath.dirname(table.name)):
        if fate is Fate.GOES:
            match.problem = match.problem or f"it names {path}{' outside the rows that can go' if rows else ''}"
            break
        match.doubt = f"it names {path}, which fits other samples too"
    if stem in names.stems and not is_described(table):
        match.doubt = "it is named like a removed sample"
    return match, data


def _notes(causes: dict[str, str], lead: str) -> list[str]:
    listed = [f"{name} ({cause})" for name, cause in causes.items()]
    return [f"{lead}: {some_of(listed, _SHOWN)}."] if listed else []


def _refusal(problems: dict[str, str]) -> DatasetError:
    causes = some_of([f"{name}: {cause}" for name, cause in problems.items()], _SHOWN, "\n  ")
    name = next(iter(problems))
    return DatasetError(
        f"Nothing was removed, since these extras would still tell of the samples:\n  {causes}",
        f"Add `{shell_command(['--drop-extra', name])}` to take that whole file out, or "
        f"`{shell_command(['--keep-extra', name])}` to let it stay. Both take globs, and may be repeated.",
    )
