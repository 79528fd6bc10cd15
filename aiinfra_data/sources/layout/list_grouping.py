"""Decides which files form each sample if some patterns make lists, as `frames[]={id}/*.jpg` does."""

import posixpath
from collections.abc import Sequence

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import LIST_MARK
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.extras import other_rows
from aiinfra_data.sources.layout.grouping import Grouping, note_lacking_fields
from aiinfra_data.sources.layout.list_checks import notes_on_lists, refuse_near_misses
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.layout.patterns import MatchedList, Matches, match_patterns


def group_with_lists(listing: Listing, taken: Ints, scan: Scan) -> Grouping:
    rows, bad_files = other_rows(listing, taken), list(scan.findings.bad_files)
    # Bad files are matched too, since that shows which lists would have holes. They have no row in the listing.
    names = [*listing.files.names.take(rows).texts(), *(name for name, _ in bad_files)]
    row_of_name = np.concatenate([rows, np.full(len(bad_files) + 1, -1)])
    matches = match_patterns(names, scan.layout.fields, scan.layout.optional_fields)
    # A sample of nothing but bad files is no sample.
    is_good = [row_of_name[found] >= 0 for found in matches.rows.values()]
    is_listed = [found >= 0 for name, found in matches.rows.items() if name.endswith(LIST_MARK)]
    kept = np.flatnonzero(np.any([*is_good, *is_listed], axis=0))
    firsts = matches.first_rows[kept].tolist()
    keys = Strings.of(
        to_bytes(matches.lists[first].pattern.key_of(names[first]) if first in matches.lists else names[first])
        for first in firsts
    )
    unmatched = _unmatched(matches, names[: len(rows)])
    fields, lists = {}, {}
    for marked, found in matches.rows.items():
        name = marked.removesuffix(LIST_MARK)
        fields[name] = row_of_name[found[kept]]
        if name != marked:
            matched = [matches.lists.get(first) for first in found[kept].tolist()]
            lists[name] = _listed_rows(matched, names, row_of_name, bad_files)
            refuse_near_misses(name, list(filter(None, matched)), unmatched)
            scan.findings.note(*notes_on_lists(name, list(filter(None, matched)), names))
    note_lacking_fields(keys, {name: lists[name].counts if name in lists else fields[name] for name in fields}, scan)
    captures = {name: [texts[sample] for sample in kept.tolist()] for name, texts in matches.captures.items()}
    # The audit looks at one file of each sample. A sample that has no good one is skipped before that.
    key_files = np.maximum(np.max(list(fields.values()), axis=0), 0)
    key_files = np.where(row_of_name[firsts] >= 0, row_of_name[firsts], key_files)
    return Grouping(key_files, fields, captures, guessed=False, lists=lists, key_names=keys)


def _unmatched(matches: Matches, names: Sequence[str]) -> list[str]:
    used = np.concatenate([*matches.rows.values(), *(each.rows for each in matches.lists.values())])
    return [names[row] for row in np.setdiff1d(np.arange(len(names)), used).tolist()]


def _listed_rows(
    matched: Sequence[MatchedList | None], names: Sequence[str], row_of_name: Ints, bad_files: Sequence[Skip]
) -> ListedRows:
    first_bad = len(names) - len(bad_files)
    bad_folders = _by_folders_above([bad for bad in bad_files if "." not in posixpath.basename(bad.name)])
    holes = {}
    for sample, each in enumerate(matched if bad_files else ()):
        if each and max(each.rows) >= first_bad:
            lacking = bad_files[max(each.rows) - first_bad]
            holes[sample] = f"lacks {lacking.name}: {lacking.reason}"
        elif each and each.pattern.spans_folders and (bad := bad_folders.get(each.pattern.key_of(names[each.rows[0]]))):
            holes[sample] = f"may lack the files in {bad.name}: {bad.reason}"
    good = (each and [row for row in row_of_name[each.rows].tolist() if row >= 0] for each in matched)
    return ListedRows.of(good, holes)


def _by_folders_above(skips: Sequence[Skip]) -> dict[str, Skip]:
    by_folder: dict[str, Skip] = {}
    for skip in skips:
        names = skip.name.split("/")
        by_folder |= {"/".join(names[:depth]): skip for depth in range(1, len(names))}
    return by_folder
