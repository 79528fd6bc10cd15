"""Finds the files that belong to a sample by their stem: captions, boxes, annotations."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.errors import AmbiguousSourceError, Reading
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.suggestions import pair_folders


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
    alike = defaultdict(list)
    for folder in sorted(sample_folders):
        for blanked in _with_one_name_blanked(folder):
            alike[blanked].append(folder)

    fields: dict[str, Ints] = {}
    for row, folder, base in candidates:
        # Beside other samples, a file belongs to them: dog/1.txt says nothing of cat/1.jpg.
        owner_folders = (
            [folder]
            if folder in sample_folders
            else [at for key in _with_one_name_blanked(folder) for at in alike[key]]
        )
        for stem, suffix in _stems(base):
            found = [owners[at, stem] for at in owner_folders if (at, stem) in owners]
            if len(found) > 1:
                both = " and ".join(names.text(samples[numbers[0]]) for numbers in found[:2])
                raise _ambiguous(listing, f"{names.text(row)} could belong to {both}.", folder)
            if found:
                if suffix not in fields:
                    fields[suffix] = np.full(len(samples), -1)
                if (earlier := int(fields[suffix][found[0]].max())) >= 0:
                    problem = (
                        f"{names.text(earlier)} and {names.text(row)} would both be the field {suffix} of one sample."
                    )
                    raise _ambiguous(listing, problem, names.text(row).rpartition("/")[0] or f"*{base[len(stem) :]}")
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


def _ambiguous(listing: Listing, problem: str, culprit: str) -> AmbiguousSourceError:
    return AmbiguousSourceError(
        problem, [*pair_folders(listing), Reading(f"Leave {culprit} out", ("--exclude", culprit))]
    )
