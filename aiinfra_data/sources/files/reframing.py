"""Joins the items of lists in another way."""

from dataclasses import replace

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import FRAMINGS, Framing
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.sources.files.file_lists import FileLists, in_framing
from aiinfra_data.sources.files.values import batches, read_values
from aiinfra_data.sources.scratch import Spool


def reframed(field: Field, entries: Entries, wanted: Framing, spool: Spool) -> Entries:
    """Returns the same lists, with their names, in the wanted framing."""
    own = FRAMINGS[field.framing]
    if own is wanted:
        return entries
    if all(isinstance(place, FileLists) for place in entries.places):
        return in_framing(entries, own, wanted)
    pieces = [
        spool.add(
            [None if value is None else wanted.join(own.split(value)) for value in read_values(entries.take(rows))]
        )
        for rows in batches(entries)
    ]
    return replace(Entries.concat(pieces), names=entries.names)
