"""Makes fields of the lists of files that samples have, and leaves out the samples whose lists have holes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.file_lists import lists_of_files
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.extras import other_rows
from aiinfra_data.sources.layout.grouping import extension_of
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.origin import Origin

_IN_BAD_SAMPLE = "in a sample whose list lacks a file"


def field_of_listed_files(name: str, lists: ListedRows, listing: Listing, scan: Scan) -> tuple[Field, Entries]:
    item = Field(name, "bytes", extension_of(listing, lists.rows))
    files = listing.files.take(lists.rows)
    if empty := files.names.take(files.size == 0).texts():
        scan.findings.note(f"{len(empty):,} files in the lists of {name} are empty: {some_of(empty)}.")
    entries = lists_of_files(files, lists.counts, scan.framing)
    return Field.list_of(item, scan.framing.name), entries


def without_holes(corpus: Corpus, origin: Origin, lists: Mapping[str, ListedRows], scan: Scan) -> Corpus:
    """Treats a sample whose list lacks a file as bad, since a shorter list would be a wrong one."""
    holes = {sample: f"its list {name} {why}" for name, each in lists.items() for sample, why in each.holes.items()}
    if not holes:
        return corpus
    skips = [Skip(corpus.samples.keys.text(sample), why) for sample, why in sorted(holes.items())]
    scan.reject(skips)
    kept = np.delete(np.arange(len(corpus.samples)), list(holes))
    if not len(kept):
        raise SourceError(f"No sample has all its files:\n{describe_files(skips)}", "Add the files, or mend the paths.")
    rest = replace(
        origin,
        key_files=origin.key_files if origin.pieces else origin.key_files[kept],
        file_fields={name: rows[kept] for name, rows in origin.file_fields.items()},
        listed=[each.take(kept).rows for each in lists.values()],
    )
    lost = np.setdiff1d(other_rows(origin.listing, *rest.used), other_rows(origin.listing, *origin.used))
    scan.findings.leave_out(Skip(name, _IN_BAD_SAMPLE) for name in origin.listing.files.names.take(lost).texts())
    splits, split = number_splits(corpus.splits, corpus.split[kept])
    samples = corpus.samples.take(kept)
    return replace(corpus, samples=samples, splits=splits, split=split, packed=corpus.packed - len(lost), origin=rest)
