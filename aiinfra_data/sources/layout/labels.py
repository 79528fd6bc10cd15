"""Makes the `label` field and the list of classes."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, UsageError, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.tables.cells import column_values
from aiinfra_data.sources.tables.text import encoding_of
from aiinfra_data.stores import Location

LABEL_FIELD = Field(LABEL, "int")
MINUS_ONE_ADVICE = "Readers take -1 for no label. To keep the column as it is, pack with: --label none"
_LONGEST_NUMBER = 20


def with_labels(samples: Samples, labels: Ints) -> Samples:
    return samples.with_field(LABEL_FIELD, np.ma.MaskedArray(labels.astype(np.int64, copy=False)))


def number_classes(names: Sequence[str | None], name_of_sample: Ints) -> tuple[tuple[str, ...], Ints]:
    """Returns the sorted classes and each sample's id. An empty name is no label."""
    used = np.flatnonzero(np.bincount(name_of_sample, minlength=len(names))).tolist()
    classes = tuple(sorted({name for number in used if (name := names[number])}))
    ids: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    return classes, np.array([ids.get(name, NO_LABEL) for name in names], np.int64)[name_of_sample]


def promote_label(samples: Samples, scan: Scan) -> tuple[Samples, tuple[str, ...]]:
    """Makes a column the label: integers stay as they are, and names become classes."""
    choice = scan.layout.label
    fields = {field.name: field for field in samples.fields}
    if choice == "none":
        return samples, ()
    if choice not in (None, "folder", *fields):
        raise UsageError(
            f"There is no column {choice!r} to take the label from.",
            f"Give --label one of the fields: {some_of(list(fields), 50)}.",
        )
    name = next((name for name in (choice, LABEL) if name in fields), None) or "cls"  # WebDataset calls it `cls`.
    if name not in fields or (name == "cls" and choice != name and fields[name].kind != "bytes"):
        return samples, ()
    if name != LABEL:
        samples = with_label_set_aside(samples)
    small = name in samples.numbers or fields[name].kind == "str" or samples.values[name].size.max() <= _LONGEST_NUMBER
    values = list(column_values(samples, name)) if small else []
    integers = [NO_LABEL if value is None else _as_integer(value, asked=name == choice) for value in values]
    if fields[name].kind == "json" and {bool, int} <= set(map(type, values)):
        integers = [None]  # As ids, `true` and 1 could no longer be told apart.
    if fields[name].kind == "bool":
        scan.findings.note(f"The truth values of {name} became the labels 0 (false) and 1 (true).")
    # A file stays a field, so that `unpack` can give it back.
    rest = samples if fields[name].kind == "bytes" else samples.without_field(name)
    if values and None not in integers:
        _name_minus_ones(samples, np.array(integers), sum(value is None for value in values), scan)
        if name == LABEL and rest is samples and samples.values[name].names.lengths.any():
            rest = _renamed(samples, LABEL, free_name("label_file", fields))
        return with_labels(rest, np.array(integers)), ()
    if fields[name].kind == "str":
        name_of_sample, names = categorise(values)
        classes, labels = number_classes(names, name_of_sample)
        return with_labels(rest, labels), classes
    return (_renamed(samples, name, LABEL) if name == choice else samples), ()


def _name_minus_ones(samples: Samples, labels: Ints, missing: int, scan: Scan) -> None:
    """Tells the user of labels that are -1 in the source, and tells `verify` if missing ones merge with them."""
    rows = np.flatnonzero(labels == NO_LABEL)
    given = len(rows) - missing
    if not given:
        return
    text = f"{given:,} samples have the label -1 in the source"
    if missing:
        text += f", and {missing:,} have no label and get -1 too, so the two cannot be told apart"
    scan.findings.note(f"{text}. {MINUS_ONE_ADVICE}")
    # Samples that are files get their labels from other files, which still show the difference.
    if missing and not any(entries.names.lengths.any() for entries in samples.values.values()):
        for table in dict.fromkeys(key.rpartition("/")[0] for key in samples.keys.take(rows).texts()):
            scan.findings.pack_partly(Skip(table, "the dataset does not tell a missing label from the label -1"))


def with_label_set_aside(samples: Samples) -> Samples:
    """Renames a field called `label`, so that it is not lost when the labels come from elsewhere."""
    names = {field.name for field in samples.fields}
    return _renamed(samples, LABEL, free_name("original_label", names)) if LABEL in names else samples


def read_classes(path: Location, note: Callable[[str], None]) -> tuple[str, ...]:
    try:
        with open(path, "rb") as file:
            content = file.read()
        lines = io.StringIO(content.decode(encoding_of(content)).rstrip(), newline=None)
    except (OSError, UnicodeError) as error:
        stop_on_machine_trouble(error, str(path))
        raise UsageError(
            f"Cannot read the classes in {path}: {error}.", "Give --classes a UTF-8 file with one name a line."
        ) from None
    names = [line.strip() for line in lines]
    if "" in names:
        note(f"Line {names.index('') + 1:,} of {path} is blank, and takes no id. To keep an id unused, give it a name.")
    classes = tuple(filter(None, names))
    if not classes or len(set(classes)) < len(classes):
        raise UsageError(
            f"{path} is empty, or names a class twice.", "Give --classes each class once, on a line of its own."
        )
    return classes


def with_classes(corpus: Corpus, classes: tuple[str, ...]) -> Corpus:
    """Renumbers named classes to follow this list. Plain integers are taken to be its ids already."""
    if LABEL_FIELD not in corpus.samples.fields:
        return replace(corpus, classes=classes)
    labels = corpus.samples.numbers[LABEL].filled(NO_LABEL)
    if corpus.classes:
        ids = {name: number for number, name in enumerate(classes)}
        unknown = [name for name in corpus.classes if name not in ids]
        labels = np.array([*(ids.get(name, NO_LABEL) for name in corpus.classes), NO_LABEL])[labels]
    else:
        unknown = [str(label) for label in np.unique(labels) if not NO_LABEL <= label < len(classes)]
    if unknown:
        raise SourceError(
            f"These labels are not among the {len(classes):,} classes: {some_of(unknown)}.",
            "Give --classes a file that names every class, one a line. The first line is id 0.",
        )
    return replace(corpus, samples=with_labels(corpus.samples, labels), classes=classes)


def _as_integer(value: Any, asked: bool) -> int | None:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return int(value) if re.fullmatch(rb"\s*-?\d{1,18}\s*", value) else None
    is_whole = isinstance(value, int) or (asked and isinstance(value, float) and value.is_integer())
    return int(value) if is_whole and -(2**63) <= value < 2**63 else None


def _renamed(samples: Samples, old: str, new: str) -> Samples:
    field = next(field for field in samples.fields if field.name == old)
    column = samples.numbers[old] if field.is_number else samples.values[old]
    return samples.without_field(old).with_field(replace(field, name=new), column)
