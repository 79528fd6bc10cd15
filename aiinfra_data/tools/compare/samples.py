"""Scans the source again as it was packed, and compares the samples. That is how values with no file are checked."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import Hashes
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import item_names
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import DatasetError, SourceError, UsageError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.listing import EXCLUDED, LITTER
from aiinfra_data.sources.files.members import REPEATED, REPLACED
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.files.values import batches, load_values
from aiinfra_data.sources.layout.table_search import files_matching
from aiinfra_data.sources.options import KEYS_BESIDE_LAYOUT, ImageOptions
from aiinfra_data.sources.scan import scan_sources
from aiinfra_data.stores import Location
from aiinfra_data.tools.compare.digests import Digest, source_digests, stored_digests
from aiinfra_data.tools.compare.history import REMOVED, History
from aiinfra_data.tools.compare.holdings import Holdings
from aiinfra_data.tools.compare.things import read_thing
from aiinfra_data.tools.unpack_names import is_row, plain_name

_buffer = ReusedBuffer()


@dataclass(frozen=True)
class SampleComparison:
    row_keys: Strings
    """Holds the keys of those samples of the source that have no file."""
    names: set[str]
    """Names the source's values and extras that have a name, also those that the scan made."""
    classes: tuple[str, ...]
    differences: list[Skip]
    """Each names a file, an extra or a sample that the dataset does not hold as the source does."""
    listed_files: dict[str, list[str]]
    """Names the files in the lists of each sample that differs, by its key."""
    gone: list[str]
    """The dataset has samples with these keys, and the source has none."""
    tables_not_kept: list[str]
    """These tables were joined, and the dataset has no copy of them."""


def stored_options(stored: Mapping[str, Any]) -> tuple[Layout, ImageOptions]:
    """Takes a manifest's layout."""
    try:
        layout = {name: value for name, value in stored.items() if name not in KEYS_BESIDE_LAYOUT}
        return Layout.from_json(layout), ImageOptions.from_json(stored)
    except (TypeError, UsageError):
        raise DatasetError(
            f"The dataset was packed with options that this release cannot use: {', '.join(stored)}.",
            "Upgrade aiinfra-data, and keep the source until then.",
        ) from None


def compare_samples(
    sources: Sequence[Source], holdings: Holdings, history: History, verified: Collection[str], scan: Scan
) -> SampleComparison:
    """The `verified` files are known to equal their copies, so they are not read again."""
    scan = replace(scan, layout=_with_moved_files(scan.layout, [source.url for source in sources]))
    corpus = _scan_again(sources, history, replace(scan, layout=history.layout_to_scan(scan.layout)))
    # A column that only an update gave the dataset takes nothing away from the source.
    updated = history.updated.intersection(field.name for field in corpus.samples.fields)
    corpus = history.as_stored(corpus, scan)
    reader = _ValueReader(holdings, verified, scan)
    stored = Counter(stored_digests(holdings, updated, ignored=history.updated - updated))
    found = source_digests(corpus, reader.checksums, updated, ignored=history.updated - updated)
    unmatched = _take_matches(found, stored, history)
    left_over = {sample.key for sample, count in stored.items() if count}
    differences = [*scan.findings.bad_files, *scan.findings.partly_packed]
    for name, why in (*scan.findings.left_out, *(Skip(key, EXCLUDED) for key in scan.findings.excluded_keys)):
        if why not in (LITTER, REPEATED, REPLACED):  # The walk has judged these by their content.
            differences.append(Skip(name, f"it is {why}, and was not packed"))
    otherwise_equal = {(sample.key, sample.values) for sample, count in stored.items() if count and updated}
    as_updated = {(sample.key, sample.updated) for sample, count in stored.items() if count and updated}
    for sample in unmatched:
        key = to_text(sample.key)
        if sample.key not in left_over:
            reason = REMOVED if history.was_removed(key) else "is not in the dataset"
        elif (sample.key, sample.values) in otherwise_equal and (sample.key, sample.updated) not in as_updated:
            reason = f"differs from the dataset in {some_of(sorted(updated), 5, ' or ')}, which `aiinfra update` set"
        else:
            reason = "differs from the copy in the dataset"
        differences.append(Skip(key, f"the sample {key} {reason}"))
    reader.checksums(EXTRAS_FIELDS[0], corpus.extras, corpus.extras.names)
    differences = list(dict.fromkeys(reader.failures + differences))  # A second scan finds the same faults again.
    return SampleComparison(
        row_keys=corpus.samples.keys.take(is_row(corpus.samples, corpus.samples.fields)),
        names=reader.names,
        classes=corpus.classes,
        # A file is given the first reason that concerns it, and a removal explains the others.
        differences=sorted(differences, key=lambda each: not each.reason.endswith(REMOVED)),
        listed_files=_listed_files(corpus.samples, {sample.key for sample in unmatched}),
        gone=sorted(map(to_text, left_over.difference(sample.key for sample in unmatched))),
        tables_not_kept=_tables_not_kept(scan.layout, holdings),
    )


