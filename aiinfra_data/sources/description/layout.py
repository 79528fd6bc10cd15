"""Defines `Layout`, which describes how the files of a source form samples."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aiinfra_data.errors import UsageError
from aiinfra_data.sources.description.checks import (
    as_text_mapping,
    as_texts,
    require_encoding,
    require_known_keys,
    require_type,
    wrong_type,
)
from aiinfra_data.sources.description.shares import as_shares
from aiinfra_data.sources.description.table import LIST_MARK, ONLY_FOR_JOINS, SOURCE, Table, described
from aiinfra_data.stores import Location


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Says how to read a source. What it says is never doubted, and whatever it leaves out is guessed.

    Args:
        fields: Maps each field to a pattern or a list of them, such as `{"image": "img/{id}.jpg"}`. Files with equal
            captures form a sample. A name that ends in `[]`, as in `{"frames[]": "{id}/*.jpg"}`, makes a list of all
            the files of a sample that match.
        tables: Lists the tables to join. Each is a `Table`, or a path or pattern on disk or inside the source. A
            `{split}` in a pattern gives the split of the samples that the table lists.
        label: Says where labels come from: `"folder"`, `"none"`, or the name of a column. With `"folder+COLUMN"`, the
            samples that have no value in the column get their folder's name.
        classes: Lists the classes, or names a text file with one on each line. The first gets the id 0.
        exclude: Lists globs of the files and folders to leave out.
        splits: Is `"none"`, the folder level, counted from 1, whose names are the splits, or the name of a column.
        zip_encoding: Names the encoding, such as `"gbk"`, of the names in a zip that are not marked as UTF-8.
        rows: Lists the tables whose rows are the samples. Each is a `Table`, or a pattern inside the source.
        optional_fields: Names the fields whose patterns may match nothing.
        split_names: Renames splits, such as `{"0": "train"}`. Several may get one name.
        other_split: Names the split of the samples that have none.
        label_names: Renames labels, such as `{"0": "cat"}`. The name `""` stands for no label.
        holdout: Makes splits from a share of each class, such as `{"val": 0.1}` or `{"val": "10%"}`. They are taken
            from `train`, or from the only split, and the rest is `train`. Equal files land on one side.
        lists: Names the columns whose lists of bytes or arrays stay whole. Otherwise each position in a Parquet list of
            bytes is a field, and a Python list of like arrays is stacked. A column of paths becomes a list of the
            files that they name.
    """

    fields: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    tables: Sequence[Location | Table] = ()
    label: str | None = None
    classes: Location | Sequence[str] | None = None
    exclude: Sequence[str] = ()
    splits: int | str | None = None
    zip_encoding: str | None = None
    rows: Sequence[Location | Table] = ()
    optional_fields: Sequence[str] = ()
    split_names: Mapping[str, str] = field(default_factory=dict)
    other_split: str | None = None
    label_names: Mapping[str, str] = field(default_factory=dict)
    holdout: Mapping[str, float | str] = field(default_factory=dict)
    lists: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("tables", "rows"):
            object.__setattr__(self, name, _as_tables(name, getattr(self, name)))
        for name in ("exclude", "optional_fields", "lists"):
            object.__setattr__(self, name, as_texts(name, getattr(self, name)))
        for name in ("split_names", "label_names"):
            object.__setattr__(self, name, as_text_mapping(name, getattr(self, name)))
        object.__setattr__(self, "holdout", as_shares(self.holdout))
        for name in ("label", "other_split"):
            require_type(name, getattr(self, name), str, "a text")
        require_type("fields", self.fields, Mapping, "a pattern for each field")
        if not all(self.patterns.values()):
            raise wrong_type("fields", self.fields, "a pattern for each field")
        if not (self.classes is None or self.classes_file):
            object.__setattr__(self, "classes", _as_classes(self.classes))
        self._check_splits()
        self._check_rows()
        if any(name.endswith(LIST_MARK) and each[0].startswith("/") for name, each in self.patterns.items()):
            raise UsageError(
                "A pattern that starts with / names arrays inside a file, and only files can make a list.",
                f"Leave out the {LIST_MARK}, or the first slash.",
            )
        if both := [name for name in self.patterns if name + LIST_MARK in self.fields]:
            raise UsageError(
                f"The field {both[0]} is given both as one file and as a list.",
                f"Write {both[0]}{LIST_MARK} for all its patterns, or rename one.",
            )
        if unknown := [name for name in self.optional_fields if not {name, name + LIST_MARK} & self.fields.keys()]:
            raise wrong_type("optional_fields", unknown, "names of the layout's fields")
        require_encoding(self.zip_encoding, "Try --zip-encoding with gbk, cp932 or cp866.")

    def _check_splits(self) -> None:
        is_number = type(self.splits) is int or str(self.splits).lstrip("-").isdecimal()
        if (is_number and int(str(self.splits)) < 1) or not (is_number or isinstance(self.splits, str | None)):
            raise UsageError(
                f"--splits is {self.splits!r}.", "Give `none`, a folder level counted from 1, or a column's name."
            )

    def _check_rows(self) -> None:
        if self.rows and (self.fields or self.tables):
            raise UsageError(
                "--rows makes samples of rows, while --field and --table are for samples that are files.",
                "Give one or the other.",
            )
        for table in map(described, self.rows):
            if wrong := [name for name in ONLY_FOR_JOINS if getattr(table, name)]:
                raise UsageError(
                    f"The rows of {table.path} are samples and join nothing, so {wrong[0]} does nothing there.",
                    "Leave it out, or move the table from `rows` to `tables`.",
                )

    @property
    def patterns(self) -> dict[str, tuple[str, ...]]:
        """Returns the patterns of each of `fields`, as a tuple even where one was given."""
        return {name: as_texts(f"the field {name}", given) for name, given in (self.fields or {}).items()}

    @property
    def shares(self) -> dict[str, float]:
        """Returns the share of each split of `holdout`, as a fraction of 1."""
        return {name: float(share) for name, share in self.holdout.items()}

    @property
    def classes_file(self) -> str | None:
        """Returns the path that `classes` gives, or None if it gives no path."""
        return os.fspath(self.classes) if isinstance(self.classes, str | os.PathLike) else None

    @property
    def split_level(self) -> int | None:
        """Returns the level of folders that `splits` gives, or None if it is no number."""
        return int(str(self.splits)) if str(self.splits).isdecimal() else None

    @property
    def split_column(self) -> str | None:
        """Returns the name that `splits` gives, or None if it gives a level or no splits."""
        return None if self.splits in (None, "none") or self.split_level else str(self.splits)

    @property
    def tables_on_disk(self) -> list[str]:
        """Returns the patterns of the tables that may lie outside the source."""
        return [described(each).pattern for each in self.tables if not isinstance(each, Table) or each.is_on_disk]

    def beside(self, source: str) -> "Layout":
        """Returns the layout with the path of the source in place of `{source}` in the paths of its tables.

        Of a source at a URL, only what lies inside can be reached, and those paths start at its top.
        """
        folder = "." if "://" in source else os.path.abspath(source)
        folder = re.sub(r"[*{]", lambda match: f"{{0x{ord(match[0]):02x}}}", folder)
        tables = [
            replace(each, path=_below(folder, each.pattern.removeprefix(SOURCE)))
            if isinstance(each, Table) and each.pattern.startswith(f"{SOURCE}/")
            else each
            for each in self.tables
        ]
        return replace(self, tables=tables)

    def merged(self, other: "Layout") -> "Layout":
        """Returns this layout with the other's added. Lists grow, and the other wins where only one value fits."""
        own, added = self.to_json(), other.to_json()
        merged = own | added
        for name in ("exclude", "optional_fields", "lists"):
            merged[name] = [*own.get(name, ()), *added.get(name, ())]
        for name in ("split_names", "label_names", "holdout"):
            merged[name] = own.get(name, {}) | added.get(name, {})
        merged["fields"] = {
            name: _one_or_many(dict.fromkeys((*self.patterns.get(name, ()), *other.patterns.get(name, ()))))
            for name in (*self.patterns, *other.patterns)
        }
        for name in ("tables", "rows"):
            merged[name] = _merged_tables(getattr(self, name), getattr(other, name))
        return Layout(**merged)

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments that were given, as the manifest records them."""
        given: dict[str, Any] = vars(self) | {
            "fields": {name: _one_or_many(patterns) for name, patterns in self.patterns.items()},
            "classes": self.classes_file or self.classes,
        }
        for name in ("tables", "rows"):
            given[name] = tuple(each.to_json() if isinstance(each, Table) else each for each in given[name])
        return {name: value for name, value in given.items() if value}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        """Returns the layout that has the `given` arguments. An unknown one is an error."""
        require_known_keys(given, [each.name for each in dataclasses.fields(cls)], "A layout")
        return cls(**given)


def _one_or_many(patterns: Iterable[str]) -> str | list[str]:
    listed = list(patterns)
    return listed[0] if len(listed) == 1 else listed


def _as_tables(name: str, given: Any) -> tuple[str | Table, ...]:
    listed = [given] if isinstance(given, str | os.PathLike | Table | Mapping) else given
    if not isinstance(listed, Iterable):
        raise wrong_type(name, given, "a list of tables")
    tables = (Table.from_json(each) if isinstance(each, Mapping) else each for each in listed)
    return tuple(each if isinstance(each, Table) else _of_bare_path(each) for each in tables)


def _of_bare_path(path: Location) -> str | Table:
    """A path that starts at `{source}` says where the table lies, so it is looked for only there, as a `Table` is."""
    table = Table(path)
    return table if table.pattern.startswith(f"{SOURCE}/") else table.pattern


def _as_classes(given: object) -> tuple[str, ...]:
    classes = as_texts("classes", given)
    if "" in classes or len(set(classes)) < len(classes):
        raise wrong_type("classes", given, "each class once, with a name that is not empty")
    return classes


def _merged_tables(own: Sequence[Location | Table], added: Sequence[Location | Table]) -> list[Location | Table]:
    """A table that is named twice is read once, by the later description. A bare path describes nothing."""
    by_path: dict[str, Location | Table] = {}
    for table in (*own, *added):
        path = described(table).pattern
        if path not in by_path or isinstance(table, Table):
            by_path[path] = table
    return list(by_path.values())


def _below(folder: str, tail: str) -> str:
    """A path that leaves a URL keeps its `{source}`, and so matches no file here by chance."""
    path = os.path.normpath(folder + tail)
    return SOURCE + tail if path.startswith("../") else path
