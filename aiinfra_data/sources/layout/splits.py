"""Gives the samples of any kind of source the splits that the layout describes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, number_splits
from aiinfra_data.sources.layout.renames import note_unused_renames
from aiinfra_data.sources.layout.spelling import as_name, column_called
from aiinfra_data.sources.tables.cells import column_values

MOST_SPLITS = 1000


def with_described_splits(corpus: Corpus, scan: Scan) -> Corpus:
    """Applies the split column, then `split_names`, then `other_split`, and counts the samples that still have none."""
    layout = scan.layout
    if layout.split_column or layout.split_names or layout.other_split:
        names, of_sample = ["" if name == UNASSIGNED else name for name in corpus.splits], corpus.split
        if layout.split_column:
            cells, cell_of_sample = _split_column(corpus.samples, layout.split_column)
            has_value = np.array([bool(cell) for cell in cells])[cell_of_sample]
            names, of_sample = [*names, *cells], np.where(has_value, len(names) + cell_of_sample, of_sample)
        used = {names[number] for number in np.unique(of_sample).tolist()}
        note_unused_renames("split_names", layout.split_names, used, scan)
        names = [layout.split_names.get(name, name) or layout.other_split or "" for name in names]
        splits, split = number_splits(names, of_sample)
        corpus = replace(corpus, splits=splits, split=split)
    if UNASSIGNED in corpus.splits and UNASSIGNED not in (layout.other_split, *layout.split_names.values()):
        count = (corpus.split == corpus.splits.index(UNASSIGNED)).sum()
        scan.findings.note(
            f"{count:,} samples are in no split, and went to `{UNASSIGNED}`. To name their split, add --other-split."
        )
    return corpus


def _split_column(samples: Samples, wanted: str) -> tuple[Sequence[str], Ints]:
    """Returns the column's distinct cells as names, and each sample's index among them."""
    columns = [field.name for field in samples.fields if field.kind != "bytes"]
    name = column_called(wanted, columns)
    if name is None:
        among = f", or one of the columns: {some_of(columns, 50)}" if columns else ", or join a table that has it"
        raise UsageError(
            f"There is no column {wanted!r} to take the splits from.", f"Give --splits none, a folder level{among}."
        )
    of_sample, cells = categorise("" if value is None else as_name(value) for value in column_values(samples, name))
    if None in cells or len(cells) > MOST_SPLITS:
        raise UsageError(
            f"The column {one_line(name)} cannot give the splits.",
            f"Give --splits a column of names or whole numbers, with at most {MOST_SPLITS:,} different ones.",
        )
    return [(cell or "").strip() for cell in cells], of_sample
