"""Doubts samples that are rows: unlike files in one stack, files with no split, and a first row."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.errors import one_line, shell_command, some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.corpus import UNASSIGNED
from aiinfra_data.sources.description.flags import flags_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.guess.patterns import each_file
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.guess.rows import other_header, records_as_samples, tables_as_samples
from aiinfra_data.sources.kinds.record_files import find_record_files
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.words import is_named_as_submission

_MOST_COMPARED, _FEW_FILES = 50, 16


def unlike_files(evidence: Evidence) -> Iterator[Doubt]:
    pieces = evidence.origin.pieces
    names = list(dict.fromkeys(piece.name for piece in pieces))
    by_fields = {frozenset(piece.fields) - {LABEL}: piece for piece in reversed(pieces) if piece.fields}
    pairs = combinations(list(by_fields)[-_MOST_COMPARED:], 2)
    submissions = [name for name in names if is_named_as_submission(name)]
    if 0 < len(submissions) < len(names):
        text = f"{some_of(submissions)} looks like the form for a contest's answers, but its rows would be samples."
    elif unlike := next((pair for pair in pairs if _are_unlike(*pair)), None):
        described = (f"{one_line(by_fields[each].name)} has {some_of(by_fields[each].fields)}" for each in unlike[::-1])
        text = (
            f"The rows of unlike files would be stacked, and each sample left half empty: {', and '.join(described)}. "
            "To keep them apart, give each file or folder to a pack of its own."
        )
    else:
        return

    records = _record_files(evidence)
    if 0 < len(records) < len(names):
        flags = shell_command(flags_of(records_as_samples(records).layout))
        text += f" To pack only the TFRecord files, add {flags}."

    def proposals() -> Iterator[Proposal]:
        named = list(dict.fromkeys(piece.name for piece in pieces if piece.split and piece.name not in submissions))
        if 0 < len(named) < len(names):
            yield from tables_as_samples(named, "Only the files that are named for a split are samples")
        if not submissions:
            yield from tables_as_samples(names, "Stack them all the same", overrules=True)

    yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=proposals)


def records_left_out(evidence: Evidence) -> Iterator[Doubt]:
    """TFRecord files with a preview beside them are not a dataset of one picture."""
    samples = evidence.origin.key_files
    if not evidence.has_media or len(samples) > _FEW_FILES or evidence.scan.layout.fields:
        return
    if records := _record_files(evidence):
        proposals = [
            records_as_samples(records),
            each_file(evidence.listing, samples, "The files are the samples all the same", overrules=True),
        ]
        text = f"{some_of(evidence.names(samples), 3)} would be all the samples, and {some_of(records, 3)} mere extras."
        yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=lambda: proposals)


def _record_files(evidence: Evidence) -> list[str]:
    return sorted(find_record_files(evidence.listing, may_have_any_name=False).values())


def files_with_no_split(evidence: Evidence) -> Iterator[Doubt]:
    without = [piece.name for piece in evidence.origin.pieces if not piece.split]
    if without and UNASSIGNED in evidence.corpus.splits:
        proposals = [
            Proposal("Those are a split of their own", Layout(other_split="other")),
            Proposal("There are no splits", Layout(splits="none"), overrules=True),
        ]
        text = f"Some files are named for a split, but not these: {some_of(without)}."
        yield Doubt(text, Topic.SPLITS, is_wrong=True, proposals=lambda: proposals)


def folders_with_their_own_splits(evidence: Evidence) -> Iterator[Doubt]:
    """Folds hold the same rows in other splits, and tasks number their labels in their own ways."""
    splits_of_folder = defaultdict(set)
    for piece in evidence.origin.pieces:
        if piece.split and "=" not in piece.name:
            folder = "/".join(name for name in piece.name.split("/")[:-1] if not split_word(name))
            splits_of_folder[folder].add(piece.split)
    folders = [folder for folder, splits in splits_of_folder.items() if len(splits) > 1]
    if len(folders) < 2 or evidence.scan.layout.label == "folder":
        return
    are_folds = all(re.search(r"fold|split|seed|cv", folder, re.I) for folder in folders)
    risk = "one fold's test would be another's training" if are_folds else "their labels would share one field"
    has_bare_labels = evidence.has_labels and not evidence.corpus.classes
    text = (
        f"The folders {some_of(folders)} have splits of their own, and are stacked"
        f"{f', so {risk}' if are_folds or has_bare_labels else ''}. To keep them apart, pack each folder by itself."
    )
    names = list(dict.fromkeys(piece.name for piece in evidence.origin.pieces))
    proposals = list(tables_as_samples(names, "Stack them all the same", overrules=True))
    yield Doubt(text, Topic.SAMPLES, are_folds or (has_bare_labels and bool(proposals)), lambda: proposals)


def headers(evidence: Evidence) -> Iterator[Doubt]:
    guesses = sorted(evidence.scan.findings.header_guesses, key=lambda guess: not guess.is_likely_wrong)
    if guesses:
        first = guesses[0]
        taken, other = ("a header", "a sample") if first.taken_for_header else ("a sample", "a header")
        text = (
            f"The first row of {some_of([guess.table for guess in guesses], 3)} would be taken for {taken}, "
            f"but it could be {other}: {some_of([f'{cell!r:.60}' for cell in first.first_row])}."
        )
        names = list(dict.fromkeys(piece.name for piece in evidence.origin.pieces))
        yield Doubt(text, Topic.HEADER, first.is_likely_wrong, lambda: other_header(guesses, names))


def _are_unlike(first: frozenset[str], second: frozenset[str]) -> bool:
    """A test file often lacks some columns of the training file, so one set within the other is no cause for doubt."""
    if first and second and (first <= second or second <= first):
        return False
    return 2 * len(first & second) <= min(len(first), len(second))
