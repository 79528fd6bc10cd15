"""Finds the files that rows list in the columns of `--list`, where the rows are the samples."""

import posixpath
from collections.abc import Sequence
from itertools import islice

from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.listed_names import FileFinder, columns_of_paths
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.origin import Piece
from aiinfra_data.sources.tables.cells import column_values


def files_listed_by_rows(
    samples: Samples, pieces: Sequence[Piece], listing: Listing, scan: Scan
) -> dict[str, ListedRows]:
    """Returns the files that each sample lists, by column.

    The samples are those of the pieces, end to end.
    """
    texts = [field.name for field in samples.fields if field.kind in ("str", "json")]
    columns = columns_of_paths(texts, lambda name: column_values(samples, name), scan)
    if not columns:
        return {}
    finder, lists = FileFinder(listing, scan), {}
    for column in columns:
        cells, parts = column_values(samples, column), []
        for table, _, count, split in pieces:
            own = islice(cells, count)
            parts.append(finder.lists(own, column=column, table=table, folder=posixpath.dirname(table), split=split))
        lists[column] = ListedRows.concat(parts)
    return lists
