"""Proposes `--field` patterns, from the families that the files of a source fall into."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY, LABEL
from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import LIST_MARK
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.layout.folder_names import is_role, is_split_word
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.split_words import around_split, split_word
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.families import Family, families_of
from aiinfra_data.sources.survey.names import cut_names, firsts_of_groups
from aiinfra_data.sources.survey.words import has_role_word, is_main_role, stands_for_no_class

_FRAME = re.compile(r"/(?:frame|img|image)?[-_]?\d+\.\w+$", re.I)
_EXAMINED_FRAMES = 200
_MOST_NAMES, _MOST_FIELDS, _MOST_PATTERNS = 4000, 8, 8
_SHORT_SPLITS = {"Tr": "train", "Ts": "test"}
_FIELD_NAMES = {"label": "mask", "gt": "mask", "ground_truth": "mask", "groundtruth": "mask"}


def source_families(listing: Listing, apart_level: int | None = None) -> list[Family]:
    rows = firsts_of_groups(listing, np.arange(len(listing)), _MOST_NAMES)
    names = listing.files.names.take(rows).texts()
    rows = rows[np.array([not is_document(name) for name in names], bool)]
    return families_of(cut_names(listing, rows), apart_level)


def pair_files(listing: Listing, apart_level: int | None = None) -> Iterator[Proposal]:
    """Proposes a field for each family whose ids are those of the main one."""
    if not (families := source_families(listing, apart_level)):
        return
    main, *others = families
    paired = [family for family in others if family.pairs_with(main)]
    if 0 < len(paired) < _MOST_FIELDS:
        # Pictures of another format, in the same folders, are more of the same field.
        like_main = [each for each in others if each not in paired and _plays_same_part(each, main)]
        # Test pictures often lie elsewhere, and have no masks.
        elsewhere = [each for each in others if each not in (*paired, *like_main) and _could_be_main(each, main)]
        yield from _proposals(
            "Files with one id are one sample", [main, *like_main], paired, elsewhere[:_MOST_PATTERNS]
        )


def main_family(listing: Listing, label_level: int = -1) -> Iterator[Proposal]:
    """Proposes that only the commonest kind of file gives samples. Of the folders that vary, one gives the label."""
    if families := source_families(listing):
        main, *others = families
        mains = [main, *(each for each in others if _plays_same_part(each, main))]
        yield from _proposals(f"The *{main.ending} files at that depth are the samples", mains, [], (), label_level)


def folder_as_sample(names: Sequence[str]) -> Iterator[Proposal]:
    """Takes a pattern for each of the files that every folder holds."""
    fields: dict[str, str] = {}
    for name in names:
        word = re.sub(r"[\W_]+", "_", name.rpartition(".")[0].lower()).strip("_")
        fields[free_name(word or "file", {*fields, KEY, LABEL})] = f"{{path}}/{name}"
    yield Proposal("Each folder is one sample", Layout(fields=fields))


def folder_as_list(keys: Listing) -> Iterator[Proposal]:
    """Proposes that each folder in a class is one sample, if its files are counted as the frames of a clip are."""
    extensions = {group.extension for group in keys.counts()}
    some_names = keys.files.names.take(slice(_EXAMINED_FRAMES)).texts()
    if len(extensions) == 1 and all(map(_FRAME.search, some_names)):
        fields = {f"frames{LIST_MARK}": f"{{label}}/{{id}}/*.{escape(extensions.pop())}"}
        yield Proposal("Each folder is one sample, with its files as a list", Layout(fields=fields))


def each_file(listing: Listing, rows: Ints, meaning: str, *, overrules: bool = False) -> Proposal:
    """Proposes that each file with the extension of one of these is a sample."""
    extensions = Counter(group.extension for group in listing.take(rows).counts())
    fields = defaultdict(list)
    for extension, _ in extensions.most_common():
        fields[media_of(extension) or "data"].append(f"{{path}}.{escape(extension)}" if extension else "{path}")
    if len(fields) > 1 or len(extensions) > _MOST_PATTERNS:
        return Proposal(meaning, Layout(fields={"data": "{path}"}), overrules)
    return Proposal(meaning, Layout(fields=fields), overrules)


def _plays_same_part(family: Family, main: Family) -> bool:
    return bool(main.medium) and (family.roles, family.role, family.medium) == (main.roles, main.role, main.medium)


def _could_be_main(family: Family, main: Family) -> bool:
    return (
        bool(main.medium)
        and family.medium == main.medium
        and (is_main_role(family.role) or not has_role_word(family.role))
    )


def _proposals(
    meaning: str, mains: Sequence[Family], paired: Sequence[Family], elsewhere: Sequence[Family], label_level: int = -1
) -> Iterator[Proposal]:
    """Folders that vary become fields. One of them may give classes instead."""
    levels = _levels(mains)
    varying = [at for at, names in enumerate(levels) if len(names) > 1 and not _split_segment(names)]
    captures = {at: f"folder{number if number > 1 else ''}" for number, at in enumerate(varying, 1)}
    words = {split_word(name) for names in levels for name in names}
    base = Layout(split_names={word: name for word, name in _SHORT_SPLITS.items() if word in words})
    proposals = [Proposal(meaning, replace(base, fields=_fields(mains, paired, elsewhere, captures)))]
    if varying and _could_be_classes(mains, level := varying[label_level]):
        fields = _fields(mains, paired, elsewhere, captures | {level: LABEL})
        no_class = dict.fromkeys(sorted(filter(stands_for_no_class, levels[level])), "")
        meaning = f"{meaning}, and folders such as {min(levels[level])} are classes"
        are_ids = any(re.search(r"[-_]\d{3}", name) for name in levels[level])
        proposals.insert(1 if are_ids else 0, Proposal(meaning, replace(base, fields=fields, label_names=no_class)))
    yield from proposals


def _levels(families: Sequence[Family]) -> list[set[str]]:
    """Returns the names of the folders at each level."""
    return [set(names) for names in zip(*(file.folders for each in families for file in each.files), strict=True)]


def _could_be_classes(mains: Sequence[Family], level: int) -> bool:
    """Folders that no two splits share, such as cities or patients, are not proposed as classes."""
    names_by_split = defaultdict(set)
    for file in mains[0].files:
        names_by_split[next(filter(around_split, file.folders), "")].add(file.folders[level])
    counts = Counter(name for names in names_by_split.values() for name in names)
    return len(names_by_split) == 1 or max(counts.values()) > 1


def _fields(
    mains: Sequence[Family], paired: Sequence[Family], elsewhere: Sequence[Family], captures: dict[int, str]
) -> dict[str, list[str]]:
    main_levels = _levels(mains)

    def pattern_for(family: Family) -> str:
        """A folder gets the capture of the main family's level that has the same names."""
        levels, unused, own_captures = _levels([family]), dict(captures), {}
        for level, names in enumerate(levels):
            if (same := next((at for at in unused if names <= main_levels[at]), None)) is not None:
                own_captures[level] = unused.pop(same)
        return _pattern(levels, own_captures, family.ending)

    main_patterns = [_pattern(main_levels, captures, main.ending) for main in mains]
    fields = {mains[0].medium or "data": [*main_patterns, *map(pattern_for, elsewhere)]}
    for family in paired:
        fields[free_name(_field_name(family), {*fields, KEY, LABEL})] = [pattern_for(family)]
    return fields


