"""Finds the files that a table's cells list, such as `["a.jpg", "b.jpg"]`."""

import ast
import json
import posixpath
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.folder_names import is_split_word, split_in_name
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.spelling import column_called
from aiinfra_data.sources.layout.split_uses import are_at_odds, uses_in

_EXAMINED = 3


def columns_of_paths(columns: Collection[str], cells_of: Callable[[str], Iterable[Any]], scan: Scan) -> list[str]:
    """Returns the columns that `--list` names and that hold text. The others hold the bytes or arrays themselves."""

    def holds_text(column: str) -> bool:
        firsts = (cell[0] if isinstance(cell, list) and cell else cell for cell in cells_of(column))
        return isinstance(next((first for first in firsts if not isinstance(first, list | None)), None), str)

    named = (column_called(name, columns) for name in scan.layout.lists)
    return [column for column in dict.fromkeys(named) if column and holds_text(column)]


class FileFinder:
    """Finds the file that each path in a cell names.

    It is stricter than the search for a row's sample, since the items of unlike lists often have the same names.
    """

    def __init__(self, listing: Listing, scan: Scan) -> None:
        # Files that are not packed can be found too, so that no other file of their name takes their place.
        self._absent = [*scan.findings.bad_files, *scan.findings.left_out]
        self._present = len(listing)
        self._names = Strings.concat([listing.files.names, Strings.of(to_bytes(name) for name, _ in self._absent)])
        split_of_group = [split_in_name(group.folder) or "" for group in listing.groups]
        splits = sorted({"", *split_of_group})
        split_of_file = np.searchsorted(splits, split_of_group)[listing.group]
        self._matcher = NameMatcher(self._names, splits, np.pad(split_of_file, (0, len(self._absent))))

    def lists(self, cells: Iterable[Any], *, column: str, table: str, folder: str, split: str | None) -> ListedRows:
        """Returns the files of each cell, in its order. Paths start at `folder`, which is the table's."""
        where = f"the column {one_line(column)} of {one_line(table)}"
        holes: dict[int, str] = {}
        # If some paths are whole, one that only fits the end of another file's path names a file that is missing.
        if_others_are_whole: dict[int, str] = {}
        has_whole_path = False
        split = split or split_in_name(posixpath.basename(table))

        def files_of(number: int, cell: Any) -> list[int] | None:
            nonlocal has_whole_path
            if (paths := _paths_in(cell, where)) is None:
                return None
            rows = []
            for path in paths:
                row = self._find(path, folder, split, where)
                if row is None:
                    holes.setdefault(number, f"names {path}, which is not in the source")
                elif row >= self._present:
                    absent = self._absent[row - self._present]
                    holes.setdefault(number, f"lacks {absent.name}: {absent.reason}")
                else:
                    rows.append(row)
                    if _is_whole(path, folder, self._names.text(row)):
                        has_whole_path = True
                    elif f"/{_normal(path)}" in f"/{self._names.text(row)}":
                        if_others_are_whole.setdefault(number, f"names {path}, which is not beside the other files")
            return rows

        lists = ListedRows.of((files_of(number, cell) for number, cell in enumerate(cells)), holes)
        return replace(lists, holes=if_others_are_whole | holes) if has_whole_path else lists

    def _find(self, cell: str, folder: str, split: str | None, where: str) -> int | None:
        path = _normal(cell)
        found = self._matcher.find(path, folder, split).samples[:_EXAMINED]
        names = list(map(self._names.text, found))
        if names == [posixpath.normpath(posixpath.join(folder, path))]:
            return found[0]
        if not any(_can_mean(path, name, split) for name in names):
            return None
        if len(found) > 1:
            raise SourceError(
                f"In {where}, {cell!r} could be {some_of(names, 2)}.",
                "Write paths in the table, so that each names one file.",
            )
        return found[0]


def _normal(cell: str) -> str:
    return posixpath.normpath(cell.strip().replace("\\", "/"))


def _is_whole(cell: str, folder: str, name: str) -> bool:
    """Says whether the cell gives all of the file's folders, from the table's folder or from the top."""
    paths = (_normal(cell), posixpath.normpath(posixpath.join(folder, _normal(cell))))
    return name in paths or name.rpartition(".")[0] in paths


def _can_mean(path: str, name: str, split: str | None) -> bool:
    """A path may lack upper folders and the extension, or have more upper folders. The rest must be as it says."""
    for spelled in (name, name.rpartition(".")[0]):
        if f"/{spelled}".endswith(f"/{path}"):
            above = spelled.removesuffix(path).split("/")
            return not are_at_odds(uses_in(split or ""), uses_in(next(filter(is_split_word, above), "")))
    return path.endswith(f"/{name}") and ("/" in name or path.startswith("/"))


def _paths_in(cell: Any, where: str) -> Sequence[str] | None:
    """Takes a list, its text, or one path. An empty cell holds no list."""
    if isinstance(cell, str):
        text = cell.strip()
        if not text:
            return None
        cell = _parsed(text) if text.startswith("[") and text.endswith("]") else [text]
    if cell is None:
        return None
    if not (isinstance(cell, list) and all(isinstance(path, str) and path.strip() for path in cell)):
        raise SourceError(
            f"A cell in {where} is no list of paths: {reprlib.repr(cell)}.",
            'Write it like ["a.jpg", "b.jpg"], or do not ask for a list of this column.',
        )
    return cell


def _parsed(text: str) -> Any:
    """Reads JSON, or a list as pandas writes it into a CSV file. Any other text comes back as it is."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # Python would join the names of `['a' 'b']`, which is how NumPy prints an array, into one.
    if "' '" not in " ".join(text.split()):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return text
