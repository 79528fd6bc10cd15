"""Makes one corpus of the results of all runs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, number_splits
from aiinfra_data.sources.layout.given_names import SPLIT, require_distinct_keys
from aiinfra_data.sources.layout.labels import LABEL_FIELD, number_classes, with_classes, with_labels
from aiinfra_data.sources.layout.splits import MOST_SPLITS
from aiinfra_data.sources.mapping.calls import Results
from aiinfra_data.sources.tables.cells import column_values, concat_samples


def joined(corpus: Corpus, runs: Sequence[Ints], results: Sequence[Results], scan: Scan) -> Corpus:
    """`runs` gives the rows of the corpus from which each item of `results` was made."""
    samples = concat_samples([piece for each in results for piece in each.pieces], scan.scratch.new_spool())
    require_distinct_keys(samples)
    parents = np.concatenate([rows[np.array(each.parents, np.int64)] for rows, each in zip(runs, results, strict=True)])
    firsts = np.cumsum([0, *(len(each.parents) for each in results)]).tolist()
    for name in dict.fromkeys(name for each in results for name in each.unchanged):
        rows = [
            first + row for first, each in zip(firsts, results, strict=False) for row in each.unchanged.get(name, ())
        ]
        samples = _with_unchanged(samples, name, np.array(rows), corpus.samples, parents)
    split_of_sample, names = categorise(name for each in results for name in each.splits)
    if len(names) > MOST_SPLITS:
        raise SourceError(f"{SPLIT} names over {MOST_SPLITS:,} splits.", "Store it as a field of another name.")
    splits, split = number_splits(names, split_of_sample)
    if UNASSIGNED in splits and UNASSIGNED not in corpus.splits:
        scan.findings.note(f"Samples to which the function gave no {SPLIT} went to `{UNASSIGNED}`.")
    has_sizes = all(name in samples.numbers for name in corpus.size_fields)
    mapped = replace(
        corpus, samples=samples, splits=splits, split=split, size_fields=corpus.size_fields if has_sizes else ()
    )
    return _with_classes_that_hold(mapped, corpus, parents, scan)


def _with_unchanged(samples: Samples, name: str, rows: Ints, source: Samples, parents: Ints) -> Samples:
    """Takes these rows of a field from the source, so that files which the function left alone are never copied."""
    field, of_source = (next(each for each in table.fields if each.name == name) for table in (samples, source))
    stored, originals = samples.values[name], source.values[name].take(parents[rows])
    order = np.arange(len(samples))
    order[rows] = len(samples) + np.arange(len(rows))
    column = Entries.concat([stored, originals]).take(order)
    return samples.with_field(of_source if 2 * len(rows) >= stored.present.sum() else field, column)


def _with_classes_that_hold(mapped: Corpus, source: Corpus, parents: Ints, scan: Scan) -> Corpus:
    """Names become classes. Numbers keep the source's class names only if the function changed none of them."""
    samples = mapped.samples
    kind = next((each.kind for each in samples.fields if each.name == LABEL), None)
    if scan.layout.label == "none" or kind not in ("int", "str", "json"):
        return replace(mapped, classes=())
    has_ids = LABEL_FIELD in source.samples.fields
    before = source.samples.numbers[LABEL].filled(NO_LABEL)[parents] if has_ids else np.full(len(parents), NO_LABEL)
    if kind == "int":
        labels = samples.numbers[LABEL].filled(NO_LABEL)
        mapped = replace(mapped, samples=with_labels(samples, labels), classes=())
        if not has_ids:
            return with_classes(mapped, source.classes) if source.classes else mapped
        if ((labels == before) | (labels == NO_LABEL)).all():
            return replace(mapped, classes=source.classes)
        if scan.map and scan.map.earlier_classes and scan.known_classes:
            scan.findings.note("The function changed labels. They are taken as ids of the dataset's classes.")
        elif source.classes:
            scan.findings.note(
                f"The function changed labels, so they are plain numbers, without the names {some_of(source.classes)}. "
                "To have classes, return the name of each sample's class as its label."
            )
        return mapped
    values = [
        None if label == NO_LABEL else source.classes[old] if source.classes and label == old else label
        for label, old in zip(column_values(samples, LABEL), before.tolist(), strict=True)
    ]
    if not all(isinstance(label, str | None) for label in values):
        return replace(mapped, classes=())
    name_of_sample, names = categorise(values)
    classes, labels = number_classes(names, name_of_sample)
    mapped = replace(mapped, samples=with_labels(samples, labels), classes=classes)
    return with_classes(mapped, scan.known_classes) if scan.layout.classes and not has_ids else mapped
