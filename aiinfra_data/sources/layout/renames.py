"""Tells the user of keys in `label_names` and `split_names` that look mistyped."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from aiinfra_data.errors import some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.folder_names import is_split_word

_MOST_COMPARED = 100


def note_unused_renames(option: str, renames: Mapping[str, str], values: Collection[str], scan: Scan) -> None:
    """A part of a dataset leaves keys unused too, so there is a note only if some value still seems to need one."""
    unused = [key for key in renames if key not in values]
    left = sorted(set(values) - {"", *renames, *renames.values()})
    folded = [value.casefold() for value in left[:_MOST_COMPARED]]
    is_near = any(get_close_matches(key.casefold(), folded, cutoff=0.8) for key in unused[:_MOST_COMPARED])
    # A key that only takes a name away is for a value that may be absent, and a split word needs no other name.
    if is_near or (any(renames[key] for key in unused) and not all(map(is_split_word, left))):
        scan.findings.note(
            f"These keys of {option} match nothing: {some_of(unused)}. These values keep their names: {some_of(left)}."
        )
