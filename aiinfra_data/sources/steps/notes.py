"""Tells the user about labels and values that are packed as they are, but were probably meant otherwise."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import LABEL, NO_LABEL, unlabelled_note
from aiinfra_data.errors import some_of
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.layout.labels import LABEL_FIELD, MINUS_ONE_ADVICE
from aiinfra_data.sources.tables.cells import parsed_values

_LIKE_A_NUMBER = re.compile(r"[-+(\u2212]?\d[\d.,\s]*[-)%]?")
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d*\.)?\d+", re.ASCII)
_EXAMINED, _LONGEST_NUMBER = 200, 32


def note_what_is_incomplete(corpus: Corpus, scan: Scan) -> Corpus:
    """Makes one note of the missing labels and the audit's doubts. It comes last, so that the offers follow it."""
    if sentences := [*_missing_labels(corpus, scan), *filter(None, corpus.doubts)]:
        scan.findings.note(" ".join(sentences))
    return corpus


def _missing_labels(corpus: Corpus, scan: Scan) -> Iterator[str]:
    # Where -1 is a label of the source, only the note that was made from the column has the right counts.
    is_counted = not corpus.classes and any(note.endswith(MINUS_ONE_ADVICE) for note in scan.findings.notes)
    if LABEL_FIELD in corpus.samples.fields and scan.layout.label != "none" and not is_counted:
        unlabelled = corpus.split[corpus.samples.numbers[LABEL].filled(NO_LABEL) == NO_LABEL]
        for split, count in zip(corpus.splits, np.bincount(unlabelled).tolist(), strict=False):
            if count:
                yield unlabelled_note(count, split)


def note_unusual_values(corpus: Corpus, scan: Scan) -> Corpus:
    scan.findings.note(*_notes_on_values(corpus))
    lists = [field.name for field in corpus.samples.fields if field.kind in ("list", "array")]
    if others := [name for name in scan.layout.lists if name not in lists]:
        scan.findings.note(f"--list names {some_of(others)}, but no such field holds lists of bytes, arrays or paths.")
    return corpus


def _notes_on_values(corpus: Corpus) -> Iterator[str]:
    for field in corpus.samples.value_fields:
        entries = corpus.samples.values[field.name]
        short = field.kind in ("str", "json") and entries.size.max() <= _LONGEST_NUMBER
        if short and (value := _exception_among_numbers(parsed_values(field, entries))):
            yield f"{field.name} looks like numbers, but holds {value!r}, so its values are kept as they were typed."
    if value := _exception_among_numbers(corpus.classes):
        yield f"The labels look like numbers, but one is {value!r}, so all are class names, with ids by sorted name."
    spellings: dict[str, str] = {}
    for name in corpus.classes:
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), name)
        if other != name:
            yield f"{other!r} and {name!r} are two classes. If they are one, spell them alike."
            return


def _exception_among_numbers(values: Iterable[Any]) -> str | None:
    """Returns the first value that is no plain number, if most of the values look like numbers."""
    texts = (str(value) for value in values if value is not None)
    first = list(islice(texts, _EXAMINED))
    if 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(text)) for text in first) <= len(first):
        return None
    return next((text for text in chain(first, texts) if not _PLAIN_NUMBER.fullmatch(text)), None)