def _scan_again(sources: Sequence[Source], history: History, scan: Scan) -> Corpus:
    """An append knows the dataset's classes, so it takes even a lone folder for a class. The first pack did not."""
    classes = history.root.classes
    if history.has_grown and classes and not scan.layout.classes:
        with suppress(SourceError, UsageError):
            corpus = scan_sources(sources, replace(scan, known_classes=classes))
            if set(corpus.classes) <= set(classes):  # An append of this source would have added any others.
                return corpus
    return scan_sources(sources, scan)


def _take_matches(found: Iterable[Digest], stored: Counter[Digest], history: History) -> list[Digest]:
    """Takes an equal sample out of `stored` for each that was found, and returns those that have none."""

    def take(sample: Digest) -> bool:
        if not stored[sample]:
            return False
        stored[sample] -= 1
        return True

    # Samples that lie in their own split are matched first, so that no other takes their place.
    rest = [sample for sample in found if not take(sample)]
    others = {split: history.other_splits(split) for split in {sample.split for sample in rest}}
    return [sample for sample in rest if not any(take(sample._replace(split=name)) for name in others[sample.split])]


def _listed_files(samples: Samples, keys: Collection[bytes]) -> dict[str, list[str]]:
    lists = [samples.values[field.name] for field in samples.fields if field.kind == "list"]
    files: dict[str, list[str]] = {}
    for entries in lists:
        for key, names in zip(samples.keys, entries.names, strict=True):
            if key in keys:
                files.setdefault(to_text(key), []).extend(map(plain_name, item_names(names)))
    return files


def _tables_not_kept(layout: Layout, holdings: Holdings) -> list[str]:
    contents = {}
    for table in layout.tables_on_disk:
        for path in files_matching(table):
            with open(path, "rb") as file:
                contents[path] = read_thing(path, iter(lambda: file.read(MB), b"")).content
    kept = set(contents.values()).intersection(holdings.files.values())
    return [path for path, content in contents.items() if content not in kept]


def _with_moved_files(layout: Layout, sources: Sequence[str]) -> Layout:
    """Looks inside the sources for a table or a list of classes that is not at the path that pack was given.

    A wrong find does no harm, since the samples that it gives are compared.
    """

    def find(path: str) -> tuple[str, str]:
        parts = path.split("/")
        for first in range(0 if files_matching(path) else len(parts)):
            tail = "/".join(parts[first:])
            for source in sources:
                if files_matching(os.path.join(source, tail)):
                    return source, tail
        return "", path

    def moved(table: Location | Table) -> Location | Table:
        if not isinstance(table, Table):
            return find(os.fspath(table))[1]
        return replace(table, path=find(table.pattern)[1]) if table.is_on_disk and not table.through else table

    classes = os.path.join(*find(layout.classes_file)) if layout.classes_file else layout.classes
    if isinstance(classes, str) and not os.path.isfile(classes) and os.path.isabs(classes):
        raise UsageError(f"The list of classes {classes} is not there any more.")
    return replace(layout, tables=list(map(moved, layout.tables)), classes=classes)


class _ValueReader:
    def __init__(self, holdings: Holdings, verified: Collection[str], scan: Scan) -> None:
        self.names: set[str] = set()
        self.failures: list[Skip] = []
        self._files, self._verified, self._scan = holdings.files, verified, scan

    def checksums(self, field: Field, entries: Entries, keys: Strings) -> Hashes:
        """Returns each value's checksum. Notes those that cannot be read, and named ones with no equal copy."""
        checksums, due = np.zeros(len(entries), np.uint64), entries.present
        named = np.flatnonzero(due & (entries.names.lengths > 0))
        if field.kind == "list":  # The walk compares the files of a list, and its checksum shows their order.
            self.names.update(plain_name(name) for each in entries.names.take(named) for name in item_names(each))
            named = named[:0]
        names = dict(zip(named.tolist(), map(plain_name, entries.names.take(named).texts()), strict=True))
        self.names.update(names.values())
        for row, name in names.items():
            if name in self._verified:
                checksums[row], due[row] = self._files[name][1], False
        rows = np.flatnonzero(due)
        unread = entries.take(rows)
        runs = batches(unread)
        results = run_in_order(self._scan.engine, _read_run, (unread.take(run).compact() for run in runs))
        with progress_bar("Comparing values", int(unread.lengths.sum()), self._scan.progress) as advance:
            for run, (found, failed) in zip(runs, results, strict=True):
                checksums[rows[run]] = found
                for row, reason in failed.items():
                    self.failures.append(Skip(keys.text(int(rows[run][row])), reason))
                advance(int(unread.lengths[run].sum()))
        for row, name in names.items():
            if due[row] and self._files.get(name) != (int(entries.size[row]), int(checksums[row])):
                verdict = "differs from the copy in the dataset" if name in self._files else "is not in the dataset"
                self.failures.append(Skip(name, f"{name} {verdict}"))
        return checksums


def _read_run(entries: Entries) -> tuple[Hashes, dict[int, str]]:
    return load_values(entries, _buffer.view(int(entries.lengths.sum())), np.cumsum(entries.lengths) - entries.lengths)
