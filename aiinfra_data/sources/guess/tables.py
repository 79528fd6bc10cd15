"""Proposes how to join the tables of a source, and which of their columns are labels or splits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.errors import some_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table, described
from aiinfra_data.sources.guess.names import choice_of_splits
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.split_words import around_split
from aiinfra_data.sources.layout.table_search import files_matching
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.sketches import Sketch
from aiinfra_data.sources.tables.lines import is_number

_LABEL_NAME = re.compile(
    r"(?:.*[-_ ])?(?:labels?|class(?:es)?|category|target|breed|species|diagnosis|dx|level|genre|emotion|sentiment)"
    r"(?:[-_ ]?(?:id|name))?",
    re.I,
)
_ID_NAME = re.compile(r"(?:.*[-_ ])?id|.*[a-z]I[dD]")
_SPLIT_OF_ONE = re.compile(r"is_?(train|valid|val|test)\w*", re.I)
_MOST_ALONE = 3


def join_tables(sketches: Sequence[Sketch], evidence: Evidence) -> Iterator[Proposal]:
    """Proposes to join all the tables, and then the first few alone in case that fails."""
    labelling = [sketch for sketch in sketches if _column_of_classes(sketch, evidence)]
    choices = [list(sketches), labelling, *([sketch] for sketch in sketches[:_MOST_ALONE])]
    for chosen in dict.fromkeys(map(tuple, filter(None, choices))):
        yield from _join(chosen, evidence)


def lists_of_splits(sketches: Sequence[Sketch]) -> Iterator[Proposal]:
    """Proposes one pattern for each set of tables whose names differ only in the split."""
    families = defaultdict(list)
    for sketch in sketches:
        folder, slash, base = sketch.name.rpartition("/")
        if cut := around_split(base):
            families[folder + slash + cut.before, cut.after].append((cut.word, sketch))
    if all(len(members) == 1 for members in families.values()) and 1 < len(families) <= _MOST_ALONE:
        tables = [replace(_as_join(sketch), split=word) for ((word, sketch),) in families.values()]
        yield Proposal("The tables' names are the splits", Layout(tables=tables))
    ranked = sorted(families.items(), key=lambda family: (-len(family[1]), -sum(each.length for _, each in family[1])))
    for (before, after), members in ranked[:_MOST_ALONE]:
        words = [word for word, _ in members]
        if "train" in words and "trainval" in words:
            words.remove("trainval")
        table = replace(_as_join(members[0][1]), path=f"{escape(before)}{choice_of_splits(words)}{escape(after)}")
        if len(members) > 1 or len(families) == 1:
            yield Proposal("The tables' names are the splits", Layout(tables=[_plain_if_possible(table)]))


def column_of_splits(column: str, values: set[str], sketch: Sketch | None = None) -> Iterator[Proposal]:
    """With a `sketch`, the column is in a table that is not joined yet."""
    names: dict[str, str] = {}
    if flag := _SPLIT_OF_ONE.fullmatch(column):
        word = flag[1].lower()
        other = "test" if word == "train" else "train"
        names = {value: word if value in ("1", "true") else other for value in sorted(map(str.lower, values))}
    tables = [_plain_if_possible(_as_join(sketch))] if sketch else []
    yield Proposal(f"The column {column} gives the splits", Layout(tables=tables, splits=column, split_names=names))


def numbered_splits(sketch: Sketch, sketches: Sequence[Sketch]) -> Iterator[Proposal]:
    """Proposes that a table of two columns gives each file, or each id of a file in another table, a split."""
    if len(sketch.columns) != 2:
        return
    meaning = f"Take the splits from {sketch.name}"
    table = replace(sketch.table, columns=["file", "split"], header=_has_header(sketch))
    if sketch.file_columns:
        yield Proposal(meaning, Layout(tables=[table], splits="split"))
        return
    ids = next(iter(sketch.columns.values()))
    for index in sketches:
        if index.file_columns and len(index.columns) == 2 and next(iter(index.columns.values())) == ids:
            with_files = replace(index.table, columns=["id", "file"], header=_has_header(index), key="file")
            with_ids = replace(table, columns=["id", "split"], key="id", through=with_files.pattern)
            yield Proposal(meaning, Layout(tables=[with_files, with_ids], splits="split"))


def further_files(sketch: Sketch) -> Iterator[Proposal]:
    key, *others = sketch.file_columns
    files = {re.sub(r"[-_ ]?(file_?name|file_?path|path|file)$", "", name, flags=re.I) or name: name for name in others}
    meaning = f"The files that {some_of(others)} names belong to the row's sample"
    yield Proposal(meaning, Layout(tables=[replace(sketch.table, key=key, files=files)]))


def without_missing_files(layout: Layout) -> Iterator[Proposal]:
    """Tables often name more files than were downloaded."""
    if tables := [replace(described(table), allow_unmatched=True) for table in layout.tables]:
        yield Proposal("Pass over the rows whose files are missing", Layout(tables=tables))


def _join(sketches: Sequence[Sketch], evidence: Evidence) -> Iterator[Proposal]:
    meaning = f"Join {some_of([sketch.table.pattern for sketch in sketches], 3)}"
    tables = list(map(_as_join, sketches))

    def with_label(label: str | None) -> Layout:
        return Layout(tables=list(map(_plain_if_possible, tables)), label=label)

    if evidence.stated.label:
        yield Proposal(meaning, with_label(None))
    elif found := [(at, column) for at, each in enumerate(sketches) if (column := _column_of_classes(each, evidence))]:
        label = found[0][1]
        # Only a `cut` can take the class out of a cell, or set these columns apart from others of their name.
        is_plain = all(
            column == label and not _has_more_than_classes(sketches[at], column, evidence) for at, column in found
        )
        if not is_plain or sum(label in each.columns for each in sketches) > len(found):
            label = LABEL
            for at, column in found:
                pattern = "{label} *" if _has_more_than_classes(sketches[at], column, evidence) else "{label}"
                tables[at] = replace(tables[at], cut={**tables[at].cut, column: pattern})
        yield Proposal(f"{meaning}, and label the other samples from it", with_label(f"folder+{label}"))
    else:
        sure, possible = _label_columns(sketches) if not evidence.has_labels else ([], [])
        yield from (Proposal(f"{meaning}, with {name} as the label", with_label(name)) for name in sure)
        yield Proposal(meaning, with_label(None))
        yield from (Proposal(f"{meaning}, with {name} as the label", with_label(name)) for name in possible)


def _as_join(sketch: Sketch) -> Table:
    """Adds to the table's description what its key needs."""
    key = sketch.file_columns[0]
    if all(re.search(r".#\d+$", cell) for cell in sketch.columns[key]):
        return replace(sketch.table, cut={key: "{file}#*"}, key="file", keep=list(sketch.other_columns))
    return sketch.table


