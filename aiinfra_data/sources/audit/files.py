"""Doubts which files are the samples: too few of them, files that hold many samples, and strays."""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import one_line, some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import exclude_flags
from aiinfra_data.sources.guess.patterns import each_file, main_family, pair_files
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.guess.rows import tables_as_samples
from aiinfra_data.sources.layout.extras import FEW_EXTRAS
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.sketches import count_rows, looks_like_rows
from aiinfra_data.sources.survey.words import is_named_as_submission
from aiinfra_data.sources.tables.table_files import table_kind

_FEW_FILES, _FEW_PICTURES, _FEW_TABLES, _MOST_OPAQUE = 16, 3, 4, 64
_LARGE = 16 * MB
_NUMBERED_SAMPLE = re.compile(r"[a-z]+[-_]\d{1,4}\.(?:json|txt|xml|np[yz]|pt|pkl|mat)")
# However large, a file of these kinds is one thing: a volume, a slide, a cloud of points, a document.
_ONE_THING = (
    "nii",
    "nrrd",
    "mha",
    "dcm",
    "svs",
    "ndpi",
    "mrc",
    "fits",
    "ply",
    "pcd",
    "las",
    "laz",
    "obj",
    "stl",
    "pdf",
)


def copy_within_itself(evidence: Evidence) -> Iterator[Doubt]:
    """Some downloads hold the dataset once more, a folder deeper."""
    counts = evidence.keys.counts()
    folders = {group.folder for group in counts}
    if not evidence.are_files or len({folder.count("/") for folder in folders}) < 2:
        return
    for folder in sorted(folders)[: _FEW_FILES * _FEW_FILES]:
        names = folder.split("/")
        for level in reversed(range(len(names) - 1)):
            outer = "/".join(names[:level] + names[level + 1 :])
            if outer in folders and _contents(folder, evidence) == _contents(outer, evidence):
                copy = "/".join(names[: level + 1])
                text = (
                    f"{one_line(folder)} has files of the same names as {one_line(outer)}, so samples may come twice."
                )
                proposals = [
                    Proposal(f"{copy} is a copy", Layout(exclude=[exclude_flags(copy)[1]])),
                    Proposal(
                        "Each file is a sample, and the folders are classes", Layout(label="folder"), overrules=True
                    ),
                ]
                yield Doubt(text, Topic.FOLDERS, is_wrong=True, proposals=proposals.__iter__)
                return


def others_outweigh(evidence: Evidence) -> Iterator[Doubt]:
    """A thousand arrays and one chart are not a dataset of one picture."""
    samples, others, sizes = evidence.origin.key_files, evidence.unused, evidence.listing.files.size
    bulky = others[
        np.array([table_kind(name) in (None, "parquet", "tfrecord") for name in evidence.names(others)], bool)
    ]
    are_many = len(others) > max(len(samples) / 2, _FEW_FILES)
    if not (are_many or (len(bulky) and sizes[bulky].sum() > max(int(sizes[samples].sum()), MB))):
        return
    named = {name for sketch in evidence.sketches if sketch.file_columns for name in sketch.names}
    if evidence.are_files and 2 * len(named) > len(others):
        return  # They are tables that describe the samples, such as one for each folder.

    def proposals() -> Iterator[Proposal]:
        if evidence.scan.layout.fields:
            return
        yield from pair_files(evidence.listing)
        yield each_file(evidence.listing, others, "The others are the samples")
        meaning = "The first are the samples, and the others extras"
        if evidence.are_files:
            yield each_file(evidence.listing, samples, meaning, overrules=True)
        else:
            yield from tables_as_samples(evidence.names(samples), meaning, overrules=True)

    text = (
        f"Beside {len(samples):,} files that could be the samples ({_kinds(samples, evidence)}) lie {len(others):,} "
        f"others ({_kinds(others, evidence)}) of {format_size(int(sizes[others].sum()))} that belong to none."
    )
    yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=proposals)


def tables_outweigh(evidence: Evidence) -> Iterator[Doubt]:
    """Tables of text with a logo beside them are not a dataset of one picture either."""
    samples = evidence.origin.key_files
    if not evidence.has_media or len(samples) > _FEW_FILES or evidence.origin.joined:
        return
    tables = [each for each in evidence.sketches if table_kind(each.name) and not is_named_as_submission(each.name)]
    if any(sketch.file_columns for sketch in evidence.sketches):
        return
    rows = sum(count_rows(evidence.listing, sketch) * len(sketch.names) for sketch in tables)
    are_named_for_splits = any(split_word(sketch.name) for sketch in tables)
    if rows > 20 * len(samples) or (are_named_for_splits and len(samples) <= _FEW_PICTURES and rows > len(samples)):
        names = [name for sketch in tables for name in sketch.names]
        proposals = [
            *tables_as_samples(names, "The rows are the samples"),
            each_file(evidence.listing, samples, "The files are the samples all the same", overrules=True),
        ]
        text = f"{some_of(evidence.names(samples), 3)} would be all the samples, and {some_of(names, 3)} mere extras."
        yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=lambda: proposals)


