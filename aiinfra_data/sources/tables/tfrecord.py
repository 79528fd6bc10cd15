"""Reads the Examples of a TFRecord file as the rows of a table.

Every feature is a list, and text is bytes. A column takes the narrowest form that fits all its values: text before
bytes, and single values before lists. Each batch is judged alone, and `with_common_forms` makes them agree.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.files.values import batches, read_values
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.batches import Batch, batch_rows
from aiinfra_data.sources.tables.cells import Column, encode_value
from aiinfra_data.sources.tables.tf_example import Feature, NoExampleError, SequenceExampleError, parse_example
from aiinfra_data.sources.tables.tfrecord_files import read_records

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # Raw pixels may be valid UTF-8 too, but text has none of these.


def read_tfrecord(path: str, name: str, lists: Collection[str]) -> Iterator[Batch]:
    """Yields the rows in batches. The features that `lists` names stay lists, even if each has one value."""
    for batch in batch_rows(_examples(path, name)):
        columns = sorted(batch.items())  # Writers put the features in any order.
        yield {column: cells if column in lists else _narrowest(cells) for column, cells in columns}


def _examples(path: str, name: str) -> Iterator[dict[str, Feature | None]]:
    for number, record in enumerate(read_records(path, name)):
        try:
            yield parse_example(record)
        except NoExampleError as error:
            is_sequence = isinstance(error, SequenceExampleError)
            found = "a SequenceExample, whose feature_lists are not read" if is_sequence else "no tf.train.Example"
            remedy = "Parse the file with tf.data.TFRecordDataset and give pack() one dict for each record"
            raise SourceError(f"Record {number:,} of {one_line(name)} is {found}.", or_exclude(remedy, name)) from None


def _narrowest(cells: list[Any]) -> list[Any]:
    present = [cell for cell in cells if cell is not None]
    if any(len(cell) != 1 for cell in present):
        return cells
    if all(isinstance(cell, np.ndarray) for cell in present):
        if len({cell.dtype for cell in present}) > 1:
            return cells  # In arrays, integers and floats each keep their type.
        return [None if cell is None else cell.item() for cell in cells]
    if all(isinstance(cell, list) and _is_text(cell[0]) for cell in present):
        return [None if cell is None else cell[0].decode() for cell in cells]
    return [None if cell is None else cell[0] for cell in cells]


def _is_text(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(value)


def with_common_forms(pieces: Sequence[Samples], spool: Spool) -> list[Samples]:
    """Widens each field of these pieces to the form that it has in any other, as if they had been one batch."""
    forms: defaultdict[str, dict[str, Field]] = defaultdict(dict)
    for piece in pieces:
        for field in piece.fields:
            forms[field.name][field.kind] = field
    widened = []
    for piece in pieces:
        columns = [_widened(piece, field, forms[field.name], spool) for field in piece.fields]
        widened.append(piece.with_fields(filter(None, columns)))
    return widened


def _widened(piece: Samples, own: Field, forms: dict[str, Field], spool: Spool) -> tuple[Field, Column] | None:
    if own.is_number and "array" in forms:
        wide = Field(own.name, "array", dtype="<f4" if own.kind == "float" else "<i8", shape=(1,))
        numbers = piece.numbers[own.name].tolist()
        return wide, spool.add([None if each is None else np.array(each, wide.dtype).tobytes() for each in numbers])
    # A piece in which all lists of bytes are empty holds them as JSON.
    if own.kind in ("str", "bytes") and forms.keys() & {"list", "json"}:
        wide, entries = forms.get("list") or Field.list_of(own), piece.values[own.name]
        runs = (read_values(entries.take(rows)) for rows in batches(entries))
        lists = (spool.add([None if each is None else encode_value(wide, [each]) for each in run]) for run in runs)
        return wide, Entries.concat(list(lists))
    if own.kind == "str" and "bytes" in forms:
        return replace(own, kind="bytes", extension=forms["bytes"].extension), piece.values[own.name]
    return None
