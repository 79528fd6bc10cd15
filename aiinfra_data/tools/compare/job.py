"""Gives every thing in the source its verdict: restorable, there as values only, or not there."""

import os
import re
from collections.abc import Container, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.manifest import MANIFEST, Skip
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import AiinfraError, SourceError, UsageError, first_line, one_line, some_of
from aiinfra_data.formats import format_named
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.sources.corpus import Findings, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.download import local_source
from aiinfra_data.sources.files.listing import EXCLUDED, HIDDEN, LITTER, Sieve
from aiinfra_data.sources.files.source import Source, named_sources
from aiinfra_data.sources.options import MAP_KEY, PIXELS_ENDING, lacks_original_sizes, layout_for_changes
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import Store, join_url
from aiinfra_data.tools.compare.history import REMOVED, History
from aiinfra_data.tools.compare.holdings import Holdings, holdings_of
from aiinfra_data.tools.compare.objects import is_plain_prefix
from aiinfra_data.tools.compare.samples import SampleComparison, compare_samples, stored_options
from aiinfra_data.tools.compare.things import Thing
from aiinfra_data.tools.compare.walk import Walker

_DIFFERS = "it differs from the copy in the dataset"
_ATTRIBUTES = ".attributes.json"
_FLAG = re.compile(r"(?<!\S)--[a-z]")
_ADVICE_WITH_FLAG = re.compile(r"[;.] [^;.]*(?<!\S)--[a-z].*")


@dataclass(frozen=True)
class Comparison:
    restorable: int
    values_only: int
    not_there: int
    litter: int
    problems: list[str]
    notes: list[str]


def compare_with_sources(dataset: StoredDataset, sources: Sequence[Store], progress: bool) -> Comparison:
    if function := dataset.manifest.layout.get(MAP_KEY):
        raise UsageError(
            f"The samples were made by the function {one_line(function)}, so they cannot stand in for the source.",
            "Keep the source, and leave --source out to check the dataset alone.",
        )
    layout, images = stored_options(dataset.manifest.layout)
    shared = all(source.is_seen_by_other_processes for source in sources)
    try:
        with (
            closing(Scratch(None)) as scratch,
            closing(Scratch(None)) as walk_scratch,
            closing(LocalEngine(2 * usable_cpus() if shared else 1)) as engine,
        ):
            scan = Scan(
                layout,
                images,
                skip_errors=True,
                engine=engine,
                scratch=scratch,
                progress=progress,
                audited=False,
                framing=format_named(dataset.manifest.format).framing,
                records_sizes=not lacks_original_sizes(dataset.manifest.layout),
            )
            return _compare(dataset, sources, scan, walk_scratch)
    except AiinfraError as error:
        if not _FLAG.search(error.text.partition("\n")[2]):
            raise
        # The code that reads sources advises the flags of pack, which verify lacks.
        advice = "Mend that, and run the command again. Scratch files go to the folder that TMPDIR names."
        raise type(error)(first_line(error), advice) from None


