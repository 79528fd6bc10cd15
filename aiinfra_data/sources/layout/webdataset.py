"""Recognises tars in which the files of one sample share a stem, as webdataset has it."""

from collections import Counter

from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.wildcards import escape

_MOST_SUFFIXES = 32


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
    if len(usual) < 2 or len(suffixes) > _MOST_SUFFIXES or 2 * sum(count > 1 for count in keys.values()) < len(keys):
        return {}
    ordered = sorted(filter(None, suffixes), key=lambda suffix: (not media_of(suffix), suffix == "cls", suffix))
    return {suffix: f"{{path}}.{escape(suffix)}" for suffix in ordered}
