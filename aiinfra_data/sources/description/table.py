"""Defines `Table`, which describes a file of rows."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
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
from aiinfra_data.stores import Location

ONLY_FOR_JOINS = ("key", "through", "files", "into", "allow_unmatched")
SOURCE = "{source}"
LIST_MARK = "[]"  # A field whose name is written with this ending is a list of files.
_OUTSIDE = ("/", "./", "../", "~")


@dataclass(frozen=True)
class Table:
    """Describes a table in `Layout.tables` or `Layout.rows`. Whatever is left out is guessed.

    Column names match in any letter case.

    Args:
        path: Is a path or a pattern inside the source. One that starts with `/`, `./`, `../` or `~` is on disk, and
            so is `{source}/../name`, which lies beside the source. A `{split}` gives the split of the table's samples.
        optional: Allows that no file matches the path.
        encoding: Names the encoding of the text, such as `"cp1252"`.
        skip: Passes over this many lines at the top.
        comment: Passes over the lines that start with this text.
        delimiter: Is the character between cells. A space stands for any run of spaces and tabs, and then the last
            column takes the rest of the line.
        quoting: Says whether quotes wrap cells, as in CSV. If it is false, a quote is a character like any other.
        header: Says whether the first row names the columns. It is false by default if `columns` is given.
        columns: Names the columns, in their order. The names replace those of a header.
        text: Names the columns that stay text, even if they look like numbers.
        cut: Maps a column to a pattern, such as `"{name}#{number}"`. Each capture becomes a column. It replaces a
            column of the same name.
        keep: Names the only columns that become fields. An empty list keeps none.
        split: Names the split of the table's samples.
        key: Names the column that names each row's sample.
        through: Is the path of another table of the layout. This table's key is then an id, which that table has in a
            column of the same name.
        files: Maps a field to a column whose cells name further files of the sample. With a name such as
            `"frames[]"`, each cell lists files, and the field is a list.
        into: Names one field that gets the list of each sample's rows, in place of a field for each column.
        allow_unmatched: Lets rows name files that are not there. A note counts them.
    """

    path: Location
    _: KW_ONLY
    optional: bool = False
    encoding: str | None = None
    skip: int = 0
    comment: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    header: bool | None = None
    columns: Sequence[str] = ()
    text: Sequence[str] = ()
    cut: Mapping[str, str] = field(default_factory=dict)
    keep: Sequence[str] | None = None
    split: str | None = None
    key: str | None = None
    through: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    into: str | None = None
    allow_unmatched: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path):
            raise wrong_type("a table's path", self.path, "a path or a pattern")
        object.__setattr__(self, "path", os.fspath(self.path))
        for name in ("optional", "quoting", "header", "allow_unmatched"):
            require_type(name, getattr(self, name), bool, "true or false")
        for name in ("encoding", "comment", "delimiter", "split", "key", "through", "into"):
            require_type(name, getattr(self, name), str, "a text")
            if getattr(self, name) == "":
                raise wrong_type(name, "", "a text that is not empty, or leave it out")
        for name in ("columns", "text", *(() if self.keep is None else ("keep",))):
            object.__setattr__(self, name, as_texts(name, getattr(self, name)))
        for name in ("cut", "files"):
            object.__setattr__(self, name, as_text_mapping(name, getattr(self, name)))
        if type(self.skip) is not int or self.skip < 0:
            raise wrong_type("skip", self.skip, "a number of lines")
        if self.delimiter and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise wrong_type("delimiter", self.delimiter, 'one character, such as "," or "\\t" in double quotes')
        if len({name.casefold() for name in self.columns}) < len(self.columns):
            raise wrong_type("columns", list(self.columns), "each column a name of its own")
        require_encoding(self.encoding, "Try cp1252, gbk or cp932.")

    @property
    def pattern(self) -> str:
        """Returns `path` as text."""
        return os.fspath(self.path)

    @property
    def is_on_disk(self) -> bool:
        """Says whether the path starts like one that may lead outside the source."""
        return self.pattern.startswith(_OUTSIDE)

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments that were given."""
        defaults = vars(Table(self.path))
        given = {name: value for name, value in vars(self).items() if name == "path" or value != defaults[name]}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        """Returns the table that has the `given` arguments. They must include `path`, and no unknown one."""
        require_known_keys(given, [each.name for each in dataclasses.fields(cls)], "A table")
        if "path" not in given:
            raise UsageError("A table of the layout has no path.", 'Add one, such as path = "labels.csv".')
        return cls(**given)


def described(table: Location | Table) -> Table:
    """Returns the description of a table, which says nothing but its path if that is all that was given."""
    return table if isinstance(table, Table) else Table(table)
