"""Handles the files that belong to no sample. Small ones are kept as extras."""

import posixpath
import re
from collections.abc import Collection

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing

LARGEST_EXTRA = 16 * MB
FEW_EXTRAS = 16
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|authors)([-_][\w-]+)?(\.(md|txt|rst|cff))?", re.I
)


def other_rows(listing: Listing, *used: Ints) -> Ints:
    """Returns the rows of the listing that are in none of the given arrays."""
    unused = np.ones(len(listing), bool)
    for rows in used:
        unused[rows[rows >= 0]] = False
    return np.flatnonzero(unused)


def is_document(name: str) -> bool:
    return bool(_DOCUMENT.fullmatch(posixpath.basename(name)))


def keep_extras(listing: Listing, rows: Ints, scan: Scan, always: Collection[int] = ()) -> Entries:
    is_joined = np.isin(rows, list(always))
    small = (listing.files.size[rows] <= LARGEST_EXTRA) | is_joined
    large = listing.files.names.take(rows[~small]).texts()
    reason = f"in no sample, and over {format_size(LARGEST_EXTRA)}"
    scan.findings.leave_out(Skip(name, reason) for name in large)
    if large:
        scan.findings.note(f"Left out, being {reason}: {some_of(large)}.")
    if len(unused := rows[small & ~is_joined]) > FEW_EXTRAS:
        names = listing.files.names.take(unused).texts()
        scan.findings.note(f"{len(names):,} files belong to no sample, and are kept only as extras: {some_of(names)}.")
    return listing.files.take(rows[small])
