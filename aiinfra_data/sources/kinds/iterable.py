"""Reads the samples of a Python iterable."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import digest
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import KEY, LABEL, NO_LABEL, PADDING, SOURCE
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, UsageError, some_of
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.files.values import read_values
from aiinfra_data.sources.kinds.row_reading import empty_columns
from aiinfra_data.sources.layout.given_names import SPLIT, key_text, require_distinct_keys, split_name
from aiinfra_data.sources.layout.labels import classes_of_ids, promote_label
from aiinfra_data.sources.layout.splits import MOST_SPLITS
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.batches import batch_length, batch_rows
from aiinfra_data.sources.tables.cells import column_values, concat_samples, store_column, tabulate
from aiinfra_data.sources.tables.python_values import ValueCopier, true_notes


def corpus_of_iterable(rows: Iterable[Mapping[str, Any]], scan: Scan) -> Corpus:
    spool, pieces, count = scan.scratch.new_spool(), [], 0
    snapshots = _Snapshots(scan)
    columns: dict[str, None] = {}
    with progress_bar("Reading", None, scan.progress, " samples") as advance:
        for batch in batch_rows(snapshots.of(rows)):
            length = batch_length(batch)
            given = batch.pop(KEY)
            keys = [str(count + number) if key is None else key for number, key in enumerate(given)]
            pieces.append(tabulate(keys, batch, spool))
            columns |= dict.fromkeys(batch)
            count += length
            advance(length)
    samples = concat_samples(pieces, spool) if pieces else None
    if not samples or not samples.fields:
        raise SourceError(
            "The source gave no samples, or none with a value.", "Give a path, or dicts with at least one field."
        )
    scan.findings.note(*true_notes(snapshots.notes(), samples.fields))
    if empty := empty_columns(columns, samples):
        scan.findings.note(f"Left out, being None in every sample: {some_of(empty)}.")
    require_distinct_keys(samples)
    for entries in samples.values.values():  # An iterable has no file times, so its content stands in for them.
        scan.findings.add_stamp(digest(*(digest(value or b"").encode() for value in read_values(entries))))
    samples, classes = promote_label(_with_ids_named(samples, spool, scan), scan)
    splits, split = number_splits(list(snapshots.splits), np.array(snapshots.split_of_sample, np.int64))
    return Corpus(samples, splits, split.astype(np.int64), classes)


class _Snapshots:
    """Copies each sample, and takes out what is no field: its split, and the marks that a reader added."""

    def __init__(self, scan: Scan) -> None:
        self.splits: dict[str, int] = {}
        self.split_of_sample: list[int] = []
        self._copier = ValueCopier(scan.layout.lists)
        self._ignores_splits = scan.layout.splits == "none"
        # A column that the layout names stays a field, whatever it is called.
        self._marks = {SPLIT, SOURCE, PADDING} - {scan.layout.split_column, scan.layout.label}
        self._copies, self._had_source = 0, False

    def of(self, rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
        for row in rows:
            if not isinstance(row, Mapping) or not all(isinstance(name, str) and name for name in row):
                raise UsageError(
                    f"A sample must be a dict with names for keys; found {row!r:.60}.", "Yield one dict a sample."
                )
            marks = {name: row[name] for name in self._marks if name in row}
            if _is_padding(marks.get(PADDING)):
                self._copies += 1
                continue
            self._had_source |= SOURCE in marks
            self.split_of_sample.append(self._split_number(None if self._ignores_splits else marks.get(SPLIT)))
            fields = (name for name in row if name != KEY and name not in marks)
            yield {KEY: key_text(row.get(KEY))} | {name: self._copier.copy(name, row[name]) for name in fields}

    def notes(self) -> Iterator[str]:
        yield from self._copier.notes
        if self._copies:
            yield f"{self._copies:,} samples are left out, since {PADDING} marks them as copies of others."
        if self._had_source:
            yield f"{SOURCE} is a mark of the reader, and is not stored. To keep it, give it another name."

    def _split_number(self, given: Any) -> int:
        name = "" if given is None else split_name(given)
        if name in self.splits:
            return self.splits[name]
        if len(self.splits) == MOST_SPLITS:
            raise SourceError(f"{SPLIT} names over {MOST_SPLITS:,} splits.", "Store it as a field of another name.")
        return self.splits.setdefault(name, len(self.splits))


def _is_padding(mark: Any) -> bool:
    if not isinstance(mark, bool | np.bool_ | None):
        raise SourceError(
            f"A sample's {PADDING} is {mark!r:.60}, but that name is for the reader's true or false.",
            "Yield single samples and not batches, or give the field another name.",
        )
    return bool(mark)


def _with_ids_named(samples: Samples, spool: Spool, scan: Scan) -> Samples:
    """Lets some labels be class names while the others are still the ids that a dataset gave."""
    is_mixed = any(field.name == LABEL and field.kind == "json" for field in samples.fields)
    if not is_mixed or scan.layout.label not in (None, LABEL):
        return samples
    labels = list(column_values(samples, LABEL))
    if set(map(type, labels)) - {type(None)} != {int, str}:
        return samples
    if not scan.layout.classes:
        scan.findings.note(
            "Some labels are names and some are numbers, so they are stored as they are, with no classes. "
            "To make classes, give Layout(classes=...) the names in the order of their ids."
        )
        return samples
    ids = sorted({label for label in labels if isinstance(label, int)} - {NO_LABEL})
    names = dict(zip(ids, classes_of_ids(ids, None, scan), strict=True)) if ids else {}
    stored = store_column(LABEL, [names.get(each) if isinstance(each, int) else each for each in labels], spool)
    return samples.with_field(*stored) if stored else samples
