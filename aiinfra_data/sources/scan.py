"""Reads each source as its kind says, joins them into one corpus, and runs the steps over it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.dataset.selection import Selection
from aiinfra_data.errors import DatasetError, SourceError, UsageError
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, number_splits
from aiinfra_data.sources.description.checks import as_texts
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.reach import refuse_tables_beside_url, refuse_urls
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.discover import as_readable, discover
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.kinds.choice import corpus_of_listing
from aiinfra_data.sources.kinds.iterable import corpus_of_iterable
from aiinfra_data.sources.kinds.packed import corpus_of_dataset, corpus_of_selection
from aiinfra_data.sources.kinds.packed_edits import (
    edited,
    note_idle_globs,
    refuse_unused_layout,
    takes_other_labels,
    without_excluded,
)
from aiinfra_data.sources.layout.labels import LABEL_FIELD, read_classes, with_classes, with_labels
from aiinfra_data.sources.layout.splits import with_described_splits
from aiinfra_data.sources.layout.table_search import find_tables
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.options import FIRST_LAYOUT_KEY, MAP_CLASSES_KEY, MAP_KEY, MAP_KEYS, SIZE_FIELDS_KEY
from aiinfra_data.sources.steps import STEPS
from aiinfra_data.sources.tables.cells import concat_samples
from aiinfra_data.sources.verdict import Judge


def scan_sources(sources: Sequence[Source], scan: Scan) -> Corpus:
    refuse_urls(scan.layout)
    # `{source}` stands for the first loose source, or for the first of all if all are packed.
    first = next((source for source in sources if not source.is_packed), sources[0])
    if not first.store.is_local:
        refuse_tables_beside_url(scan.layout, first.url)
    with _scratch_checked(scan):
        return _scan_sources([as_readable(source, scan) for source in sources], scan)


def _scan_sources(sources: Sequence[Source], scan: Scan) -> Corpus:
    packed = [corpus_of_dataset(source, scan) for source in sources if source.is_packed]
    loose = [source for source in sources if not source.is_packed]
    if not loose:
        refuse_unused_layout(scan.layout)
        beside = replace(scan, layout=scan.layout.beside(sources[0].url))
        return _finish(_of_packed(packed, beside, are_views=False), scan)

    def read_listing(listing: Listing, scan: Scan) -> Corpus:
        layout = scan.layout.beside(loose[0].url)
        scan = _with_known_classes(replace(scan, layout=layout), packed, listing)
        corpus = corpus_of_listing(listing, scan)
        kept = [without_excluded(each, scan) for each in packed]
        return replace(_as_one([*kept, corpus], scan), origin=corpus.origin)

    if scan.audited:
        corpus = Judge(loose, scan, read_listing).accepted_corpus()
    else:
        corpus = read_listing(discover(loose, scan), scan)
    return _finish(corpus, scan)


def scan_selections(selections: Sequence[Selection], sources: Sequence[Source], scan: Scan) -> Corpus:
    """Scans views of packed datasets, each of which is read from its source."""
    refuse_urls(scan.layout)
    refuse_unused_layout(scan.layout)
    with _scratch_checked(scan):
        corpora = [
            corpus_of_selection(each, source.store, scan) for each, source in zip(selections, sources, strict=True)
        ]
        return _finish(_of_packed(corpora, scan, are_views=True), scan)


def _of_packed(corpora: list[Corpus], scan: Scan, *, are_views: bool) -> Corpus:
    """Joins sources that are all packed, and applies the layout to them."""
    scan = _with_known_classes(scan, corpora)
    # With labels from another column, `--classes` lists the new classes and says nothing of the stored ones.
    as_stored = replace(scan, layout=Layout()) if takes_other_labels(scan.layout) else scan
    corpus = edited(_as_one(corpora, as_stored), scan, is_view=are_views)
    note_idle_globs(corpus, scan)
    return with_classes(corpus, scan.known_classes) if scan.layout.classes else corpus


def scan_rows(rows: Iterable[Mapping[str, Any]], scan: Scan) -> Corpus:
    """Scans an iterable that gives one dict for each sample."""
    refuse_urls(scan.layout)
    scan = _with_known_classes(scan, packed=[])
    with _scratch_checked(scan):
        corpus = with_described_splits(corpus_of_iterable(rows, scan), scan)
        return _finish(_as_one([corpus], scan), scan)


@contextmanager
def _scratch_checked(scan: Scan) -> Iterator[None]:
    """Fails if scratch space was harmed, since a copy that was cut or removed looks like a short or bad source."""
    try:
        yield
    except (SourceError, UsageError, DatasetError):
        scan.scratch.require_intact(finished=False)
        raise
    scan.scratch.require_intact()


def _with_known_classes(scan: Scan, packed: Sequence[Corpus], listing: Listing | None = None) -> Scan:
    """A file of classes is looked for on disk, and then inside the source."""
    path = scan.layout.classes_file
    if not path:
        known = as_texts("classes", scan.layout.classes or ()) or _all_classes(packed) or scan.known_classes
        return replace(scan, known_classes=known)
    if listing and not os.path.exists(path) and not (table := Table(escape(path), optional=True)).is_on_disk:
        path = next((found.path for found in find_tables(listing, [table], scan)), path)
    return replace(scan, known_classes=read_classes(path, scan.findings.note))


def _all_classes(corpora: Sequence[Corpus]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for corpus in corpora for name in corpus.classes))


def _as_one(corpora: list[Corpus], scan: Scan) -> Corpus:
    classes = scan.known_classes if scan.layout.classes else _all_classes(corpora)
    if classes and (scan.layout.classes or len(corpora) > 1):
        corpora = [with_classes(corpus, classes) for corpus in corpora]
    return corpora[0] if len(corpora) == 1 else _join(corpora, scan)


def _finish(corpus: Corpus, scan: Scan) -> Corpus:
    scan.contents.clear()
    for step in STEPS:
        corpus = step(corpus, scan)
    layout = scan.layout.to_json() | scan.images.to_json()
    if scan.map:
        layout[MAP_KEY] = scan.map.name
    if corpus.map_classes not in ((), corpus.classes):
        layout[MAP_CLASSES_KEY] = list(corpus.map_classes)
    if first := {key: value for key, value in corpus.first_layout.items() if not (scan.map and key in MAP_KEYS)}:
        layout[FIRST_LAYOUT_KEY] = first
    if corpus.holdout:
        layout["holdout"] = dict(sorted(corpus.holdout.items()))
    if scan.records_sizes and (scan.images.resize or corpus.size_fields):
        layout[SIZE_FIELDS_KEY] = list(corpus.size_fields)
    return replace(
        corpus,
        origin=None,
        left_out=scan.findings.left_out,
        bad_files=scan.findings.bad_files,
        notes=scan.findings.notes,
        stamp=scan.findings.stamp,
        layout=layout,
    )


def _join(corpora: list[Corpus], scan: Scan) -> Corpus:
    samples = concat_samples([corpus.samples for corpus in corpora], scan.scratch.new_spool())
    if LABEL_FIELD in samples.fields:
        samples = with_labels(samples, samples.numbers[LABEL].filled(NO_LABEL))
    firsts = np.cumsum([0, *(len(corpus.splits) for corpus in corpora)])
    split_of = np.concatenate([corpus.split + first for corpus, first in zip(corpora, firsts, strict=False)])
    splits, split = number_splits([name for corpus in corpora for name in corpus.splits], split_of)
    if UNASSIGNED in splits:
        scan.findings.note(
            f"Samples with no split went to `{UNASSIGNED}`. To give them one, put them in a folder such as train/."
        )
    extras = Entries.concat([corpus.extras for corpus in corpora])
    packed = sum(corpus.packed for corpus in corpora)
    return Corpus(
        samples,
        splits,
        split,
        corpora[0].classes,
        extras,
        packed,
        size_fields=_size_fields(corpora, scan),
        has_siblings=any(corpus.has_siblings for corpus in corpora),
    )


def _size_fields(corpora: list[Corpus], scan: Scan) -> tuple[str, ...]:
    """Returns the fields of original sizes, unless their names mean something else in one of the sources."""
    names = next((corpus.size_fields for corpus in corpora if corpus.size_fields), ())
    for corpus in corpora:
        has_such_fields = any(field.name in names for field in corpus.samples.fields)
        if corpus.size_fields != names and (corpus.size_fields or has_such_fields):
            scan.findings.note(
                f"Only some of the sources hold the size from before --resize in {' and '.join(names)}, "
                "so these count as ordinary fields from here on."
            )
            return ()
    return names
