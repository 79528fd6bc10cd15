"""Suggests patterns when several files may belong to one sample."""

import os
import re
from collections import Counter, defaultdict

from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import Reading
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.folder_names import is_split_word
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.wildcards import escape

_MOST_FIELDS = 8
_PICTURE_FOLDER = re.compile(r"(?:jpeg|png)?images?|imgs?|rgb|leftimg8bit|inputs?", re.I)


def field_flags(patterns: dict[str, str]) -> tuple[str, ...]:
    flags: list[str] = []
    for name, pattern in patterns.items():
        flags += ["--field", f"{name.replace('=', '_')}={pattern}"]  # The first `=` ends the name.
    return tuple(flags)


def pair_folders(listing: Listing) -> list[Reading]:
    """Suggests a field for each well-filled folder and extension, if their files have stems in common."""
    stems: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, number in zip(listing.files.names.texts(), listing.group.tolist(), strict=True):
        folder, extension = listing.groups[number]
        folder = "/".join("{split}" if is_split_word(segment) else escape(segment) for segment in folder.split("/"))
        stems[folder, extension].append(name.rpartition("/")[2].removesuffix(f".{extension}"))
    order = sorted(stems, key=lambda at: (not media_of(at[1]), not _PICTURE_FOLDER.fullmatch(_role(at[0])), at))
    endings = {at: _common_ending(stems[at]) for at in order}
    ids = {at: {stem.removesuffix(endings[at]) for stem in stems[at]} for at in order}
    paired = [at for at in order if at[1] and len(ids[at] & ids[order[0]]) >= len(ids[at]) / 2]
    if not 2 <= len(paired) <= _MOST_FIELDS:
        return []
    patterns: dict[str, str] = {}
    for folder, extension in paired:
        name = re.sub(r"\W+", "_", _role(folder).lower()).removesuffix("s") or extension
        name = name if patterns else media_of(extension) or "data"
        name = f"{name}_{extension}" if name in (*patterns, "label") else name
        ending = escape(f"{endings[folder, extension]}.{extension}")
        patterns[free_name(name, {*patterns, KEY})] = f"{folder}/{{id}}{ending}".lstrip("/")
    return [Reading("Files with one stem are one sample", field_flags(patterns))]


def webdataset_patterns(listing: Listing) -> dict[str, str]:
    """Returns a pattern for each suffix if the files are in tars and most form groups by webdataset's rule."""
    if any(listing.container_kind(group.folder) != "tar" for group in listing.counts()):
        return {}
    keys: Counter[tuple[str, str]] = Counter()
    suffixes: Counter[str] = Counter()
    for name in listing.files.names.texts():
        folder, _, base = name.rpartition("/")
        stem, _, suffix = base.partition(".")
        keys[folder, stem] += 1
        suffixes[suffix] += 1
    usual = [suffix for suffix, count in suffixes.items() if suffix and count >= max(2, len(keys) / 2)]
    if len(usual) < 2 or len(suffixes) > 4 * _MOST_FIELDS or 2 * sum(count > 1 for count in keys.values()) < len(keys):
        return {}
    ordered = sorted(filter(None, suffixes), key=lambda suffix: (not media_of(suffix), suffix == "cls", suffix))
    return {suffix: f"{{path}}.{escape(suffix)}" for suffix in ordered}


def _role(folder: str) -> str:
    return next((segment for segment in reversed(folder.split("/")) if segment != "{split}"), "")


def _common_ending(stems: list[str]) -> str:
    """Returns `_mask` for `1_mask` and `2_mask`."""
    ending = os.path.commonprefix([stem[::-1] for stem in stems])[::-1]
    match = re.search(r"[-_.][^\d]+$", ending)
    return match[0] if match else ""
