"""Applies a layout to samples that are packed already: it joins tables, takes labels and leaves out keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import KEY, LABEL, NO_LABEL
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, UsageError, one_line, some_of
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import EXCLUDED, Listing, Sieve
from aiinfra_data.sources.layout.labels import LABEL_FIELD, promote_label, with_classes, with_labels
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.splits import with_described_splits
from aiinfra_data.sources.layout.table_join import Joined, join_tables
from aiinfra_data.sources.layout.table_search import find_tables
from aiinfra_data.sources.tables.cells import store_column


def refuse_unused_layout(layout: Layout) -> None:
    used = {"classes", "holdout", "exclude", "tables", "split_names", "other_split"}
    if layout.split_column:
        used.add("splits")
    if layout.tables or takes_other_labels(layout):
        used.add("label_names")
        if layout.label in (None, LABEL) or takes_other_labels(layout):
            used.add("label")
    if unused := [name for name in layout.to_json() if name not in used]:
        raise UsageError(
            f"A packed dataset has its samples already, so {', '.join(unused)} would do nothing.", "Leave that out."
        )


def takes_other_labels(layout: Layout) -> bool:
    """Says whether `--label` names a column that takes the place of the stored labels."""
    return layout.label not in (None, LABEL, "none", "folder") and not str(layout.label).startswith("folder+")


def edited(corpus: Corpus, scan: Scan, *, is_view: bool) -> Corpus:
    """Tables come first, so that their rows may name samples that are then left out."""
    layout = scan.layout
    if layout.tables:
        joined = _join(corpus, scan, is_view)
        corpus = _with_listed_splits(_with_columns(corpus, joined.columns, scan), joined)
    if takes_other_labels(layout):
        corpus = _with_other_labels(corpus, scan)
    corpus = without_excluded(corpus, scan)
    if layout.split_column or layout.split_names or layout.other_split:
        corpus = with_described_splits(corpus, scan)
    return corpus


def without_excluded(corpus: Corpus, scan: Scan) -> Corpus:
    """Leaves out the samples whose keys match `--exclude`, and the extras whose names do. The classes stay."""
    if not scan.layout.exclude:
        return corpus
    sieve = Sieve(scan.layout.exclude)
    names = [*corpus.samples.keys.texts(), *corpus.extras.names.texts()]
    is_kept = np.array([not sieve.excludes(name) for name in names], bool)
    samples, extras = np.split(is_kept, [len(corpus.samples)])
    if not samples.any():
        raise SourceError("--exclude leaves out every sample of the packed dataset.", "Give narrower globs.")
    keys, files = corpus.samples.keys.take(~samples).texts(), corpus.extras.names.take(~extras).texts()
    scan.findings.exclude_packed([*keys, *files])
    scan.findings.leave_out(Skip(name, EXCLUDED) for name in files)
    if keys:
        scan.findings.note(
            f"--exclude leaves out {len(keys):,} of the {len(samples):,} packed samples: {some_of(keys)}."
        )
    splits, split = number_splits(corpus.splits, corpus.split[samples])
    return replace(
        corpus, samples=corpus.samples.take(samples), splits=splits, split=split, extras=corpus.extras.take(extras)
    )


def note_idle_globs(corpus: Corpus, scan: Scan) -> None:
    """A glob that was meant for the dataset's folders or fields matches no key."""
    left_out = scan.findings.excluded_keys
    if idle := [glob for glob in scan.layout.exclude if not any(map(Sieve([glob]).excludes, left_out))]:
        scan.findings.note(
            f"No key matches --exclude {some_of(idle)}. A key looks like {one_line(corpus.samples.keys.text(0))}."
        )


def _join(corpus: Corpus, scan: Scan, is_view: bool) -> Joined:
    """A table is looked for on disk, and then among the files that the dataset carries."""
    tables = find_tables(Listing.of(corpus.extras), scan.layout.tables, scan)
    if naming_files := [table.name for table in tables if table.description.files]:
        raise UsageError(
            f"The table {one_line(naming_files[0])} has `files`, but a packed dataset has no loose files to add.",
            "Leave `files` out, or pack the original source.",
        )
    if is_view:  # A table of the whole dataset has rows for the samples that the view leaves out.
        tables = [each._replace(description=replace(each.description, allow_unmatched=True)) for each in tables]
    matcher = NameMatcher(corpus.samples.keys, corpus.splits, corpus.split, are_packed=True)
    joined = join_tables(tables, {}, matcher, corpus.classes, scan)
    if is_view and not joined.tables and (needed := [each.name for each in tables if not each.description.optional]):
        raise SourceError(
            f"No row of {some_of(needed)} names a sample of the view.",
            f"Give it a column {KEY}, with keys such as {one_line(corpus.samples.keys.text(0))}.",
        )
    return joined


def _with_listed_splits(corpus: Corpus, joined: Joined) -> Corpus:
    split = corpus.split.copy()
    for number, listed in enumerate(joined.splits.values(), len(corpus.splits)):
        split[np.concatenate(listed)] = number
    splits, split = number_splits([*corpus.splits, *joined.splits], split)
    return replace(corpus, splits=splits, split=split)


