"""Doubts samples that pair up by their names, and so may be the files of one sample."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.audit.doubt import Doubt, Topic
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.values import stream_value
from aiinfra_data.sources.guess.patterns import each_file, pair_files
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.webdataset import webdataset_patterns
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.families import Family, families_of
from aiinfra_data.sources.survey.names import FileName, cut_names, firsts_of_groups, runs
from aiinfra_data.sources.survey.words import has_role_word, role_of_folder

_AROUND_LAST_NUMBER = re.compile(r"(.*\D)?\d+(\D*)", re.DOTALL)
_MOST_SHAPES, _MOST_FOLDERS = 8, 4
_EXAMINED = 300
_LEAST_PAIRS = 4
_GREY_OR_PALETTE_PNG = re.compile(rb"\x89PNG.{21}[\0\3]", re.DOTALL)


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
    differ = any(has_role_word(file.suffix) for file in pairs[0]) or _differ_in_kind(pairs[:3], evidence)
    is_regular = share > 0.8 and len(pairs) > 1
    is_wrong = differ or (is_regular and (in_tars or len({file.extension for file in pairs[0]}) > 1))
    if is_wrong or (is_regular and len(pairs) >= _LEAST_PAIRS):
        yield Doubt(_describe(pairs[0], evidence), Topic.SAMPLES, is_wrong, lambda: _pair_or_not(evidence))


def pairs_across_folders(evidence: Evidence) -> Iterator[Doubt]:
    """Class folders often number their files alike, so equal ids alone are no cause for doubt."""
    if not evidence.are_files:
        return
    folders = [tuple(folder.split("/")) for folder in {group.folder for group in evidence.keys.counts()}]
    has_roles = any(map(role_of_folder, {name for folder in folders for name in folder}))
    level = None if has_roles else _level_of_few_classes(folders, evidence)
    if len(folders) < 2 or (level is None and not has_roles):
        return
    rows = firsts_of_groups(evidence.listing, np.sort(evidence.origin.key_files), 4 * _EXAMINED if has_roles else 100)
    main, *others = families_of(cut_names(evidence.listing, rows), level)
    for family in others:
        if family.roles != main.roles and family.pairs_with(main):
            pairs = _first_pairs(main, family)
            # A class called `mask` among others makes a family too, but then the main one names no part.
            are_named_so = has_roles and family.role and (main.role or len(main.roles) != len(family.roles))
            if are_named_so or _differ_in_kind(pairs, evidence):
                text = _describe(pairs[0], evidence)
                yield Doubt(text, Topic.FOLDERS, is_wrong=True, proposals=lambda: _pair_folders(evidence, level))
                return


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


def _describe(pair: Sequence[FileName], evidence: Evidence) -> str:
    names = evidence.names(np.array([file.row for file in pair]))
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
    meaning, layout, _ = each_file(evidence.listing, evidence.origin.key_files, "Each file is a sample all the same")
    label = "folder" if evidence.corpus.classes and not evidence.stated.label else None
    yield Proposal(meaning, layout.merged(Layout(label=label)), overrules=True)


def _pair_folders(evidence: Evidence, level: int | None) -> Iterator[Proposal]:
    if not evidence.scan.layout.fields:
        yield from pair_files(evidence.listing, level)
        yield Proposal("Each file is a sample, and the folders are classes", Layout(label="folder"), overrules=True)


def _level_of_few_classes(folders: Sequence[tuple[str, ...]], evidence: Evidence) -> int | None:
    """Returns the level of the class folders, if they are so few that each could be a field."""
    classes = set(evidence.origin.folders.classes) - {""}
    if 2 <= len(classes) <= _MOST_FOLDERS and len(set(map(len, folders))) == 1:
        return next((at for at, names in enumerate(zip(*folders, strict=True)) if set(names) == classes), None)
    return None


def _first_pairs(main: Family, other: Family) -> list[list[FileName]]:
    ids = sorted(main.ids & other.ids)[:3]
    return [[next(file for file in family.files if file.id == each) for family in (main, other)] for each in ids]


def _differ_in_kind(pairs: Sequence[Sequence[FileName]], evidence: Evidence) -> bool:
    """Says whether each pair is two media, or a picture in colour with one that could be its mask."""
    return all(len({_kind(file, evidence) for file in pair}) > 1 for pair in pairs)


def _kind(file: FileName, evidence: Evidence) -> tuple[str | None, bool]:
    head = b""
    if file.extension.lower() == "png" and evidence.listing.files.size[file.row] < 100 * MB:
        try:
            head = next(stream_value(evidence.listing.files, file.row), b"")
        except SourceError:
            head = b""  # The failure is reported when the file is packed.
    return media_of(file.extension), bool(_GREY_OR_PALETTE_PNG.match(head))
