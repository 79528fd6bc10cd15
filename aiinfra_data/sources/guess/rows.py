"""Proposes which tables are the samples, and whether they have a header."""

from collections.abc import Iterator, Sequence

from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.split_words import around_split
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.tables.table_files import table_kind

_MOST_NAMED = 6


def tables_as_samples(names: Sequence[str], meaning: str, *, overrules: bool = False) -> Iterator[Proposal]:
    if all(map(table_kind, names)):  # Files of arrays give rows too, but `rows` would read them as text.
        yield Proposal(meaning, Layout(rows=_patterns(names)), overrules)


def records_as_samples(names: Sequence[str]) -> Proposal:
    return Proposal("The records of the TFRecord files are the samples", Layout(rows=_patterns(names)))


def other_header(guesses: Sequence[HeaderGuess], names: Sequence[str]) -> Iterator[Proposal]:
    """Tables that are stacked are alike, so all of them get the same word. With no `names`, the tables are joined."""
    taken = guesses[0].taken_for_header
    for header in (not taken, taken):
        meaning = "The first row names the columns" if header else "The first row is a sample"
        tables = [Table(pattern, header=header) for pattern in _patterns(names or [each.table for each in guesses])]
        yield Proposal(meaning, Layout(rows=tables) if names else Layout(tables=tables), overrules=header == taken)


def _patterns(names: Sequence[str]) -> list[str]:
    if len(names) <= _MOST_NAMED:
        return list(map(escape, names))
    return sorted({_pattern_for_its_like(name) for name in names})


def _pattern_for_its_like(name: str) -> str:
    *folders, base = name.split("/")
    cut = around_split(base)
    stem = f"*{cut.word}*" if cut else "*"
    extension = base[base.rindex(".") :] if "." in base else ""
    return "/".join([*(escape(each) if around_split(each) else "*" for each in folders), stem + escape(extension)])