def _with_columns(corpus: Corpus, columns: Mapping[str, Sequence[Any]], scan: Scan) -> Corpus:
    """Adds a field for each column. As with files, a column replaces no field, but one called `label` gives labels."""
    reserved = {*(field.name for field in corpus.samples.fields), KEY, ""}
    taken, spool, new_fields = {*reserved, *columns}, scan.scratch.new_spool(), []
    for name, cells in columns.items():
        if name == LABEL and not takes_other_labels(scan.layout):
            if stored := store_column(name, cells, spool):
                has_cell = np.array([cell is not None for cell in cells])
                corpus = _with_mended_labels(corpus, Samples.of(corpus.samples.keys, [stored]), has_cell, scan)
            continue
        field_name = name
        if name in reserved:
            field_name = free_name("key_column" if name == KEY else f"{name}_column", taken)
            taken.add(field_name)
            if name == scan.layout.label:
                raise UsageError(
                    f"Both the dataset and a table have {one_line(name)}, so --label could mean either.",
                    "Rename the table's column.",
                )
            scan.findings.note(
                f"The dataset has {one_line(name)} already, so the table's column is {one_line(field_name)}. "
                "To replace cells, use `aiinfra update`."
            )
        if stored := store_column(field_name, cells, spool):
            new_fields.append(stored)
    if scan.layout.label == LABEL and LABEL not in columns:
        raise UsageError(f"No table has a column {LABEL}.", f"Give --label one of: {some_of(list(columns), 50)}.")
    return replace(corpus, samples=corpus.samples.with_fields(new_fields))


def _with_mended_labels(corpus: Corpus, column: Samples, has_cell: Any, scan: Scan) -> Corpus:
    """Samples with no cell keep their labels. Class ids stay, and new classes go at the end."""
    column, names = promote_label(column, scan)
    if not any(field.name == LABEL for field in corpus.samples.fields):
        samples = corpus.samples.with_fields((field, column.column(field)) for field in column.fields)
        corpus, known = replace(corpus, samples=samples, classes=names), corpus.classes
        return with_classes(corpus, tuple(dict.fromkeys((*known, *names)))) if known else corpus
    if LABEL_FIELD not in column.fields or LABEL_FIELD not in corpus.samples.fields:
        raise SourceError(
            "A table's labels can replace the dataset's only where both are class names or whole numbers.",
            "Rename the table's column, and give its name to --label.",
        )
    old = corpus.samples.numbers[LABEL].filled(NO_LABEL)
    if names and not corpus.classes and (old[~has_cell] != NO_LABEL).any():
        raise SourceError(
            "The table's labels are names, but the samples that it does not label have numbers with no names.",
            "Give --classes FILE, with the names in the order of their numbers from 0.",
        )
    classes, new = corpus.classes, column.numbers[LABEL].filled(NO_LABEL)
    if names:
        classes, ids = _ids_of_names(names, classes, scan)
        new = np.array([*ids, NO_LABEL])[new]
    elif classes:
        _refuse_ids_like_names(new[has_cell], classes)
        with_classes(replace(corpus, samples=column, classes=()), classes)  # It refuses ids that have no class.
    return replace(corpus, samples=with_labels(corpus.samples, np.where(has_cell, new, old)), classes=classes)


def _ids_of_names(names: Sequence[str], known: tuple[str, ...], scan: Scan) -> tuple[tuple[str, ...], list[int]]:
    """Returns all classes and the id of each name. A column of names may hold some ids too, which are text there."""
    ids = {name: number for number, name in enumerate(known)}
    if known and not scan.layout.label_names:
        ids = {str(number): number for number in range(NO_LABEL, len(known))} | ids
    added = [name for name in names if name not in ids]
    if known and added:
        scan.findings.note(f"A table names classes that the dataset does not have: {some_of(added)}.")
    ids |= {name: number for number, name in enumerate(added, len(known))}
    return (*known, *added), [ids[name] for name in names]


def _refuse_ids_like_names(labels: Any, classes: tuple[str, ...]) -> None:
    ids = {name: number for number, name in enumerate(classes)}
    given = [label for label in np.unique(labels).tolist() if label != NO_LABEL]
    if all(str(label) in ids for label in given) and (unclear := [n for n in given if ids[str(n)] != n]):
        raise SourceError(
            f"The table's label {unclear[0]} could be an id, or the name of the class with the id "
            f"{ids[str(unclear[0])]}.",
            f"""Name each number's class, as in --layout '{{label_names = {{{unclear[0]} = "{unclear[0]}"}}}}'""",
        )


def _with_other_labels(corpus: Corpus, scan: Scan) -> Corpus:
    """The stored labels become `original_label`. If the column names only classes of the dataset, their ids stay."""
    samples, names = promote_label(corpus.samples, scan)
    relabelled = replace(corpus, samples=samples, classes=names)
    if names and set(names) <= set(corpus.classes):
        return with_classes(relabelled, corpus.classes)
    if corpus.classes:
        scan.findings.note(
            f"The labels now come from {one_line(str(scan.layout.label))}. The old ids stay as a field, "
            f"but their class names do not: {some_of(corpus.classes)}."
        )
    return relabelled
