"""Finds the files that belong to a sample by their stem: captions, boxes, annotations."""

import glob
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.errors import AmbiguousSourceError, Reading
from aiinfra_data.sources.files.listing import Listing, exclude_flags
from aiinfra_data.sources.layout.new_fields import require_mostly_used


def find_sidecars(listing: Listing, samples: Ints, others: Ints) -> dict[str, Ints]:
    """Returns for each field the row of each sample's sidecar in the listing, or -1 where it has none."""
    names = listing.files.names
    candidates = [
        (row, *name.rpartition("/")[::2]) for row, name in zip(others, names.take(others).texts(), strict=True)
    ]
    wanted = {stem for _, _, base in candidates for stem, _ in _stems(base)}
    if not wanted:
        return {}
    owners: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for number, name in enumerate(names.take(samples).texts()):
        folder, _, base = name.rpartition("/")
        for stem in {base, base.rpartition(".")[0]} & wanted:
            owners[folder, stem].append(number)
    sample_folders = set(listing.take(samples).folders()[0])
    apart = {folder for _, folder, _ in candidates} - sample_folders
    wanted_folders = {blanked for folder in apart for blanked in _with_one_name_blanked(folder)}
    owners_in_alike_folders = defaultdict(list)
    for folder, stem in sorted(owners) if apart else ():
        for blanked in wanted_folders.intersection(_with_one_name_blanked(folder)):
            owners_in_alike_folders[blanked, stem].append(owners[folder, stem])

    fields: dict[str, Ints] = {}
    for row, folder, base in candidates:
        for stem, suffix in _stems(base):
            if folder in sample_folders:
                # Beside other samples, a file belongs to them: dog/1.txt says nothing of cat/1.jpg.
                found = [owners[folder, stem]] if (folder, stem) in owners else []
            else:
                alike = _with_one_name_blanked(folder)
                found = [numbers for blanked in alike for numbers in owners_in_alike_folders.get((blanked, stem), ())]
            if len(found) > 1:
                both = " and ".join(names.text(samples[numbers[0]]) for numbers in found[:2])
                raise AmbiguousSourceError(f"{names.text(row)} could belong to {both}.", [_leaving_out(folder)])
            if found:
                if suffix not in fields:
                    require_mostly_used(
                        f"Sidecars with ever new endings, such as {names.text(row)},",
                        fields=len(fields) + 1,
                        samples=len(samples),
                        values=len(candidates),
                        advice="Say with --field which files form a sample, or leave some out with --exclude.",
                    )
                    fields[suffix] = np.full(len(samples), -1)
                if (earlier := int(fields[suffix][found[0]].max())) >= 0:
                    problem = (
                        f"{names.text(earlier)} and {names.text(row)} would both be the field {suffix} of one sample."
                    )
                    raise AmbiguousSourceError(problem, [_leaving_out(folder, ending=base[len(stem) :])])
                fields[suffix][found[0]] = row
                break
    return dict(sorted(fields.items()))


def _stems(base: str) -> Iterator[tuple[str, str]]:
    """`a.meta.json` may be the `json` of `a.meta`, or the `meta.json` of `a`."""
    for dots in range(1, min(base.count("."), 2) + 1):
        stem = base.rsplit(".", dots)[0]
        yield stem, base[len(stem) + 1 :].lower()


def _with_one_name_blanked(folder: str) -> list[tuple[str, ...]]:
    names = folder.split("/") if folder else []
    return [(*names[:level], "", *names[level + 1 :]) for level in range(len(names))]


def _leaving_out(folder: str, ending: str = "") -> Reading:
    """Offers to leave out the folder, or the files with this ending if they lie at the top."""
    if folder:
        return Reading(f"Leave {folder} out", exclude_flags(folder))
    return Reading(f"Leave *{ending} out", ("--exclude", f"*{glob.escape(ending)}"))
