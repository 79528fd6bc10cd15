"""Doubts the classes: folders that are none, and labels that only the names of files show."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from aiinfra_data.errors import some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.guess import names as guess_names
from aiinfra_data.sources.guess.patterns import main_family
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.folder_names import is_role
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.names import spread

BY_CHANCE = 0.2  # Among many classes, a few are called "train" or "mask" by chance.
_NUMBERED_PORTION = re.compile(
    r"(?:.*[-_. ])?(?:parts?|folds?|shards?|chunks?|batch|split|subset|partition|dis[ck]|patient|pat|case|study|series"
    r"|session|visit|scan|seq|sequence|episode|clip|video|scene|images?|imgs?|data)[-_. ]?(?:\d+|(?<=[-_. ])[a-z])",
    re.I,
)
_SHARD_NUMBER = re.compile(r"\d{4,}")
_CAMERA_WORDS = re.compile(r"img|dscn?|dscf|image|photo|pic|frame|pxl|vid|mov|screenshot|file|sample|copy", re.I)
_EXAMINED = 500


def folders_that_are_no_classes(evidence: Evidence) -> Iterator[Doubt]:
    facts = evidence.origin.folders
    classes = sorted({*facts.classes, *(evidence.corpus.classes if _has_label_capture(evidence) else ())} - {""})
    if problem := _why_no_classes(classes, evidence) or _beside_folders(facts.splits, facts.classes):
        yield Doubt(problem, Topic.LABELS, is_wrong=True, proposals=lambda: _without_classes(evidence))


def labels_in_file_names(evidence: Evidence) -> Iterator[Doubt]:
    if evidence.has_labels or not evidence.has_media or not evidence.are_files or len(evidence.origin.file_fields) > 1:
        return
    names = evidence.names(spread(evidence.origin.key_files, _EXAMINED))
    matches = (guess_names.WORD_AND_NUMBER.fullmatch(posixpath.basename(name)) for name in names)
    words = Counter(match["word"] for match in matches if match)
    could_be_labels = len(words) > 1 and not any(_CAMERA_WORDS.fullmatch(word) or split_word(word) for word in words)
    if could_be_labels and 2 * words.total() >= len(names) and words.total() >= 3 * len(words):
        text = f"The samples have no labels, but their names start with a few words: {some_of(sorted(words))}."
        yield Doubt(text, Topic.LABELS, is_wrong=False, proposals=lambda: guess_names.labels_in_file_names(evidence))


def _has_label_capture(evidence: Evidence) -> bool:
    return any("{label}/" in pattern for listed in evidence.scan.layout.patterns.values() for pattern in listed)


def _without_classes(evidence: Evidence) -> Iterator[Proposal]:
    if evidence.scan.layout.fields:
        return
    if not evidence.has_media:
        yield from main_family(evidence.listing)
    yield Proposal("The folders are no classes", Layout(label="none"))
    yield Proposal("The folders are classes all the same", Layout(label="folder"), overrules=True)


def _why_no_classes(classes: Sequence[str], evidence: Evidence) -> str | None:
    if len(classes) < 2:
        return None
    paths = [name.split("/") for name in classes]
    roles = [name for name, path in zip(classes, paths, strict=True) if any(map(is_role, path))]
    if len(roles) >= BY_CHANCE * len(classes):
        return f"Some folders are named like parts of a sample, not like classes: {some_of(roles)}."
    portions = [name for name, path in zip(classes, paths, strict=True) if any(map(_NUMBERED_PORTION.fullmatch, path))]
    if 2 * len(portions) > len(classes):
        return f"The folders are named like numbered parts, folds or patients, not like classes: {some_of(portions)}."
    if all(len(path) > 1 and all(map(str.isdecimal, path[-2:])) for path in paths):
        return f"The folders are numbers within numbers, such as a speaker and a chapter: {some_of(classes)}."
    if all(len(path) > 1 and path[-2].lower() in path[-1].lower() and path[-1][-1].isdecimal() for path in paths):
        return f"The folders look like numbered examples of the folders above them: {some_of(classes)}."
    if all(map(_SHARD_NUMBER.fullmatch, classes)) and _continue_their_folders(evidence):
        return f"The folders look like numbered shards, whose files carry on their numbers: {some_of(classes)}."
    return None


def _continue_their_folders(evidence: Evidence) -> bool:
    """Says whether the files are numbered through, as in 00001/000010007.jpg, or 01000/01007.png."""
    _, firsts = np.unique(evidence.keys.group, return_index=True)
    paths = [name.split("/") for name in evidence.names(evidence.origin.key_files[spread(firsts, _EXAMINED)])]
    numbers = [(path[-2], re.sub(r"^[^\W\d_]*|\..*", "", path[-1])) for path in paths if path[1:]]
    if not all(folder.isdecimal() and stem.isdecimal() for folder, stem in numbers):
        return False
    starts_at_zero = any(not folder.strip("0") for folder, _ in numbers)
    return starts_at_zero and all(stem.startswith(folder) for folder, stem in numbers)


def _beside_folders(splits: Sequence[str], classes: Sequence[str]) -> str | None:
    by_split = defaultdict(set)
    for split, name in zip(splits, classes, strict=False):
        by_split[split].add(name)
    for names in by_split.values():
        if "" in names and len(names) > 1:
            return f"Some samples lie beside the folders {some_of(sorted(names - {''}))}, and so would have no class."
    return None
