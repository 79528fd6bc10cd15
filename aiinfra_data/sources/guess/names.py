"""Proposes splits and labels that the names of files and folders spell out."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.split_words import around_split, split_order
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.words import role_of_folder

WORD_AND_NUMBER = re.compile(r"(?P<word>[^\W\d_][^\d.]*?)(?P<separator>[-_. ])\d+\.\w+")
_MOST_CHOICES, _MOST_PATTERNS = 50, 8


def choice_of_splits(words: Iterable[str]) -> str:
    return f"{{split={'|'.join(sorted(set(words), key=lambda word: (split_order(word), word)))}}}"


def folders_as_splits(names: Sequence[str], level: int, evidence: Evidence) -> Iterator[Proposal]:
    cuts = [cut for name in names if (cut := around_split(name))]
    rests = {cut.after for cut in cuts}
    are_repeated = len(cuts) == len(names) and 1 < len(rests) < len(names) and not any(cut.before for cut in cuts)
    if are_repeated and not any(map(role_of_folder, names)):
        separator = "".join(set(min(rests)[:1]) & set("-_. "))
        folder = f"{choice_of_splits(cut.word for cut in cuts)}{separator}{{label}}"
        fields = _fields(evidence, [f"**/{folder}/*"])
        yield Proposal("Each folder's name is a split and a class", Layout(fields=fields))
    yield Proposal("Each of these folders is a split", Layout(splits=level + 1))


def splits_in_file_names(words: Iterable[str], evidence: Evidence) -> Iterator[Proposal]:
    fields = _fields(evidence, [f"**/*{choice_of_splits(words)}*"])
    if proposed := evidence.scan.layout.patterns:  # The more exact patterns take the files from the earlier ones.
        with_split = f"{choice_of_splits(words)}{{id}}"
        fields = {name: [each.replace("{id}", with_split) for each in listed] for name, listed in proposed.items()}
    label = "folder" if evidence.corpus.classes and not evidence.stated.label else None
    yield Proposal("The names of the files give the splits", Layout(fields=fields, label=label))


def labels_in_file_names(evidence: Evidence) -> Iterator[Proposal]:
    """Proposes a pattern for each folder, with `{label}` where its names are a word and a number."""
    bases_by_folder = defaultdict(list)
    for name in evidence.keys.files.names.texts():
        bases_by_folder[posixpath.dirname(name)].append(posixpath.basename(name))
    if len(bases_by_folder) > _MOST_PATTERNS:
        return
    patterns = []
    for folder, bases in bases_by_folder.items():
        matches = [match for base in bases if (match := WORD_AND_NUMBER.fullmatch(base))]
        words = sorted({match["word"] for match in matches})
        name = "{id}"
        if len(matches) == len(bases) and len(words) > 1:
            separator = matches[0]["separator"]
            # A capture ends at the first separator, so words that hold one must be spelled out.
            is_spelled_out = any(separator in word for word in words) and len(words) <= _MOST_CHOICES
            name = f"{{label={'|'.join(words)}}}{separator}{{id}}" if is_spelled_out else f"{{label}}{separator}{{id}}"
        patterns.append(posixpath.join(escape(folder), name))

    yield Proposal("The word before the number is the label", Layout(fields=_fields(evidence, patterns)))


def _fields(evidence: Evidence, stems: Sequence[str]) -> dict[str, list[str]]:
    """Returns patterns for the samples' own files, with each of their extensions after each stem."""
    extensions = sorted({group.extension for group in evidence.keys.counts()})
    endings = [f".{escape(extension)}" if extension else "" for extension in extensions]
    return {media_of(extensions[0]) or "data": [stem + ending for stem in stems for ending in endings]}
