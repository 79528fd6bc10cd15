"""Handles the files that belong to no sample. Small ones are kept, and any that may be the data stop the pack."""

import glob
import posixpath
import re
from collections.abc import Collection, Sequence

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import AmbiguousSourceError, Reading, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing, exclude_flags
from aiinfra_data.sources.tables.table_files import table_kind

LARGEST_EXTRA = 16 * MB
_FEW_FILES = 16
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
    small = (listing.files.size[rows] <= LARGEST_EXTRA) | np.isin(rows, list(always))
    large = listing.files.names.take(rows[~small]).texts()
    reason = f"in no sample, and over {format_size(LARGEST_EXTRA)}"
    scan.findings.leave_out(Skip(name, reason) for name in large)
    if large:
        scan.findings.note(f"Left out, being {reason}: {some_of(large)}.")
    if small.sum() > _FEW_FILES:
        names = listing.files.names.take(rows[small]).texts()
        scan.findings.note(f"{len(names):,} files belong to no sample, and are kept only as extras: {some_of(names)}.")
    return listing.files.take(rows[small])


def require_samples_outweigh(listing: Listing, samples: Ints, others: Ints, keep_guess: Sequence[Reading]) -> None:
    """Fails if the other files may be the data. A thousand arrays and one chart are not a dataset of one picture."""
    names = listing.files.names.take(others).texts()
    others = others[np.array([not is_document(name) for name in names], bool)]
    bulky = others[np.array([table_kind(listing.files.names.text(row)) in (None, "parquet") for row in others], bool)]
    own_bytes, other_bytes = int(listing.files.size[samples].sum()), int(listing.files.size[bulky].sum())
    if len(others) > max(len(samples) / 2, _FEW_FILES) or other_bytes > max(own_bytes, MB):
        own, other = _globs(listing, samples), _globs(listing, others)
        raise AmbiguousSourceError(
            f"Beside {len(samples):,} files that could be the samples ({some_of(own)}) lie {len(others):,} others "
            f"({some_of(other)}) of {format_size(listing.files.size[others].sum())} that belong to none.",
            [
                *keep_guess,
                Reading("The first are the samples", _excluding(other)),
                Reading("The others are", _excluding(own)),
            ],
        )


def _globs(listing: Listing, rows: Ints) -> list[str]:
    bases = map(posixpath.basename, listing.files.names.take(rows).texts())
    return sorted(set(map(_glob_for_its_like, bases)))


def _glob_for_its_like(base: str) -> str:
    if "." in base:
        return f"*.{glob.escape(base.rpartition('.')[2])}"
    _, pattern = exclude_flags(base)
    return pattern


def _excluding(globs: list[str]) -> tuple[str, ...]:
    return tuple(flag for pattern in globs[:_FEW_FILES] for flag in ("--exclude", pattern))
