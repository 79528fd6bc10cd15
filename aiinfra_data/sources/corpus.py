"""Defines what a scan is given, what it learns on the way, and the corpus that it returns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.lists import MSGPACK, Framing
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, Skip, stays_inside
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import Offer, SourceError, first_line, some_of
from aiinfra_data.host.processes import Engine
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.lost import SourceGoneError
from aiinfra_data.sources.options import ImageOptions, MapOptions
from aiinfra_data.sources.origin import HeaderGuess, Origin
from aiinfra_data.sources.scratch import Scratch

UNASSIGNED = "unassigned"  # Samples that have no split go to this one, if other samples have a split.


class Findings:
    """Collects what a scan learns besides its samples. Only these methods add to it."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._left_out: list[Skip] = []
        self._excluded_keys: list[str] = []
        self._bad_files: list[Skip] = []
        self._partly_packed: list[Skip] = []
        self._empty_tables: list[str] = []
        self._stamps: list[str] = []
        self._files_of_rows: dict[str, Sequence[str]] = {}
        self._header_guesses: list[HeaderGuess] = []

    def note(self, *notes: str) -> None:
        """Records something that the user should be told."""
        self._notes += notes

    def leave_out(self, files: Iterable[Skip]) -> None:
        """Records files that are skipped on purpose."""
        self._left_out += files

    def exclude_packed(self, keys: Iterable[str]) -> None:
        """Records what `--exclude` leaves out of the shards of a packed source. This does not count it as files."""
        self._excluded_keys += keys

    def skip_bad(self, files: Iterable[Skip]) -> None:
        """Records files that cannot be packed. `Scan.reject` decides whether the scan may go on without them."""
        self._bad_files += files

    def pack_partly(self, file: Skip) -> None:
        """Records a file of which the dataset will hold only some of the content."""
        self._partly_packed.append(file)

    def found_empty_table(self, name: str) -> None:
        """Records a file of rows that holds no value, so that the dataset lacks none of its values."""
        self._empty_tables.append(name)

    def read_together(self, name: str, files: Sequence[str]) -> None:
        """Records all the files that give the rows whose keys start with this name."""
        self._files_of_rows[name] = files

    @property
    def files_of_rows(self) -> dict[str, Sequence[str]]:
        return self._files_of_rows

    def add_stamp(self, stamp: str) -> None:
        """Records a hash that changes whenever one of the sources does."""
        self._stamps.append(stamp)

    def guessed_header(self, guess: HeaderGuess) -> None:
        """Records a table whose first row could be a header as well as data, for the audit to speak of."""
        self._header_guesses.append(guess)

    @property
    def header_guesses(self) -> Sequence[HeaderGuess]:
        return self._header_guesses

    @property
    def notes(self) -> Sequence[str]:
        return self._notes

    @property
    def left_out(self) -> Sequence[Skip]:
        return self._left_out

    @property
    def excluded_keys(self) -> Sequence[str]:
        return self._excluded_keys

    @property
    def bad_files(self) -> Sequence[Skip]:
        return self._bad_files

    @property
    def partly_packed(self) -> Sequence[Skip]:
        return self._partly_packed

    @property
    def empty_tables(self) -> Sequence[str]:
        return self._empty_tables

    @property
    def stamp(self) -> str:
        return digest(*(stamp.encode() for stamp in self._stamps))


@dataclass(frozen=True)
class Scan:
    """Holds the settings and tools of one scan, which never change. What the scan learns goes to `findings`."""

    layout: Layout
    images: ImageOptions
    skip_errors: bool
    engine: Engine
    scratch: Scratch
    progress: bool = False
    known_classes: tuple[str, ...] = ()
    """They come from `--classes`, or from a packed dataset that the source is added to."""
    audited: bool = True
    """A dataset that was packed already is compared with its source as it is, without any doubts."""
    records_sizes: bool = True
    """Resized samples get their original size, except in a pack that was begun without it."""
    map: MapOptions | None = None
    framing: Framing = MSGPACK
    """The corpus has its lists joined in this way, which is that of the shards' format."""
    findings: Findings = field(default_factory=Findings)
    contents: dict[Hashable, Any] = field(default_factory=dict)
    """Keeps what whole files of rows gave, so that trying another layout does not read them again."""

    def reject(self, files: Sequence[Skip]) -> None:
        """Fails on these bad files, or records them under `--on-error skip`."""
        if files and not self.skip_errors:
            refuse_bad_files(files)
        self.findings.skip_bad(files)

    def reject_unreadable(self, name: str, error: SourceError) -> None:
        """Raises the error, or records the file as bad under `--on-error skip`."""
        if not self.skip_errors or isinstance(error, SourceGoneError):
            raise error
        self.findings.skip_bad([Skip(name, first_line(error))])


@dataclass(frozen=True, eq=False)
class Corpus:
    """Holds all the samples of a pack, before any of them is assigned to a shard."""

    samples: Samples
    splits: tuple[str, ...]
    """A corpus with no splits has the single name ""."""
    split: Ints
    """Holds each sample's index in `splits`."""
    classes: tuple[str, ...] = ()
    extras: Entries = field(default_factory=lambda: Entries.missing(0))
    packed: int = 0
    """The samples come from this many source files."""
    left_out: Sequence[Skip] = ()
    bad_files: Sequence[Skip] = ()
    notes: Sequence[str] = ()
    stamp: str = ""
    layout: dict[str, Any] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    """Each says in which way the samples are true but incomplete."""
    offers: Sequence[Offer] = ()
    origin: Origin | None = None
    """Only loose files have one, and only until they have been audited."""
    size_fields: tuple[str, ...] = ()
    """Names the two fields in which a pack recorded the width and height that each sample had before it was resized."""
    holdout: Mapping[str, float] = field(default_factory=dict)
    """Gives the share of each split that was held out, now or in a packed source. Appends keep to these shares."""
    first_layout: dict[str, Any] = field(default_factory=dict)
    """Holds the options with which the files of a changed dataset were read, when that dataset is packed anew."""
    mapped: Mapping[str, int] = field(default_factory=dict)
    """Counts what the function of `--map` did, as `PackReport.mapped` shows it."""
    map_checksum: str = ""
    """Covers all that the function returned, which no stamp of the source could stand for."""
    map_classes: tuple[str, ...] = ()
    """The function was given the ids of these classes."""
    has_siblings: bool = False
    """Says whether keys such as `KEY#0` and `KEY#1` come from a function, now or in a packed source."""

    @property
    def extra_samples(self) -> Samples:
        return Samples(self.extras.names, EXTRAS_FIELDS, {"data": self.extras}, {})


def number_splits(names: Sequence[str], name_of_sample: Ints) -> tuple[tuple[str, ...], Ints]:
    """Returns a corpus's `splits` and `split`, given names that may repeat, be unused or be empty."""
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
    noun = "files" if len(files) > 1 else "file"
    raise SourceError(
        f"{len(files):,} source {noun} cannot be packed:\n{describe_files(files)}",
        "Mend that and run the command again, or add --on-error skip to go on without.",
    )
