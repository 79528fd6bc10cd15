"""Finds columns by their names, in any letter case."""

from collections.abc import Collection, Iterable

from aiinfra_data.errors import UsageError, one_line, some_of


def matching_columns(wanted: str, names: Iterable[str]) -> list[str]:
    """Returns the name that is spelled exactly so, or else all that differ from it only in letter case."""
    matches = [name for name in names if name.casefold() == wanted.casefold()]
    return [wanted] if wanted in matches else matches


def find_column(wanted: str, names: Collection[str], table_name: str) -> str:
    """Returns the table's own spelling of a column's name."""
    matches = matching_columns(wanted, names)
    if not matches:
        raise UsageError(
            f"There is no column {wanted!r} in {one_line(table_name)}.",
            f"Name one of its columns: {some_of(list(names), 50)}.",
        )
    if len(matches) > 1:
        raise UsageError(
            f"In {one_line(table_name)}, the column {wanted!r} could be {some_of(matches, separator=' or ')}.",
            "Spell it exactly as the table does.",
        )
    return matches[0]
