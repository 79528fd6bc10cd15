"""Finds a source's TFRecord files, many of which have no extension that says so."""

import re
from collections import defaultdict

import numpy as np

from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import head_of
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.tables.table_files import table_kind
from aiinfra_data.sources.tables.tfrecord_files import starts_with_record

_EXTENSION = re.compile(r"|tf[-_]?r.*|records?\b.*|.*\d-of-\d+|gz|gzip|zlib|zz?|bz2|xz|zst", re.I)
_LIKELY_NAME = re.compile(
    r"(?:\d-of-\d+|\bpart-(?:[mr]-)?\d{5}|\.(?:tfr|tfrec|(?:tf[-_]?)?records?)(?:[-_]\d+)?)(?:\.(?:gz|gzip|zlib|zz?))?$"
)
_DIGITS = re.compile(r"\d+")
_FEW_FILES, _FEW_SETS = 16, 64


def find_record_files(listing: Listing, *, may_have_any_name: bool) -> dict[int, str]:
    """Returns their names by row. With `may_have_any_name`, every file of a small source is looked into."""
    looks_at_all = may_have_any_name and len(listing) <= _FEW_FILES
    rows = np.flatnonzero(listing.where(lambda group: looks_at_all or _EXTENSION.fullmatch(group.extension)))
    found: dict[int, str] = {}
    sets: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for row, name in zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True):
        kind = table_kind(name)
        if kind == "tfrecord":
            found[row] = name
        elif not kind and (_LIKELY_NAME.search(name) or (looks_at_all and not _is_known_otherwise(name))):
            sets[_DIGITS.sub("", name)][row] = name
    # A few files speak for all that are named alike, so a part that is damaged or empty still belongs to its set.
    for number, parts in enumerate(sets.values()):
        if number == _FEW_SETS and not found:
            break
        if any(starts_with_record(head_of(listing.files, row)) for row in list(parts)[:_FEW_FILES]):
            found |= parts
    endings = set(map(_ending, found.values())) - {""}
    return found | {row: name for parts in sets.values() for row, name in parts.items() if _ending(name) in endings}


def _ending(name: str) -> str:
    """A damaged `train.record` is a file of records too, if `test.record` is one."""
    match = _LIKELY_NAME.search(name)
    return _DIGITS.sub("", match[0]) if match else ""


def _is_known_otherwise(name: str) -> bool:
    """TensorBoard's logs are records too, but no Examples."""
    return is_document(name) or "tfevents" in name
