"""Doubts samples that pair up by their names, and so may be the files of one sample."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import one_line, some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.guess.patterns import each_file, folder_as_sample, pair_files
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.webdataset import webdataset_patterns
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.mirrors import differ_in_kind, find_mirror
from aiinfra_data.sources.survey.names import FileName, cut_names, runs
from aiinfra_data.sources.survey.words import has_role_word, has_version_word

_AROUND_LAST_NUMBER = re.compile(r"(.*\D)?\d+(\D*)", re.DOTALL)
_MOST_SHAPES = 8
_EXAMINED = 300
_LEAST_PAIRS = 4


def pairs_in_one_folder(evidence: Evidence) -> Iterator[Doubt]:
    if not evidence.are_files:
        return
    files = cut_names(evidence.listing, runs(evidence.origin.key_files, 3, _EXAMINED // 3))
    by_id = defaultdict(list)
    for file in files:
        by_id[file.folders, file.id].append(file)
    pairs = [pair for pair in by_id.values() if len(pair) > 1]
    share = sum(map(len, pairs)) / len(files)
    if share < 0.3:
        return
    in_tars = evidence.listing.container_kind("/".join(pairs[0][0].folders)) == "tar"
    differ = any(has_role_word(file.suffix) for file in pairs[0]) or differ_in_kind(pairs[:3], evidence.listing)
    is_regular = share > 0.8 and len(pairs) > 1
    # Among files that are no media, such as source code, some pair up for reasons of their own.
    are_two_formats = len({file.extension for file in pairs[0]}) > 1 and (evidence.has_media or share > 0.95)
    is_wrong = differ or (is_regular and (in_tars or are_two_formats))
    if is_wrong or (is_regular and len(pairs) >= _LEAST_PAIRS):
        yield Doubt(_describe(pairs[0], evidence.listing), Topic.SAMPLES, is_wrong, lambda: _pair_or_not(evidence))


def pairs_across_folders(evidence: Evidence) -> Iterator[Doubt]:
    if evidence.are_files and (mirror := find_mirror(evidence.keys)):
        text = _describe(mirror.pair, evidence.keys)
        if mirror.is_sure:
            yield Doubt(text, Topic.FOLDERS, is_wrong=True, proposals=lambda: _pair_folders(evidence, mirror.level))
        else:
            yield Doubt(f"{text} If they are parts of one, pair them with --field.", Topic.FOLDERS, is_wrong=False)


def folders_that_are_samples(evidence: Evidence) -> Iterator[Doubt]:
    """If each folder holds the same few named files, such as `mixture.wav` and `drums.wav`, it may be one sample."""
    groups = evidence.keys.counts()
    if not evidence.are_files or len(evidence.keys) > _MOST_SHAPES * len(groups):
        return
    by_folder = defaultdict(list)
    for name in evidence.keys.files.names.take(slice(_EXAMINED)).texts():
        by_folder[posixpath.dirname(name)].append(posixpath.basename(name))
    whole = list(by_folder.items())[: None if len(evidence.keys) <= _EXAMINED else -1]
    shapes = {tuple(re.sub(r"\d+", "*", escape(base)) for base in bases) for _, bases in whole}
    if len(whole) < 2 or len(shapes) > 1:
        return
    (shape,) = shapes
    if 1 < len(set(shape)) == len(shape) <= _MOST_SHAPES and any(
        has_role_word(n) or has_version_word(n) for n in shape
    ):
        folder, bases = whole[0]
        text = (
            "Each folder holds the same few files, but each file would be a sample: "
            f"{one_line(folder)} has {some_of(bases)}."
        )
        proposals = [
            *folder_as_sample(shape),
            Proposal("Each file is a sample, and the folders are classes", Layout(label="folder"), overrules=True),
        ]
        yield Doubt(text, Topic.FOLDERS, is_wrong=True, proposals=lambda: proposals)


def numbered_keys(evidence: Evidence) -> Iterator[Doubt]:
    """Among the keys of a database, `image-001` beside `label-001` may be two samples or one."""
    if "lmdb" not in evidence.listing.containers.values() or evidence.has_media or evidence.scan.layout.fields:
        return
    keys = (name.rpartition("/")[2] for name in evidence.names(evidence.origin.key_files))
    shapes = dict.fromkeys(match.groups("") for key in keys if (match := _AROUND_LAST_NUMBER.fullmatch(key)))
    if 2 <= len(shapes) <= _MOST_SHAPES:
        fields = {
            re.sub(r"\W+", "_", before + after).strip("_") or "data": f"{escape(before)}{{id}}{escape(after)}"
            for before, after in shapes
        }
        proposals = [
            Proposal("Keys with one number are one sample", Layout(fields=fields)),
            Proposal("Each key is a sample", Layout(fields={"data": "{path}"}), overrules=True),
        ]
        text = f"The LMDB keys follow {len(shapes)} patterns: {', '.join(fields.values())}."
        yield Doubt(text, Topic.SAMPLES, is_wrong=True, proposals=lambda: proposals)


def _describe(pair: Sequence[FileName], files: Listing) -> str:
    names = [files.files.names.text(file.row) for file in pair]
    return f"Files pair up by their names, but each would be a sample of its own: {some_of(names, 3)}."


def _pair_or_not(evidence: Evidence) -> Iterator[Proposal]:
    if evidence.scan.layout.fields:
        return
    if patterns := webdataset_patterns(evidence.listing):
        yield Proposal("Files with one stem are one sample", Layout(fields=patterns))
    else:
        yield from pair_files(evidence.listing)
    if len({media_of(group.extension) for group in evidence.keys.counts()}) > 1:
        return  # One field cannot hold them, and a field for each medium would pair them.
    meaning, layout, *_ = each_file(evidence.listing, evidence.origin.key_files, "Each file is a sample all the same")
    label = "folder" if evidence.corpus.classes and not evidence.stated.label else None
    yield Proposal(meaning, layout.merged(Layout(label=label)), overrules=True)


def _pair_folders(evidence: Evidence, level: int | None) -> Iterator[Proposal]:
    if not evidence.scan.layout.fields:
        yield from pair_files(evidence.listing, level)
        yield Proposal("Each file is a sample, and the folders are classes", Layout(label="folder"), overrules=True)