def _pattern(levels: Sequence[set[str]], captures: dict[int, str], ending: str) -> str:
    segments = [escape(min(names)) if len(names) == 1 else "*" for names in levels]
    for level, capture in captures.items():
        segments[level] = f"{{{capture}}}"
    # If several levels name splits, the innermost gives them.
    for level in reversed(range(len(levels))):
        if split := _split_segment(levels[level]):
            segments[level] = split
            break
    return "/".join([*segments, f"{{id}}{escape(ending)}"])


def _split_segment(names: set[str]) -> str | None:
    """Returns `{split}` for `train` and `val`, and `{split}_images` for `train_images` and `val_images`."""
    cuts = [cut for name in names if (cut := around_split(name))]
    if len(cuts) < len(names) or (len(names) > 1 and len({cut.word for cut in cuts}) == 1):
        return None
    if all(map(is_split_word, names)) or len({(cut.before, cut.after) for cut in cuts}) > 1:
        return "{split}"
    return f"{escape(cuts[0].before)}{{split}}{escape(cuts[0].after)}"


def _field_name(family: Family) -> str:
    extension = family.files[0].extension.lower()
    name = re.sub(r"\W+", "_", family.role.lower()).strip("_")
    name = name.removesuffix("s") if is_role(name) and not name.endswith("ss") else name
    if not family.medium and (is_main_role(name) or (name == LABEL and extension in ("txt", "json", "xml"))):
        return extension
    return _FIELD_NAMES.get(name, name) or family.medium or extension or "file"
