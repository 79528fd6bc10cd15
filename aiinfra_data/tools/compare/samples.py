"""Scans the source again as it was packed, and compares the samples. That is how values with no file are checked."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import Hashes, Purpose, order_hash, value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.manifest import Manifest, Skip
from aiinfra_data.dataset.sample_table import Entries, Numbers
from aiinfra_data.errors import DatasetError, UsageError
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.listing import LITTER
from aiinfra_data.sources.files.members import REPEATED, REPLACED
from aiinfra_data.sources.files.values import batches, load_values
from aiinfra_data.sources.layout.table_search import files_matching
from aiinfra_data.sources.options import PICTURE_KEYS, SIZE_FIELDS_KEY, ImageOptions
from aiinfra_data.sources.scan import scan_sources
from aiinfra_data.stores import Location
from aiinfra_data.tools.compare.holdings import Holdings
from aiinfra_data.tools.compare.things import read_thing
from aiinfra_data.tools.unpack_names import plain_name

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
    gone: list[str]
    """The dataset has samples with these keys, and the source has none."""
    tables_not_kept: list[str]
    """These tables were joined, and the dataset has no copy of them."""


def stored_options(manifest: Manifest) -> tuple[Layout, ImageOptions]:
    try:
        layout = {
            name: value for name, value in manifest.layout.items() if name not in (*PICTURE_KEYS, SIZE_FIELDS_KEY)
        }
        return Layout.from_json(layout), ImageOptions.from_json(manifest.layout)
    except (TypeError, UsageError):
        raise DatasetError(
            f"The dataset was packed with options that this release cannot use: {', '.join(manifest.layout)}.",
            "Upgrade aiinfra-data, and keep the source until then.",
        ) from None


def compare_samples(
    sources: Sequence[tuple[str, str]], holdings: Holdings, verified: Collection[str], scan: Scan
) -> SampleComparison:
    """The `verified` files are known to equal their copies, so they are not read again."""
    scan = replace(scan, layout=_with_moved_files(scan.layout, [path for path, _ in sources]))
    corpus = scan_sources(sources, scan)
    reader = _ValueReader(holdings, verified, scan)
    stored = Counter(_stored_samples(holdings))
    unmatched = []
    for sample in zip(corpus.samples.keys, _source_digests(corpus, reader).tolist(), strict=True):
        if stored[sample]:
            stored[sample] -= 1
        else:
            unmatched.append(sample[0])
    left_over = {key for (key, _), count in stored.items() if count}
    differences = [*scan.findings.bad_files, *scan.findings.partly_packed]
    for name, why in scan.findings.left_out:
        if why not in (LITTER, REPEATED, REPLACED):  # The walk has judged these by their content.
            differences.append(Skip(name, f"it is {why}, and was not packed"))
    for key in unmatched:
        reason = "differs from the copy in the dataset" if key in left_over else "is not in the dataset"
        differences.append(Skip(to_text(key), f"the sample {to_text(key)} {reason}"))
    reader.checksums(corpus.extras, corpus.extras.names)
    has_file = np.zeros(len(corpus.samples), bool)
    for entries in corpus.samples.values.values():
        has_file |= entries.present & (entries.names.lengths > 0)
    return SampleComparison(
        row_keys=corpus.samples.keys.take(~has_file),
        names=reader.names,
        classes=corpus.classes,
        differences=reader.failures + differences,
        gone=sorted(map(to_text, left_over.difference(unmatched))),
        tables_not_kept=_tables_not_kept(scan.layout, holdings),
    )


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

    def checksums(self, entries: Entries, keys: Strings) -> Hashes:
        """Returns each value's checksum. Notes those that cannot be read, and named ones with no equal copy."""
        checksums, due = np.zeros(len(entries), np.uint64), entries.present
        named = np.flatnonzero(due & (entries.names.lengths > 0))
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


def _stored_samples(holdings: Holdings) -> Iterator[tuple[bytes, int]]:
    class_checksums: Hashes | None = None
    for manifest, index in holdings.shards:
        if class_checksums is None:  # All splits have the same classes.
            class_checksums = _text_checksums(manifest.classes)
        digests = np.repeat(_text_checksums([manifest.split]), len(index.keys))
        for field in manifest.fields:
            if field.is_number:
                digests += _number_digests(field, index.numbers[field.name], class_checksums)
            else:
                spans = index.values[field.name]
                digests += _digests(field, spans.checksum, spans.size >= 0)
        yield from zip(index.keys, digests.tolist(), strict=True)


def _source_digests(corpus: Corpus, reader: _ValueReader) -> Hashes:
    """Returns for each sample one number that stands for its split and for all its values."""
    samples, class_checksums = corpus.samples, _text_checksums(corpus.classes)
    digests = _text_checksums(corpus.splits)[corpus.split]
    for field in samples.fields:
        if field.is_number:
            digests += _number_digests(field, samples.numbers[field.name], class_checksums)
        else:
            entries = samples.values[field.name]
            digests += _digests(field, reader.checksums(entries, samples.keys), entries.present)
    return digests


def _number_digests(field: Field, numbers: Numbers, class_checksums: Hashes) -> Hashes:
    values: Any = np.array(numbers.filled(0), np.float64 if field.kind == "float" else np.int64)
    bits = values.view(np.uint64)
    if field.name == LABEL and field.kind == "int":  # A label is compared by the name of its class.
        has_class = (values >= 0) & (values < len(class_checksums))
        bits[has_class] = class_checksums[values[has_class]]
    return _digests(field, bits, ~np.ma.getmaskarray(numbers))


def _digests(field: Field, checksums: Hashes, present: Any) -> Hashes:
    """Mixes the field's name and type into each checksum. A missing value gives 0, unlike the number 0."""
    salt = value_checksum(ascii((field.name, field.kind, field.dtype, list(map(int, field.shape)))).encode())
    mixed = order_hash(checksums.astype(np.uint64).view(np.int64), Purpose.PACK, salt)
    return np.where(present, mixed, np.uint64(0))


def _text_checksums(texts: Iterable[str]) -> Hashes:
    return np.array([value_checksum(ascii(text).encode()) for text in texts], np.uint64)