def _compare(dataset: StoredDataset, stores: Sequence[Store], scan: Scan, walk_scratch: Scratch) -> Comparison:
    named = [each if is_plain_prefix(each, scan) else local_source(each, scan) for each in named_sources(stores)]
    given = {source.url: store for source, store in zip(named, stores, strict=True)}
    holdings = holdings_of(dataset)

    def history_of(group: Sequence[Source]) -> History:
        return History(dataset.manifest, has_files=not all(source.is_packed for source in group))

    def compare_group(group: Sequence[Source], history: History, own_scan: Scan) -> Comparison:
        ledger, walker = _Ledger(holdings, history, own_scan), Walker(holdings.files, own_scan, walk_scratch)
        for source in group:
            for thing in walker.walk(source, given[source.url]):
                ledger.enter(thing)
            if _lies_in(dataset, given[source.url]):
                ledger.problems.append(f"The dataset's own files lie in {given[source.url].url}, and would go with it.")
        if not (ledger.verified or ledger.open or ledger.lost or walker.shards):
            raise SourceError(
                f"There are no files in {', '.join(given[source.url].url for source in group)}.", "Check the path."
            )
        ledger.compare_values(group, walker.shards)
        return ledger.close(walker)

    found: list[Comparison] = []
    for group in history_of(named).packed_together(named, holdings):
        history = history_of(group)
        tries: list[Comparison] = []
        for own_scan in _ways_to_read(history, scan):
            findings = Findings() if found or tries else scan.findings
            tries.append(compare_group(group, history, replace(own_scan, findings=findings)))
            if not tries[-1].problems:
                break
        found.append(min(tries, key=lambda each: len(each.problems)))
    return Comparison(
        restorable=sum(each.restorable for each in found),
        values_only=sum(each.values_only for each in found),
        not_there=sum(each.not_there for each in found),
        litter=sum(each.litter for each in found),
        problems=[problem for each in found for problem in each.problems],
        notes=list(dict.fromkeys(note for each in found for note in each.notes)),
    )


def _ways_to_read(history: History, scan: Scan) -> list[Scan]:
    """Returns the scans by which a source can have come into the dataset. It must pass as a whole under one."""
    stored = layout_for_changes(history.root.layout)
    layout, images = stored_options(stored)
    later = replace(scan, layout=layout, images=images, records_sizes=not lacks_original_sizes(stored))
    if history.has_files:
        return [later]
    # A packed source that is appended gets the options for pictures, and no others.
    if history.has_grown and (scan.layout.to_json() or scan.images != images):
        return [scan, replace(later, layout=Layout())]
    return [scan]


def _lies_in(dataset: StoredDataset, store: Store) -> bool:
    """Says whether deleting the source would delete any of the dataset, which may be made of links into it."""
    urls = [join_url(dataset.url, MANIFEST)]
    for holder in (*dataset.splits(), dataset.extras()):
        urls += [join_url(holder.url, file.name) for file in holder.files()]
    if not (store.is_local and dataset.store.is_local):
        return any(f"{url}/".startswith(store.url.rstrip("/") + "/") for url in urls)
    folders = set()
    for path in (*urls, *map(os.path.realpath, urls)):
        while path not in folders:
            folders.add(path)
            path = os.path.dirname(path)
    # A hard link to a shard can go without harm, so a file counts only if it is the very same entry.
    if os.path.isfile(store.url):
        return os.path.realpath(store.url) in folders
    return any(os.path.exists(folder) and os.path.samefile(folder, store.url) for folder in folders)


def _cannot_scan(error: AiinfraError, scan: Scan) -> str:
    cause = _ADVICE_WITH_FLAG.sub("", first_line(error)).rstrip(".:")
    return f"The source cannot be read as it was packed, so no values were compared: {cause}.{_other_inputs(scan)}"


def _other_inputs(scan: Scan) -> str:
    paths = list(filter(None, (*scan.layout.tables_on_disk, scan.layout.classes_file)))
    if not paths:
        return ""
    return f" Pack also read {some_of(paths)}, which must be unchanged and found from the current folder."


