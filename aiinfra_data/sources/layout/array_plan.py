"""Decides from their shapes alone which arrays of a file are the fields of its samples."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError, one_line, shell_command, some_of
from aiinfra_data.sources.arrays.base import Array
from aiinfra_data.sources.description.flags import flags_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.layout.array_names import is_label_name
from aiinfra_data.sources.layout.folder_names import is_split_word, split_in_name
from aiinfra_data.sources.layout.patterns import UNSTORED_CAPTURES, match_patterns
from aiinfra_data.sources.layout.wildcards import Pattern
from aiinfra_data.sources.tables.limits import require_filled

_MOST_LEFT_OUT = 0.05
_MANY_ARRAYS = 8
_WILDCARD = re.compile(r"\{\w*\}|\*")  # A pattern cannot spell these out, so it matches them with `*`.


class RowTable(NamedTuple):
    """Row i of each array is sample i."""

    split: str
    group: str
    rows: int
    paths: dict[str, str]


class ItemTable(NamedTuple):
    """Each value is a whole array."""

    split: str
    keys: list[str]
    paths: dict[str, list[str | None]]
    captures: dict[str, list[str | None]]


Tables = list[RowTable | ItemTable]
Patterns = Mapping[str, Sequence[str]]


def plan_file(name: str, arrays: Sequence[Array], patterns: Patterns) -> Tables:
    """Returns no table if patterns are given and none of them matches in this file."""
    if not arrays:
        raise SourceError(f"{name} holds no arrays of its own.", "Check that it is the right file.")
    if patterns:
        matching = _matching(arrays, patterns)
        return _by_patterns(name, arrays, matching) if matching else []
    siblings = _sibling_groups(arrays)
    tables = _by_groups(arrays, siblings) if siblings else _by_rows(name, arrays)
    used = used_paths(tables)
    total = sum(array.bytes for array in arrays)
    left = [array for array in arrays if array.path not in used]
    for table in tables:
        if isinstance(table, RowTable):
            _require_samples_on_first_axis(name, table, arrays)
    if not tables or sum(array.bytes for array in left) > _MOST_LEFT_OUT * total:
        shapes = some_of(
            [f"{array.path} {list(array.shape)}" for array in sorted(arrays, key=lambda each: -each.bytes)], 8
        )
        raise AmbiguousSourceError(
            f"The arrays of {name} do not line up as one table, so some would be left out: {shapes}.",
            _readings(arrays, siblings),
        )
    return tables


def used_paths(tables: Tables) -> set[str | None]:
    columns = (paths for table in tables for paths in table.paths.values())
    return {path for paths in columns for path in ([paths] if isinstance(paths, str) else paths)}


def takes_whole_arrays(patterns: Patterns) -> bool:
    """Says whether the patterns make a value of each array that they match, and not of each row."""
    return any(re.search(r"\{(?!split[}=]|0x)|\*", pattern) for each in patterns.values() for pattern in each)


def _matching(arrays: Sequence[Array], patterns: Patterns) -> Patterns:
    """Returns the fields that this file has. The others may lie in another file."""
    return {
        field: each
        for field, each in patterns.items()
        if any(pattern.match(array.path) is not None for pattern in map(Pattern, each) for array in arrays)
    }


def _require_samples_on_first_axis(name: str, table: RowTable, arrays: Sequence[Array]) -> None:
    """Fails if the only labels fit another axis of the largest array than the one that gives the rows."""
    used = set(table.paths.values())
    largest = max((array for array in arrays if array.path in used), key=lambda array: array.bytes)
    left = [array for array in arrays if array.path not in used and _split_of(array.path) == table.split]
    is_grid = any(posixpath.basename(array.path) == "x" and len(array.shape) == 1 for array in left)
    # In a grid, x and y are the coordinates of two axes.
    if is_grid or any(map(is_label_name, table.paths)):
        return
    for field, path in _field_names([array.path for array in left], table.split).items():
        labels = next(array for array in left if array.path == path) if is_label_name(field) else None
        if not labels or labels.dtype[1] not in "biuf":
            continue
        length = max(labels.shape, default=0)
        if length != table.rows and length in largest.shape[1:]:
            axis = largest.shape.index(length, 1)
            raise UsageError(
                one_line(
                    f"In {name}, the labels {path} {list(labels.shape)} fit axis {axis} of {largest.path} "
                    f"{list(largest.shape)}, but samples are read along axis 0."
                ),
                f"Save the array again as numpy.moveaxis(array, {axis}, 0). If its {table.rows:,} rows are the samples "
                f"after all, add: {shell_command(_flags(table.paths))}",
            )


def _by_rows(name: str, arrays: Sequence[Array]) -> Tables:
    by_split = defaultdict(list)
    for array in arrays:
        if array.shape and array.shape[0]:
            by_split[_split_of(array.path)].append(array)
    if len(by_split) > 1:
        by_split.pop("", None)  # Arrays beside the splits hold class names and the like.
    tables: Tables = []
    for split, members in by_split.items():
        rows = max(members, key=lambda array: array.bytes).shape[0]
        paths = [array.path for array in members if array.shape[0] == rows]
        if _look_like_items(members):
            raise AmbiguousSourceError(
                f"{name} has {len(members):,} like arrays, such as {members[0].path} {list(members[0].shape)}.",
                _readings(arrays, {}),
            )
        tables.append(RowTable(split, _group_of(paths, split), rows, _field_names(paths, split)))
    return tables


def _by_patterns(name: str, arrays: Sequence[Array], patterns: Patterns) -> Tables:
    matches = match_patterns([array.path for array in arrays], patterns)
    paths = {
        field: [arrays[row].path if row >= 0 else None for row in rows.tolist()] for field, rows in matches.rows.items()
    }
    firsts = [arrays[row] for row in matches.first_rows.tolist()]
    splits = [
        split or _split_of(first.path)
        for split, first in zip(matches.captures.get("split", [""] * len(firsts)), firsts, strict=True)
    ]
    tables: Tables = []
    if not takes_whole_arrays(patterns):
        shapes = {array.path: array.shape for array in arrays}
        for number, split in enumerate(splits):
            chosen = {field: path for field in paths if (path := paths[field][number])}
            if len({shapes[path][:1] for path in chosen.values()}) > 1 or not firsts[number].shape:
                found = ", ".join(f"{path} {list(shapes[path])}" for path in chosen.values())
                raise UsageError(
                    f"In {name}, the chosen arrays do not have the same rows: {found}.", "Give --field arrays that do."
                )
            tables.append(RowTable(split, _group_of(list(chosen.values()), split), firsts[number].shape[0], chosen))
        return tables
    first_pattern = next(pattern for each in patterns.values() for pattern in each if re.search(r"[{*]", pattern))
    depth = max(level for level, segment in enumerate(first_pattern.split("/")) if re.search(r"[{*]", segment))
    whole = "{path}" in first_pattern
    keys = [first.path if whole else "/".join(first.path.split("/")[: depth + 1]) for first in firsts]
    captures = {
        field: cells for field, cells in matches.captures.items() if field == "label" or field not in UNSTORED_CAPTURES
    }
    for split in dict.fromkeys(splits):
        mine = [number for number, own in enumerate(splits) if own == split]
        columns = (
            {field: [cells[number] for number in mine] for field, cells in each.items()} for each in (paths, captures)
        )
        tables.append(ItemTable(split, [keys[number] for number in mine], *columns))
    return tables


def _by_groups(arrays: Sequence[Array], patterns: Mapping[str, str]) -> Tables:
    """Makes a sample of each sibling group. The patterns differ only in their ends, so each array is looked at once."""
    group_pattern = next(iter(patterns.values())).partition("/{id}/")[0] + "/{id}"
    levels = group_pattern.split("/")
    field_of = {pattern.removeprefix(group_pattern + "/"): field for field, pattern in patterns.items()}
    found: dict[str, list[tuple[str, str]]] = {field: [] for field in patterns}
    for array in arrays:
        names = array.path.split("/")
        group, member = "/".join(names[: len(levels)]), "/".join(names[len(levels) :])
        is_sibling = all(level in (name, "{split}", "{id}") for level, name in zip(levels, names, strict=False))
        if is_sibling and member in field_of:
            found[field_of[member]].append((group, array.path))
    samples: dict[str, dict[str, str]] = {}
    for field, members in found.items():
        for group, path in members:
            samples.setdefault(group, {})[field] = path
    require_filled(len(patterns), len(samples), sum(map(len, samples.values())))
    by_split = defaultdict(list)
    for group, paths in samples.items():
        split = group.split("/")[levels.index("{split}")] if "{split}" in levels else ""
        by_split[split or _split_of(next(iter(paths.values())))].append(group)
    return [
        ItemTable(split, groups, {field: [samples[group].get(field) for group in groups] for field in patterns}, {})
        for split, groups in by_split.items()
    ]


def _sibling_groups(arrays: Sequence[Array]) -> dict[str, str]:
    """Returns patterns for the outermost groups that hold the same arrays, such as /data/demo_0 and /data/demo_1."""
    split_paths = [array.path.split("/")[1:] for array in arrays]
    for level in range(max(map(len, split_paths)) - 1):
        contents: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        weight: Counter[str] = Counter()
        for array, path in zip(arrays, split_paths, strict=True):
            if path[level + 1 :] and not is_split_word(path[level]):
                parent = "".join("/{split}" if is_split_word(name) else f"/{name}" for name in path[:level])
                contents[parent, "/".join(path[: level + 1])].append("/".join(path[level + 1 :]))
                weight[parent] += array.bytes
        for parent, _ in weight.most_common(1):
            groups = {group: members for (above, group), members in contents.items() if above == parent}
            numbered = len({re.sub(r"\d+", "", posixpath.basename(group)) for group in groups}) == 1
            if len(groups) > 1 and (numbered or len(set(map(frozenset, groups.values()))) == 1):
                members = list(dict.fromkeys(member for members in groups.values() for member in members))
                return {field: f"{parent}/{{id}}/{member}" for field, member in _field_names(members, "").items()}
    return {}


def _look_like_items(arrays: Sequence[Array]) -> bool:
    """Many pictures, or many numbered arrays, are more likely samples than columns."""
    largest = max(arrays, key=lambda array: array.bytes)
    alike = [array for array in arrays if (array.dtype, len(array.shape)) == (largest.dtype, len(largest.shape))]
    numbered = len({re.sub(r"\d+", "", array.path) for array in alike}) == 1
    return len(alike) >= _MANY_ARRAYS and (numbered or len(largest.shape) > 1 or len(alike) > largest.shape[0])


def _readings(arrays: Sequence[Array], siblings: dict[str, str]) -> list[Reading]:
    readings = [Reading("Each group is a sample", _flags(siblings))] if siblings else []
    by_rows = defaultdict(list)
    for array in arrays:
        if array.shape and array.shape[0]:
            by_rows[array.shape[0]].append(array)
    for rows, members in sorted(by_rows.items(), key=lambda pair: -sum(array.bytes for array in pair[1]))[:3]:
        if len(members) <= 8 * _MANY_ARRAYS and not any(_WILDCARD.search(array.path) for array in members):
            paths = _field_names([array.path for array in members], "")
            readings.append(Reading(f"{rows:,} samples, one from each row", _flags(paths)))
    largest = max(arrays, key=lambda array: array.bytes)
    group = posixpath.dirname(largest.path).rstrip("/")
    if len({array.dtype for array in arrays if posixpath.dirname(array.path).rstrip("/") == group}) == 1:
        return [
            *readings,
            Reading(
                f"Each array in {group or '/'} is a sample", ("--field", f"data={_WILDCARD.sub('*', group)}/{{id}}")
            ),
        ]
    pattern = _WILDCARD.sub("*", largest.path)
    return [*readings, Reading(f"One sample, with {largest.path}", ("--field", f"data={pattern}*"))]


def _flags(patterns: Mapping[str, str]) -> tuple[str, ...]:
    """The first `=` in a flag ends the field's name, so the name must have none."""
    return flags_of(Layout(fields={field.replace("=", "_"): pattern for field, pattern in patterns.items()}))


def _split_of(path: str) -> str:
    *groups, name = path.split("/")
    return next(filter(is_split_word, groups), None) or split_in_name(name) or ""


def _group_of(paths: Sequence[str], split: str) -> str:
    """Returns what comes between the file's name and the row number in a key."""
    group = posixpath.commonpath([posixpath.dirname(path) for path in paths]).rstrip("/")
    return group if not split or split in group.split("/") else f"{group}/{split}"


def _field_names(paths: Sequence[str], split: str) -> dict[str, str]:
    """Names each field by the last name in its path, or by all of it where two would clash. `x_train` becomes `x`."""

    def tidy(name: str) -> str:
        if split:
            name = re.sub(rf"[-_/]?{split}[-_/]?", "_", name, count=1)
        return name.replace("/", "_").strip("_") or "data"

    lasts = [tidy(posixpath.basename(path)) for path in paths]
    repeated = {name for name, count in Counter(lasts).items() if count > 1}
    return {tidy(path) if last in repeated else last: path for path, last in zip(paths, lasts, strict=True)}
