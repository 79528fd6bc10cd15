"""What a scan is given, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, Skip, stays_inside
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, first_line, some_of
from aiinfra_data.host.processes import Engine
from aiinfra_data.sources.options import ImageOptions, Layout
from aiinfra_data.sources.scratch import Scratch

UNASSIGNED = "unassigned"  # The split of samples that have none, beside others that do.


@dataclass
class Scan:
    """One scan's settings and tools, and what it has found out so far that is not a sample."""

    layout: Layout
    images: ImageOptions
    skip_errors: bool
    engine: Engine
    scratch: Scratch
    progress: bool = False
    known_classes: tuple[str, ...] = ()
    """From `--classes`, or from a packed dataset that the source is added to."""
    notes: list[str] = field(default_factory=list)
    left_out: list[Skip] = field(default_factory=list)
    """Files that are skipped on purpose."""
    bad_files: list[Skip] = field(default_factory=list)
    partly_packed: list[Skip] = field(default_factory=list)
    stamps: list[str] = field(default_factory=list)
    """Hashes that change when any source does."""

    def reject(self, files: Sequence[Skip]) -> None:
        if files and not self.skip_errors:
            refuse_bad_files(files)
        self.bad_files += files

    def reject_unreadable(self, name: str, error: SourceError) -> None:
        if not self.skip_errors:
            raise error
        self.bad_files.append(Skip(name, first_line(error)))


@dataclass(frozen=True, eq=False)
class Corpus:
    samples: Samples
    splits: tuple[str, ...]
    """Just "" if there are none."""
    split: Ints
    """Each sample's place in `splits`."""
    classes: tuple[str, ...] = ()
    extras: Entries = field(default_factory=lambda: Entries.missing(0))
    packed: int = 0
    """How many source files the samples come from."""
    left_out: Sequence[Skip] = ()
    bad_files: Sequence[Skip] = ()
    notes: Sequence[str] = ()
    stamp: str = ""
    layout: dict[str, Any] = field(default_factory=dict)

    @property
    def extra_samples(self) -> Samples:
        return Samples(self.extras.names, EXTRAS_FIELDS, {"data": self.extras}, {})


def number_splits(names: Sequence[str], name_of_sample: Ints) -> tuple[tuple[str, ...], Ints]:
    """A corpus's `splits` and `split`, from names that may repeat, be unused or be empty."""
    used = {names[number] for number in np.flatnonzero(np.bincount(name_of_sample, minlength=len(names))).tolist()}
    if len(used) > 1:
        names, used = [name or UNASSIGNED for name in names], {name or UNASSIGNED for name in used}
    for name in used - {""}:
        if "/" in name or name.startswith(".") or not stays_inside(name):
            raise SourceError(f"{name!r} cannot be the name of a split's folder.", "Rename it, or add --splits none.")
    numbers, _ = categorise([*sorted(used), *names])
    return tuple(sorted(used)), numbers[len(used) :].astype(np.int32)[name_of_sample]


def describe_files(files: Sequence[Skip]) -> str:
    return "  " + some_of([f"{name}: {reason}" for name, reason in files], 10, "\n  ")


def refuse_bad_files(files: Sequence[Skip]) -> NoReturn:
    raise SourceError(
        f"{len(files):,} source file{'s' * (len(files) > 1)} cannot be packed:\n{describe_files(files)}",
        "Mend that and run the command again, or add --on-error skip to go on without.",
    )