class _Ledger:
    """Collects the verdicts. A thing counts as there only when something has shown that it is."""

    def __init__(self, holdings: Holdings, history: History, scan: Scan) -> None:
        self.verified: set[str] = set()
        """Names the files that equal their copies in the dataset."""
        self.open: dict[str, Thing] = {}
        """Holds the files that have no equal copy, but may be there as values."""
        self.lost: list[Skip] = []
        self.problems: list[str] = []
        self._holdings, self._scan, self._sieve = holdings, scan, Sieve(scan.layout.exclude)
        self._history = history
        self._has_other_samples = False
        self._restorable = self._values_only = self._litter = 0
        self._accounted: set[str] = set()
        self._renamed: list[str] = []
        self._tables_not_kept: list[str] = []

    def enter(self, thing: Thing) -> None:
        name = thing.name
        stored = self._holdings.files.get(name)
        if thing.problem:
            self.lost.append(Skip(name, thing.problem))
        elif stored and name in self._holdings.unwritable:
            self.lost.append(Skip(name, self._holdings.unwritable[name]))
        elif stored and thing.content == stored:
            self.verified.add(name)
            if thing.is_renamed:
                self._renamed.append(name)
                self._values_only += 1
            else:
                self._restorable += 1
        elif thing.is_litter and not stored:
            self._litter += 1
        elif name not in self.open:
            self.open[name] = thing
        elif thing.content is None or thing.content != self.open[name].content:
            # The values of only one can be in the dataset.
            self.lost.append(Skip(name, "the source holds another file of the same name, with other content"))

    def compare_values(self, named: Sequence[Source], shards: list[str]) -> None:
        """Does nothing where files alone make the samples, since equal files then give equal samples."""
        scan, layout = self._scan, self._scan.layout
        has_other_inputs = layout.tables or layout.classes_file or any(source.is_packed for source in named)
        if self._holdings.has_rows or scan.images.changes_pictures or has_other_inputs or self._history.updated:
            try:
                samples = compare_samples(named, self._holdings, self._history, self.verified, scan)
            except (SourceError, UsageError) as error:
                self.problems.append(_cannot_scan(error, scan))
            else:
                self._settle_values(samples, self._history.root.classes, shards)

    def _settle_values(self, samples: SampleComparison, classes: tuple[str, ...], shards: list[str]) -> None:
        """Decides the open files by the samples that they give, and reports samples that differ for another cause."""
        self._accounted |= samples.names
        self._tables_not_kept = samples.tables_not_kept
        gone_files = self._holdings.files.keys() - self._accounted - self.verified
        gone_samples = samples.gone
        if self._history.has_grown:
            self._has_other_samples = bool(gone_samples)
            gone_samples, gone_files = [], set()
        faults = [
            *samples.differences,
            *(Skip(key, f"the dataset has the sample {key}, which the source has not") for key in gone_samples),
            *(Skip(name, f"the dataset has {name}, which the source has not") for name in sorted(gone_files)),
            *(Skip(name, f"{name} cannot be written: {why}") for name, why in self._holdings.unwritable.items()),
        ]
        reasons: dict[str, str] = {}
        unowned = []
        lost_names = {skip.name for skip in self.lost}
        # The walk has judged the files that were left out, but it does not look into the shards of a packed source.
        left_out = {skip.name for skip in self._scan.findings.left_out}.difference(self._scan.findings.excluded_keys)
        together = self._scan.findings.files_of_rows
        holders = {*self.open, *together}
        blamed: dict[str, str] = {}
        for name, reason in faults:
            # A list has one checksum, which does not show which of its files has changed.
            listed = [file for file in map(self._source_name, samples.listed_files.get(name, ())) if file in self.open]
            for file in listed:
                blamed.setdefault(file, reason)
            if (owner := _owner(self._source_name(name), holders)) is not None:
                blamed.setdefault(owner, _ADVICE_WITH_FLAG.sub("", reason))
                self._accounted.add(name)
            elif not (listed or _owner(self._source_name(name), lost_names) or name in gone_files or name in left_out):
                reason = _ADVICE_WITH_FLAG.sub("", reason)
                unowned.append(reason if name in reason else f"{name}: {reason}")
        # A row that differs does not show which of its files has changed, so none of them counts as there.
        for owner, reason in blamed.items():
            files = [file for file in together.get(owner, [owner]) if file in self.open]
            reasons |= {file: reasons.get(file, reason) for file in files}
            if not files:
                unowned.append(reason)
        owners = {_owner(to_text(key), holders) for key in samples.row_keys} if self.open else set()
        givers = {file for owner in owners if owner is not None for file in together.get(owner, [owner])}
        givers.update(self._scan.findings.empty_tables)
        for name in list(self.open):
            stored = self._stored_name(name)
            is_changed = self._scan.images.changes_pictures and stored in samples.names and stored not in self.verified
            has_rows = name in givers and name not in samples.names and name not in self._holdings.files
            if name in reasons:
                self.lost.append(Skip(name, reasons[name]))
            elif (is_changed and stored in self._holdings.files) or has_rows:
                self._values_only += 1
            else:
                continue
            del self.open[name]
        if unowned:
            self.problems.append(
                f"The source gives other samples than the dataset holds: {some_of(unowned, 3, '; ')}."
                + _other_inputs(self._scan)
            )
        elif samples.classes != classes and not self.lost:
            self.problems.append(
                f"The classes are now {some_of(samples.classes) or 'none'}, and were {some_of(classes) or 'none'}."
                + _other_inputs(self._scan)
            )
        if not self.problems:
            self._values_only += len(shards)
            shards.clear()

    def close(self, walker: Walker) -> Comparison:
        lost = self.lost + [Skip(name, self._why_absent(name)) for name in self.open]
        lost += [Skip(name, "the samples of its dataset were not all found equal") for name in walker.shards]
        seen = self.verified | self._accounted | {skip.name for skip in lost}
        gone = sorted(name for name in self._holdings.files if name not in seen)
        notes = []
        if self._history.has_grown and (gone or self._has_other_samples):
            gone = []
            notes.append("The dataset was changed, and holds more than a source that was compared with it.")
        problems = [
            *self.problems,
            *(f"{name} could not be restored: {reason.rstrip('.')}." for name, reason in sorted(lost)),
            *(f"{name} is in the dataset, but not in the source." for name in gone),
        ]
        if not problems:  # A name that belongs to no file of the source would still make `unpack` fail.
            problems = [f"{name} cannot be written: {why}." for name, why in self._holdings.unwritable.items()]
        if self._tables_not_kept:
            notes.append(
                f"The file of a joined table is not in the dataset, so keep it: {some_of(self._tables_not_kept)}."
            )
        if self._renamed:
            notes.append(
                "LMDB values that `unpack` names in hex, and not by their keys, count as values only: "
                f"{some_of(self._renamed)}."
            )
        if self._litter:
            notes.append(f"Litter of an operating system, such as .DS_Store, is not kept: {self._litter:,} found.")
        if walker.empty_folders:
            notes.append(f"Empty folders are not kept: {some_of(sorted(walker.empty_folders))}.")
        if walker.archives:
            notes.append("Archives count as folders: `unpack` gives back their members, and not the archives.")
        return Comparison(self._restorable, self._values_only, len(lost), self._litter, problems, notes)

    def _stored_name(self, name: str) -> str:
        """Returns the name that a file of the source has in the dataset, which is another for a decoded picture."""
        is_decoded = self._scan.images.pixels and name + PIXELS_ENDING in self._holdings.files
        return name + PIXELS_ENDING if is_decoded else name

    def _source_name(self, name: str) -> str:
        return name.removesuffix(PIXELS_ENDING) if self._scan.images.pixels and name not in self.open else name

    def _why_absent(self, name: str) -> str:
        if self._stored_name(name) in self._holdings.files:
            return _DIFFERS
        if self._history.was_removed(name):
            return f"it {REMOVED}"
        if (reason := self._sieve.reason(name)) in (HIDDEN, EXCLUDED):
            return f"it is {reason}, and was not packed"
        if reason == LITTER:
            return "it is named like litter and was not packed, but it holds other data"
        return "it is not in the dataset"


def _owner(name: str, files: Container[str]) -> str | None:
    """Returns the file that a key or an extra comes from, such as `a.h5` for `a.h5/train/7`.

    A zarr store that is the whole source has the empty name.
    """
    if name not in files:
        name = name.removesuffix(_ATTRIBUTES)
    while name and name not in files:
        name = name.rpartition("/")[0]
    return name if name in files else None