def _plain_if_possible(table: Table) -> str | Table:
    """`--table` is shorter to read, but it looks on disk first, where another file may have the same name."""
    is_plain = table == Table(table.path) and not files_matching(table.pattern)
    return table.pattern if is_plain else table


def _has_header(sketch: Sketch) -> bool:
    return next(reversed(sketch.columns)) != f"column{len(sketch.columns)}"


def _column_of_classes(sketch: Sketch, evidence: Evidence) -> str | None:
    """Returns the column whose cells are, or start with, the classes of the folders, if some samples lack a label."""
    classes = set(evidence.corpus.classes)
    if classes and evidence.unlabelled:
        for name, cells in sketch.other_columns.items():
            if all(cell in classes or cell.partition(" ")[0] in classes for cell in cells if cell):
                return name
    return None


def _has_more_than_classes(sketch: Sketch, column: str, evidence: Evidence) -> bool:
    return not set(sketch.columns[column]) <= {*evidence.corpus.classes, ""}


def _label_columns(sketches: Sequence[Sketch]) -> tuple[list[str], list[str]]:
    """Returns a column that is named like labels, and one that only looks like them, if there are such."""
    columns = {name: cells for sketch in sketches for name, cells in sketch.other_columns.items()}
    if LABEL in map(str.lower, columns):
        return [], []
    if named := list(filter(_LABEL_NAME.fullmatch, columns)):
        return named[:1], []
    repeating = [
        name
        for name, cells in columns.items()
        if 1 < len(set(cells)) <= len(cells) / 2 and not any(map(is_number, cells)) and not _ID_NAME.fullmatch(name)
    ]
    return [], repeating[:1]
