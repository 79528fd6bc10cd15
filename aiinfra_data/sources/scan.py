"""Decides what kind of source this is, and joins several into one corpus."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, unlabelled_note
from aiinfra_data.dataset.media import media_of
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.discover import discover
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.files import (
    corpus_of_files,
    group_by_patterns,
    group_media,
    group_plain_files,
    without_empty_media,
)
from aiinfra_data.sources.kinds.packed import corpus_of_dataset, is_packed
from aiinfra_data.sources.kinds.rows import corpus_of_iterable, corpus_of_tables
from aiinfra_data.sources.layout.labels import LABEL_FIELD, read_classes, with_classes, with_labels
from aiinfra_data.sources.layout.suggestions import field_flags, webdataset_patterns
from aiinfra_data.sources.layout.table_search import requested_tables
from aiinfra_data.sources.steps.notes import notes_on_values
from aiinfra_data.sources.tables.cells import concat_samples
from aiinfra_data.sources.tables.table_files import table_kind

_HDF5_EXTENSIONS = ("h5", "hdf5", "hdf", "he5", "nc", "nc4")
_ROW_EXTENSIONS = ("parquet", "jsonl", "ndjson", "csv", "tsv", "gz", "bz2", "xz", "zst")


def scan_sources(named: Sequence[tuple[str, str]], scan: Scan) -> Corpus:
    packed = {source: corpus_of_dataset(source, name, scan) for source, name in named if is_packed(source)}
    loose = [(source, name) for source, name in named if source not in packed]
    if not loose and (unused := [name for name in scan.layout.to_json() if name != "classes"]):
        raise UsageError(
            f"A packed dataset is taken as it is, so {', '.join(unused)} would do nothing.", "Leave that out."
        )
    old_classes = tuple(dict.fromkeys(name for corpus in packed.values() for name in corpus.classes))
    scan.known_classes = read_classes(scan.layout.classes) if scan.layout.classes else old_classes
    corpora = [*packed.values(), *([_interpret(discover(loose, scan), scan)] if loose else [])]
    return _finish(corpora, scan)


def scan_rows(rows: Iterable[Mapping[str, Any]], scan: Scan) -> Corpus:
    scan.known_classes = read_classes(scan.layout.classes) if scan.layout.classes else ()
    return _finish([corpus_of_iterable(rows, scan)], scan)


def _interpret(listing: Listing, scan: Scan) -> Corpus:
    listing = without_empty_media(listing, scan)
    tables, patterns = requested_tables(listing, scan), scan.layout.fields
    has_media = any(media_of(group.extension) for group in listing.counts())
    hdf5 = np.flatnonzero(listing.where(lambda group: group.extension.lower() in _HDF5_EXTENSIONS))
    inside_hdf5 = (
        all(pattern.startswith("/") for pattern in patterns.values()) if patterns else not (has_media or tables)
    )
    if len(hdf5) and inside_hdf5:
        from aiinfra_data.sources.kinds.hdf5 import corpus_of_hdf5

        return corpus_of_hdf5(listing, hdf5, scan)
    if patterns := patterns or _foreign_webdataset(listing, has_media):
        return corpus_of_files(listing, group_by_patterns(listing, patterns, tables, scan), tables, scan)
    if has_media:
        return corpus_of_files(listing, group_media(listing, tables), tables, scan)
    if not tables and len(row_files := _row_files(listing)):
        return corpus_of_tables(listing, row_files, scan)
    return corpus_of_files(listing, group_plain_files(listing, tables), tables, scan)


def _foreign_webdataset(listing: Listing, has_media: bool) -> dict[str, str]:
    """Patterns for tars in which a sample is several files. One medium and its sidecars needs none."""
    patterns = webdataset_patterns(listing)
    media = [suffix for suffix in patterns if media_of(suffix.rpartition(".")[2])]
    if len(media) > 1 and webdataset_patterns(listing.take(listing.where(lambda group: media_of(group.extension)))):
        raise AmbiguousSourceError(
            f"The tars look like WebDataset shards with several media in a sample: {', '.join(media)}.",
            [
                Reading("Files with one stem are one sample", field_flags(patterns)),
                Reading("Each file is a sample", ("--field", "data={path}")),
            ],
        )
    return {} if has_media else patterns


def _row_files(listing: Listing) -> Ints:
    rows = np.flatnonzero(listing.where(lambda group: group.extension.lower() in _ROW_EXTENSIONS))
    names = listing.files.names.take(rows).texts()
    # Beside other files, metadata.csv describes them.
    describing = len(rows) < len(listing) and all(name.rpartition("/")[2].startswith("metadata.") for name in names)
    return np.compress([not describing and table_kind(name) in ("parquet", "jsonl", "csv") for name in names], rows)


def _finish(corpora: list[Corpus], scan: Scan) -> Corpus:
    classes = tuple(dict.fromkeys([*scan.known_classes, *(name for corpus in corpora for name in corpus.classes)]))
    if classes and (scan.layout.classes or len(corpora) > 1):
        corpora = [with_classes(corpus, scan.known_classes if scan.layout.classes else classes) for corpus in corpora]
    corpus = corpora[0] if len(corpora) == 1 else _join(corpora, scan)
    if scan.images.check or scan.images.resize:
        from aiinfra_data.sources.steps.images import process_images

        corpus = process_images(corpus, scan)
        if not len(corpus.samples):
            raise SourceError(f"Every picture is broken:\n{describe_files(scan.bad_files)}", "Check the source.")
        splits, split = number_splits(corpus.splits, corpus.split)
        corpus = replace(corpus, splits=splits, split=split)
    _note_missing_labels(corpus, scan)
    scan.notes += notes_on_values(corpus)
    return replace(
        corpus,
        left_out=scan.left_out,
        bad_files=scan.bad_files,
        notes=scan.notes,
        stamp=digest(*(stamp.encode() for stamp in scan.stamps)),
        layout=scan.layout.to_json() | scan.images.to_json(),
    )


def _join(corpora: list[Corpus], scan: Scan) -> Corpus:
    samples = concat_samples([corpus.samples for corpus in corpora], scan.scratch.new_spool())
    if LABEL_FIELD in samples.fields:
        samples = with_labels(samples, samples.numbers[LABEL].filled(NO_LABEL))
    firsts = np.cumsum([0, *(len(corpus.splits) for corpus in corpora)])
    split_of = np.concatenate([corpus.split + first for corpus, first in zip(corpora, firsts, strict=False)])
    splits, split = number_splits([name for corpus in corpora for name in corpus.splits], split_of)
    if UNASSIGNED in splits:
        scan.notes.append(
            f"Samples with no split went to `{UNASSIGNED}`. To give them one, put them in a folder such as train/."
        )
    extras = Entries.concat([corpus.extras for corpus in corpora])
    return Corpus(samples, splits, split, corpora[0].classes, extras, sum(corpus.packed for corpus in corpora))


def _note_missing_labels(corpus: Corpus, scan: Scan) -> None:
    if LABEL_FIELD in corpus.samples.fields:
        unlabelled = corpus.split[corpus.samples.numbers[LABEL].filled(NO_LABEL) == NO_LABEL]
        for split, count in zip(corpus.splits, np.bincount(unlabelled).tolist(), strict=False):
            if count:
                scan.notes.append(unlabelled_note(count, split))