def opaque_files(evidence: Evidence) -> Iterator[Doubt]:
    rows = evidence.origin.key_files
    if not evidence.are_files or len(rows) > _MOST_OPAQUE or evidence.has_media or evidence.origin.joined:
        return
    if len(evidence.scan.layout.fields) == 1:
        return  # The proposal says that each file is a sample, which is all that is in doubt here.
    bases = [posixpath.basename(name).lower() for name in evidence.names(rows)]
    if any(part in _ONE_THING for base in bases for part in base.split(".")[1:]):
        return
    sizes = evidence.listing.files.size[rows]
    are_large = 2 * (sizes >= _LARGE).sum() > len(sizes) and not evidence.corpus.classes
    words = list(filter(None, map(split_word, bases)))
    are_named_for_splits = len(rows) <= _FEW_FILES and (len(set(words)) > 1 or 2 * len(words) >= len(rows))
    are_numbered = all(_NUMBERED_SAMPLE.fullmatch(base) for base in bases)
    if are_large or (are_named_for_splits and not are_numbered):
        text = (
            f"Each of these few files would be one sample, though it may hold many: {some_of(evidence.names(rows))}. "
            "If pack cannot read their format, load them in Python and give pack() one dict for each sample."
        )
        proposals = [each_file(evidence.listing, rows, "Each file is one sample all the same", overrules=True)]
        yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=lambda: proposals)


def tables_as_one_sample(evidence: Evidence) -> Iterator[Doubt]:
    """A table need not be named like one."""
    rows = evidence.origin.key_files
    if not evidence.are_files or len(rows) > _FEW_TABLES or evidence.has_media or evidence.scan.layout.fields:
        return
    tables = rows[np.array([looks_like_rows(evidence.listing, row) for row in rows.tolist()], bool)]
    sizes = evidence.listing.files.size
    if 2 * sizes[tables].sum() > sizes[rows].sum() and not (evidence.corpus.classes or evidence.origin.joined):
        names = evidence.names(tables)
        proposals = [
            Proposal("The rows are the samples", Layout(rows=list(map(escape, names)))),
            each_file(evidence.listing, rows, "Each file is one sample all the same", overrules=True),
        ]
        text = f"{some_of(names)} looks like a table, but would be one sample."
        yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=lambda: proposals)


def half_empty_samples(evidence: Evidence) -> Iterator[Doubt]:
    """Under patterns, these are pairs that were missed."""
    if not evidence.scan.layout.fields or len(evidence.origin.file_fields) < 2:
        return
    name, rows = next(iter(evidence.origin.file_fields.items()))
    if (lacking := int((rows < 0).sum())) > len(rows) / 10:
        yield Doubt(f"{lacking:,} of {len(rows):,} samples would have no {name}.", Topic.SAMPLES, is_wrong=True)


def stray_media(evidence: Evidence) -> Iterator[Doubt]:
    """A chart among sounds would be a sample with no sound. Two media in good numbers are a mixed dataset."""
    counts: Counter[str | None] = Counter()
    for group, count in evidence.keys.counts().items():
        counts[media_of(group.extension)] += count
    ((usual, count),) = counts.most_common(1)
    others = counts.total() - count
    if usual and 0 < others <= min(_FEW_PICTURES, max(count / 100, count >= 4)) and not evidence.scan.layout.fields:
        names = evidence.keys.take(evidence.keys.where(lambda group: media_of(group.extension) != usual)).files.names
        left_out = Layout(exclude=[exclude_flags(name)[1] for name in names.texts()])
        text = f"{some_of(names.texts())} would be packed as a sample with no {usual}, beside {count:,} that have one."
        proposals = [Proposal(f"Only {usual} files are samples", left_out)]
        yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=lambda: proposals)


def stray_files(evidence: Evidence) -> Iterator[Doubt]:
    """Where no medium tells what the samples are, a few files of another kind become samples too."""
    if not evidence.are_files or evidence.has_media or evidence.scan.layout.fields:
        return
    counts: Counter[str] = Counter()
    for group, count in evidence.keys.counts().items():
        counts[group.extension.lower()] += count
    ((usual, count),) = counts.most_common(1)
    if usual and len(counts) > 1 and count >= 0.75 * counts.total():
        strays = evidence.keys.take(evidence.keys.where(lambda group: group.extension.lower() != usual))
        text = f"Most samples are *.{usual} files, but these are samples too: {some_of(strays.files.names.texts())}."
        yield Doubt(text, Topic.SAMPLES, is_wrong=False, proposals=lambda: main_family(evidence.listing))


def media_left_out(evidence: Evidence) -> Iterator[Doubt]:
    """This is said of any layout, since it is a fact that is easily overlooked. Past a few, the extras say it."""
    media = evidence.media_among(evidence.origin.unused)
    if evidence.has_media and len(media) and len(evidence.origin.unused) <= FEW_EXTRAS:
        text = f"{len(media):,} pictures, sounds or videos are in no sample: {some_of(evidence.names(media))}."
        yield Doubt(text, Topic.UNUSED, is_wrong=False)


def _contents(folder: str, evidence: Evidence) -> list[str]:
    files = evidence.keys.take(evidence.keys.where(lambda group: group.folder == folder)).files
    return list(map(posixpath.basename, files.names.texts()))


def _kinds(rows: Ints, evidence: Evidence) -> str:
    extensions = {group.extension for group in evidence.listing.take(rows).counts()}
    return some_of(sorted(f"*.{glob.escape(each)}" if each else "no extension" for each in extensions))
