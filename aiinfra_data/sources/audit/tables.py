"""Doubts a plan that passes over what the source's tables say of its files."""

import posixpath
from collections.abc import Iterator
from functools import partial

from aiinfra_data.errors import one_line, some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.guess.patterns import each_file
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.guess.rows import tables_as_samples
from aiinfra_data.sources.guess.tables import further_files, join_tables
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.sketches import Sketch, is_submission
from aiinfra_data.sources.tables.lines import is_number


def files_named_by_rows(evidence: Evidence) -> Iterator[Doubt]:
    """A row may name several files of one sample, and rows that name files are seldom the samples themselves."""
    naming = _naming_files(evidence)
    if evidence.are_files:
        for sketch in naming:
            if len(sketch.file_columns) > 1 and evidence.is_joined(sketch) and not _has_file_columns(evidence):
                text = (
                    f"Each row of {one_line(sketch.name)} names several files ({some_of(sketch.file_columns)}), "
                    "but each file would be a sample of its own."
                )
                yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=partial(_together_or_not, sketch, evidence))
                return
        return
    names = list(dict.fromkeys(piece.name for piece in evidence.origin.pieces))
    if describing := [sketch for sketch in naming if sketch.name in names]:
        text = f"The rows of {one_line(describing[0].name)} would be the samples, and the files that they name extras."
        as_rows = tables_as_samples(names, "The rows are the samples all the same", overrules=True)
        yield Doubt(
            text, Topic.SAMPLES, is_wrong=True, proposals=lambda: [*join_tables(describing, evidence), *as_rows]
        )


def unjoined_tables(evidence: Evidence) -> Iterator[Doubt]:
    if not evidence.are_files:
        return
    unused = set(evidence.names(evidence.unused))
    sketches = [each for each in _naming_files(evidence) if each.name in unused and each.other_columns]
    if any(map(_is_named_for_a_split, evidence.origin.joined)):
        sketches = [each for each in sketches if not _is_another_list(each)]
    if sketches:
        names = some_of([sketch.name if len(sketch.names) == 1 else sketch.table.pattern for sketch in sketches])
        verb = "names samples but was" if len(sketches) == len(sketches[0].names) == 1 else "name samples but were"
        proposals = partial(join_tables, sketches, evidence)
        is_said = any(note.startswith(f"{names} was not joined") for note in evidence.scan.findings.notes)
        yield Doubt(
            "" if is_said else f"{names} {verb} not joined.", Topic.UNUSED, False, proposals, weight=len(sketches)
        )


def unused_lists_of_files(evidence: Evidence) -> Iterator[Doubt]:
    """Chats with several pictures each would become loose pictures."""
    unused = set(evidence.names(evidence.unused)) if evidence.are_files and not evidence.scan.layout.fields else ()
    for sketch in evidence.sketches:
        if sketch.list_columns and sketch.name in unused:
            text = f"The rows of {one_line(sketch.name)} list files, but each file is a sample of its own."
            proposals = [Proposal("Each row is a sample, with a list of its files", Layout(lists=sketch.list_columns))]
            yield Doubt(text, Topic.UNUSED, is_wrong=False, proposals=proposals.__iter__)
            return


def _is_named_for_a_split(name: str) -> bool:
    return bool(split_word(posixpath.basename(name)))


def _is_another_list(sketch: Sketch) -> bool:
    """Beside the lists that give the splits, others with one unnamed number are further folds or tasks."""
    has_one_number = list(sketch.other_columns) == ["column2"] and all(map(is_number, sketch.columns["column2"]))
    return has_one_number and _is_named_for_a_split(sketch.name)


def _naming_files(evidence: Evidence) -> list[Sketch]:
    return [each for each in evidence.sketches if each.file_columns and not is_submission(each, evidence.sketches)]


def _has_file_columns(evidence: Evidence) -> bool:
    return any(getattr(table, "files", None) for table in evidence.scan.layout.tables)


def _together_or_not(sketch: Sketch, evidence: Evidence) -> Iterator[Proposal]:
    yield from further_files(sketch)
    yield each_file(evidence.listing, evidence.origin.key_files, "Each file is a sample all the same", overrules=True)
