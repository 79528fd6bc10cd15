"""Judges the rows that find a file in another split than their table is named for.

`val.csv` may list files that lie in `train/`. But where `val/` is missing, its `1.png` is not `train/1.png`.
"""

import posixpath
from collections.abc import Callable
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.errors import one_line
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.split_uses import Uses, uses_in
from aiinfra_data.sources.layout.table_search import FoundTable

Contradicted = Callable[[FoundTable], bool | None]
"""Says whether a like table of another split says other things of the same samples. It gives None if there is none."""
_EXAMINED_ROWS = 500


def uses_of_table(table: FoundTable) -> Uses:
    folder, base = posixpath.split(table.name)
    return uses_in(table.split or base) or uses_in("" if table.row is None else posixpath.basename(folder))


def without_other_splits(
    table: FoundTable, cells: list[Any], samples: Ints, matcher: NameMatcher, contradicted: Contradicted, scan: Scan
) -> Ints:
    """Takes each row's sample, and returns -1 for those rows that more likely name a file that is not there."""
    uses = uses_of_table(table)
    is_other = matcher.in_other_splits(samples, uses)
    folder = "" if table.row is None else posixpath.dirname(table.name)
    rows = [
        row for row in np.flatnonzero(is_other) if not _is_placed(cells[row], matcher.keys.text(samples[row]), folder)
    ]
    if not rows:
        return samples
    own = np.flatnonzero((samples >= 0) & ~is_other)[:_EXAMINED_ROWS]
    # People move files from train/ to val/ and leave train.csv as it is, which is safe if no name is used twice.
    finds_its_own = len(own) > 0 and ("train" not in uses or any(len(matcher.find(cells[row])) > 1 for row in own))
    is_wrong = finds_its_own or contradicted(table)
    if is_wrong:
        samples = samples.copy()
        samples[rows] = -1
    elif is_wrong is None and not table.description.split:
        scan.findings.note(
            f"{len(rows):,} rows of {one_line(table.name)} were joined by name to files in another split's folder, "
            f"such as {one_line(matcher.keys.text(samples[rows[0]]))}. If they mean other files, leave that table out."
        )
    return samples


def _is_placed(cell: Any, key: str, table_folder: str) -> bool:
    """Says whether the row's path, or the place of its table, leads into the sample's split."""
    uses = uses_in(posixpath.dirname(key))
    parent = posixpath.dirname(str(cell).strip().replace("\\", "/"))
    lies_beside = key.startswith(f"{table_folder}/") and bool(uses_in(table_folder))
    return lies_beside or posixpath.join(table_folder, str(cell)) == key or not uses.isdisjoint(uses_in(parent))
