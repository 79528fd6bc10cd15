"""Doubts the classes: folders that are none, and labels that only the names of files show."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.errors import one_line, some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.guess import names as guess_names
from aiinfra_data.sources.guess.patterns import folder_as_list, main_family
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.folder_names import is_role
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.names import spread
from aiinfra_data.sources.survey.words import is_main_role, is_numbered_portion

BY_CHANCE = 0.2  # Among many classes, a few are called "train" or "mask" by chance.
_SHARD_NUMBER = re.compile(r"\d{3,}")
_CAMERA_WORDS = re.compile(r"img|dscn?|dscf|image|photo|pic|frame|pxl|vid|mov|screenshot|file|sample|copy", re.I)
_EXAMINED = 500


def folders_that_are_no_classes(evidence: Evidence) -> Iterator[Doubt]:
    facts = evidence.origin.folders
    classes = sorted({*facts.classes, *(evidence.corpus.classes if _has_label_capture(evidence) else ())} - {""})
    if problem := _why_no_classes(classes, evidence) or _beside_folders(facts.splits, facts.classes):
        yield Doubt(problem, Topic.LABELS, is_wrong=True, proposals=lambda: _other_classes(classes, evidence))


def two_facts_in_one_class(evidence: Evidence) -> Iterator[Doubt]:
    """Both may be meant, as in `apple/healthy`, so this is only noted."""
    classes = evidence.corpus.classes
    if evidence.origin.folders.classes and classes and _repeat_below_each_folder([name.split("/") for name in classes]):
        text = f"Each class is made of two folders, of which the last repeats: {some_of(classes)}."
        yield Doubt(text, Topic.LABELS, is_wrong=False, proposals=lambda: islice(main_family(evidence.listing), 1))


def labels_left_unused(evidence: Evidence) -> Iterator[Doubt]:
    if evidence.has_labels:
        return
    for field in evidence.corpus.samples.fields:
        if field.name.lower() == LABEL:
            proposals = [Proposal(f"The column {field.name} is the label", Layout(label=field.name))]
            text = f"The column {field.name} is an ordinary field. Only one called {LABEL} is the label by itself."
            yield Doubt(text, Topic.LABELS, is_wrong=False, proposals=proposals.__iter__)
            return
    readable = {name for sketch in evidence.sketches for name in sketch.names}
    for name in evidence.names(evidence.unused[:_EXAMINED]):
        if name not in readable and re.search(r"(?:label|anno)[^/]*\.(?:mat|pkl|xlsx?|npy)$", name, re.I):
            text = f"The samples have no labels. {one_line(name)} may hold them, but cannot be joined: save it as CSV."
            yield Doubt(text, Topic.LABELS, is_wrong=False)
            return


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


def _other_classes(classes: Sequence[str], evidence: Evidence) -> Iterator[Proposal]:
    if evidence.scan.layout.fields:
        return
    paths = [name.split("/") for name in classes]
    is_nested = all(len(path) > 1 for path in paths)
    no_classes = Proposal("The folders are no classes", Layout(label="none"))
    if _repeat_below_each_folder(paths) or not evidence.has_media:
        yield from islice(main_family(evidence.listing), 1)
    yield no_classes
    if is_nested and not evidence.sketches and not _repeat_below_each_folder(paths):
        yield from (
            each for each in main_family(evidence.listing, label_level=0) if "{label}" in str(each.layout.fields)
        )
        if all(len(path) == 2 for path in paths):
            yield from folder_as_list(evidence.keys)
    # With no `images` among them, folders such as `mask` and `no_mask` are most likely classes.
    roles = [name for name in classes if is_role(name)]
    is_likely = 0 < len(roles) < len(classes) and not any(map(is_main_role, roles))
    yield Proposal("The folders are classes all the same", Layout(label="folder"), overrules=True, is_likely=is_likely)


def _repeat_below_each_folder(paths: Sequence[Sequence[str]]) -> bool:
    """Says whether nested folders cross two facts, as `photo/dog` and `sketch/dog` do. Counted names cross nothing."""
    if not all(len(path) > 1 for path in paths) or any(re.fullmatch(r"\D*\d{2,}", path[-1]) for path in paths):
        return False
    return 2 * len({path[-1] for path in paths}) <= len(paths)


def _why_no_classes(classes: Sequence[str], evidence: Evidence) -> str | None:
    if len(classes) < 2:
        return None
    paths = [name.split("/") for name in classes]
    roles = [name for name, path in zip(classes, paths, strict=True) if any(map(is_role, path))]
    if len(roles) >= BY_CHANCE * len(classes):
        return f"Some folders are named like parts of a sample, not like classes: {some_of(roles)}."
    portions = [name for name, path in zip(classes, paths, strict=True) if any(map(is_numbered_portion, path))]
    if 2 * len(portions) > len(classes):
        return f"The folders are named like numbered parts, folds or patients, not like classes: {some_of(portions)}."
    if all(len(path) > 1 and all(re.search(r"\d", name) for name in path[-2:]) for path in paths):
        return f"The folders are ids within ids, such as a speaker and a chapter: {some_of(classes)}."
    if _repeat_below_each_folder(paths) and all(re.search(r"\d{3}", path[-2]) for path in paths):
        return f"The same few folders lie below each of many ids, such as patients: {some_of(classes)}."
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
    # Three digits may be an identity, whose pictures are counted from 0 or 1 after it.
    all_restart = all(len(folder) == 3 and int(stem[3:] or 0) <= 1 for folder, stem in numbers)
    return starts_at_zero and not all_restart and all(stem.startswith(folder) for folder, stem in numbers)


def _beside_folders(splits: Sequence[str], classes: Sequence[str]) -> str | None:
    by_split = defaultdict(set)
    for split, name in zip(splits, classes, strict=False):
        by_split[split].add(name)
    for names in by_split.values():
        if "" in names and len(names) > 1:
            return f"Some samples lie beside the folders {some_of(sorted(names - {''}))}, and so would have no class."
    return None
