"""Doubts a plan with no splits, where folders, a column, lists or the names of files give some."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from aiinfra_data.errors import one_line, some_of
from aiinfra_data.sources.audit.classes import BY_CHANCE
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.corpus import UNASSIGNED
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.guess import names as guess_names
from aiinfra_data.sources.guess import tables as guess_tables
from aiinfra_data.sources.guess.patterns import main_family
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.folder_names import split_in_name
from aiinfra_data.sources.layout.split_words import split_order, split_word
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.names import spread
from aiinfra_data.sources.survey.sketches import Sketch, count_rows, is_submission
from aiinfra_data.sources.tables.cells import column_values, parsed_values

_SPLIT_COLUMN = re.compile(r"(?:.*[-_ ])?(?:split|partition)|is_?(?:train|valid|val|test)\w*", re.I)
_SPLIT_TABLE = re.compile(r"split|partition|train[-_]?(?:val[-_]?)?test", re.I)
_LONGEST_SPLIT, _MOST_SPLITS = 24, 6
_EXAMINED = 500
_OTHER_SPLIT = re.compile(r"^$|query|gallery|extra|unlabel|unsup|hold|public|private|pred|eval", re.I)
_BINARY_LIST = re.compile(r"\.(?:mat|pkl|npy|xlsx?)$", re.I)
_SPLIT_SET = re.compile(r"(?:split|partition|set_?id)[^/]*$", re.I)
_SPLIT_FILE = re.compile(r"train|test|val|split|partition|set_?id", re.I)
_NO_SPLITS = Proposal("There are no splits", Layout(splits="none"), overrules=True)
_MIXED = "so test would be mixed with train"


def folders_named_like_splits(evidence: Evidence) -> Iterator[Doubt]:
    facts = evidence.origin.folders
    if any(facts.splits) or (evidence.has_splits and (evidence.are_files or UNASSIGNED not in evidence.corpus.splits)):
        return
    for level in range(max(map(len, facts.paths), default=0)):
        names = sorted({"".join(path[level : level + 1]) for path in facts.paths})
        hinted = [name for name in names if split_in_name(name)]
        words = {split_word(name).lower() for name in names} - {""}
        if len(words) > 1 or words & {"eval", "evaluation"}:
            hinted = [name for name in names if split_word(name)]
        are_numbered = len(words) == 1 and len({re.sub(r"\d+", "", name) for name in names}) == 1
        if len(names) > 1 and len(hinted) > BY_CHANCE * len(names) and not are_numbered:
            listed = some_of([name or "(the top folder)" for name in names])
            text = f"Some folders are named like splits, but not all are plain split names: {listed}."
            proposals = [*_by_folders(names, level, evidence)]
            # A class may be called train, but then no other is called test.
            if len(words) < 2:
                hold_files = evidence.are_files and all(len(path) == level + 1 for path in facts.paths)
                is_likely = hold_files and not any(map(_OTHER_SPLIT.search, names))
                proposals.append(_NO_SPLITS._replace(is_likely=is_likely))
            yield Doubt(text, Topic.SPLITS, is_wrong=True, proposals=proposals.__iter__)
            return


def splits_in_a_field(evidence: Evidence) -> Iterator[Doubt]:
    if evidence.has_splits:
        return
    samples = evidence.corpus.samples
    for field in samples.fields:
        if field.kind == "str" and samples.values[field.name].size.max() <= _LONGEST_SPLIT:
            entries = samples.values[field.name]
            some = parsed_values(field, entries.take(spread(np.flatnonzero(entries.present), 8)))
            is_suspect = bool(_SPLIT_COLUMN.fullmatch(field.name)) or any(map(split_word, some))
        else:
            is_suspect = field.kind in ("int", "bool") and bool(_SPLIT_COLUMN.fullmatch(field.name))
        if is_suspect:
            values = {str(value) for value in set(column_values(samples, field.name)) - {None}}
            if _are_splits(field.name, values):
                text = f"The column {one_line(field.name)} gives splits, but the plan has none, {_MIXED}."
                yield _mixed(text, guess_tables.column_of_splits(field.name, values))
                return


def splits_in_tables(evidence: Evidence) -> Iterator[Doubt]:
    if evidence.has_splits or not evidence.are_files:
        return
    sketches = [sketch for sketch in evidence.sketches if not is_submission(sketch, evidence.sketches)]
    lists = [each for each in sketches if each.file_columns and split_word(posixpath.basename(each.name))]
    lists = [each for each in lists if not _SPLIT_TABLE.search(each.name) or _has_no_column_of_splits(each)]
    words = {split_word(posixpath.basename(sketch.name)).lower() for sketch in lists}
    if len(words) > 1 or any(_lists_only_a_part(sketch, evidence) for sketch in lists):
        text = f"{some_of([each.name for each in lists])} list splits, but the plan has none, {_MIXED}."
        yield _mixed(text, guess_tables.lists_of_splits(lists))
        return
    for sketch in sketches:
        if (proposals := _by_a_column(sketch, sketches, evidence)) is not None:
            yield _mixed(f"{one_line(sketch.name)} gives splits, but the plan has none, {_MIXED}.", proposals)
            return


def splits_in_other_files(evidence: Evidence) -> Iterator[Doubt]:
    """Some lists cannot be joined, since they name folders or are no text."""
    if evidence.has_splits or not evidence.are_files or not len(evidence.unused):
        return
    joinable = {name for sketch in evidence.sketches if sketch.file_columns for name in sketch.names}
    names = [name for name in evidence.names(evidence.unused[:_EXAMINED]) if name not in joinable]
    folders = {name for group in evidence.keys.counts() for name in group.folder.split("/")}
    lists = [name for name in names if _BINARY_LIST.search(name) and _SPLIT_FILE.search(posixpath.basename(name))]
    for sketch in evidence.sketches:
        first_cells = next(iter(sketch.columns.values()))
        names_folders = all(cell.rpartition("/")[2] in folders for cell in first_cells)
        if names_folders and sketch.name in names and split_word(posixpath.basename(sketch.name)):
            lists.append(sketch.name)
    if len({split_word(posixpath.basename(name)) for name in lists}) > 1 or any(map(_SPLIT_SET.search, lists)):
        text = (
            f"{some_of(lists)} may give splits, but the plan has none, {_MIXED}. "
            "Only a table that names each file can be joined, so save the splits as one."
        )
        yield _mixed(text, ())


def splits_in_file_names(evidence: Evidence) -> Iterator[Doubt]:
    if evidence.has_splits or not evidence.are_files:
        return
    bases = list(map(posixpath.basename, evidence.names(spread(evidence.origin.key_files, _EXAMINED // 5))))
    words = Counter(filter(None, map(split_word, bases)))
    if len(words) > 1 and words.total() >= 0.9 * len(bases):
        text = f"The names of the files give splits ({some_of(sorted(words))}), but the plan has none, {_MIXED}."
        yield _mixed(text, guess_names.splits_in_file_names(words, evidence))


def samples_in_no_split(evidence: Evidence) -> Iterator[Doubt]:
    """Lists often name only the validation and test samples, and leave the rest for training."""
    if evidence.are_files and UNASSIGNED in evidence.corpus.splits:
        has_training = any(split_order(name) <= split_order("train") for name in evidence.corpus.splits)
        name = "other" if has_training else "train"
        proposals = [Proposal(f"the rest is {name}", Layout(other_split=name))]
        yield Doubt("Some samples are in no split.", Topic.SPLITS, is_wrong=False, proposals=lambda: proposals)


def _mixed(text: str, proposals: Iterable[Proposal]) -> Doubt:
    return Doubt(text, Topic.SPLITS, is_wrong=True, proposals=lambda: [*proposals, _NO_SPLITS])


def _by_folders(names: list[str], level: int, evidence: Evidence) -> Iterator[Proposal]:
    if evidence.are_files and not evidence.has_media and not evidence.scan.layout.fields:
        yield from main_family(evidence.listing)
    yield from guess_names.folders_as_splits(names, level, evidence)


def _are_splits(column: str, values: set[str]) -> bool:
    if not 1 < len(values) <= _MOST_SPLITS:
        return False
    words = [split_word(value).lower() if len(value) <= _LONGEST_SPLIT and " " not in value else "" for value in values]
    are_split_words = any(word.startswith("train") for word in words) and len(set(words) - {""}) > 1
    return (are_split_words and words.count("") <= 1) or bool(_SPLIT_COLUMN.fullmatch(column))


def _has_no_column_of_splits(sketch: Sketch) -> bool:
    """`train_test_split.txt` is no list of the training samples, while `train_split.txt` is."""
    return len(re.findall("train|val|test", posixpath.basename(sketch.name).lower())) < 2


def _lists_only_a_part(sketch: Sketch, evidence: Evidence) -> bool:
    return count_rows(evidence.listing, sketch) * len(sketch.names) < 0.95 * len(evidence.corpus.samples)


def _by_a_column(sketch: Sketch, sketches: list[Sketch], evidence: Evidence) -> list[Proposal] | None:
    """Returns how to take the splits from a column of the table, or None if it has no such column."""
    if evidence.is_joined(sketch) and not _SPLIT_TABLE.search(posixpath.basename(sketch.name)):
        return None
    for column, cells in sketch.other_columns.items():
        values = set(cells) - {""}
        # Only the first rows were read, and a sorted table has one split there.
        starts_sorted = len(values) == 1 and all(map(split_word, values)) and _is_longer(sketch, evidence)
        if sketch.file_columns and (_are_splits(column, values) or starts_sorted):
            return list(guess_tables.column_of_splits(column, values, sketch))
    few_values = len(sketch.columns) == 2 and len(set([*sketch.columns.values()][1])) <= _MOST_SPLITS
    is_named_so = few_values and _SPLIT_TABLE.search(posixpath.basename(sketch.name))
    if is_named_so and (sketch.file_columns or not _lists_only_a_part(sketch, evidence)):
        return list(guess_tables.numbered_splits(sketch, sketches))
    return None


def _is_longer(sketch: Sketch, evidence: Evidence) -> bool:
    return count_rows(evidence.listing, sketch) > sketch.length + 1
