"""Makes the `label` field and the list of classes."""

import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError, one_line, some_of
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.renames import note_unused_renames
from aiinfra_data.sources.layout.spelling import as_name, column_called
from aiinfra_data.sources.tables.cells import column_values
from aiinfra_data.sources.tables.text import encoding_of
from aiinfra_data.stores import Location

LABEL_FIELD = Field(LABEL, "int")
MINUS_ONE_ADVICE = "Readers take -1 for no label. To keep the column as it is, pack with: --label none"
_LONGEST_NUMBER = 20
_FOLDER_AND = "folder+"


def with_labels(samples: Samples, labels: Ints) -> Samples:
    return samples.with_field(LABEL_FIELD, np.ma.MaskedArray(labels.astype(np.int64, copy=False)))


def number_classes(names: Sequence[str | None], name_of_sample: Ints) -> tuple[tuple[str, ...], Ints]:
    """Returns the sorted classes and each sample's id. An empty name is no label."""
    used = np.flatnonzero(np.bincount(name_of_sample, minlength=len(names))).tolist()
    classes = tuple(sorted({name for number in used if (name := names[number])}))
    ids: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    return classes, np.array([ids.get(name, NO_LABEL) for name in names], np.int64)[name_of_sample]


def label_choice(layout: Layout, columns: Collection[str]) -> tuple[str | None, bool]:
    """Returns the column that the layout names for the label, if any, and whether it asks for the folders."""
    choice = layout.label
    if choice in (None, "none", "folder"):
        return None, choice == "folder"
    if choice and choice.startswith(_FOLDER_AND) and not column_called(choice, columns):
        return choice.removeprefix(_FOLDER_AND), True
    return choice, False


def promote_label(samples: Samples, scan: Scan) -> tuple[Samples, tuple[str, ...]]:
    """Makes a column the label, where folders have no say in it."""
    note_unused_label_names(samples, (), scan)
    return column_as_label(samples, scan)


def note_unused_label_names(samples: Samples, folder_names: Collection[str], scan: Scan) -> None:
    """Takes the samples before their column became the label, and the folders that gave labels."""
    if scan.layout.label_names:
        fields = {field.name: field for field in samples.fields}
        choice, from_folders = label_choice(scan.layout, fields)
        has_column = column_called(choice, fields) if choice else not from_folders and scan.layout.label != "none"
        name = _label_column(choice, fields) if has_column else None
        given = {_name_of(value) for value in _label_values(samples, fields[name])} if name else set()
        names = {*filter(None, given), *folder_names} - {str(NO_LABEL)}.difference(scan.layout.label_names)
        note_unused_renames("label_names", scan.layout.label_names, names, scan)


def column_as_label(samples: Samples, scan: Scan) -> tuple[Samples, tuple[str, ...]]:
    """Makes a column the label: integers stay as they are, and names become classes."""
    fields = {field.name: field for field in samples.fields}
    choice, _ = label_choice(scan.layout, fields)
    name = None if scan.layout.label == "none" else _label_column(choice, fields)
    if name is None:
        return samples, ()
    kind, is_asked = fields[name].kind, choice is not None
    if name != LABEL:
        samples = with_label_set_aside(samples)
    values, are_renamed = _with_label_names(_label_values(samples, fields[name]), samples, scan)
    integers = [NO_LABEL if value is None else _as_integer(value, asked=is_asked) for value in values]
    if kind == "json" and {bool, int} <= set(map(type, values)):
        integers = [None]  # As ids, `true` and 1 could no longer be told apart.
    if kind == "bool" and not are_renamed:
        scan.findings.note(f"The truth values of {name} became the labels 0 (false) and 1 (true).")
    # A file stays a field, so that `unpack` can give it back.
    rest = samples if kind == "bytes" else samples.without_field(name)
    if name == LABEL and rest is samples and samples.values[name].names.lengths.any():
        rest = _renamed(samples, LABEL, free_name("label_file", fields))
    if values and None not in integers:
        _name_minus_ones(samples, np.array(integers), sum(value is None for value in values), scan)
        _note_numbered_classes(set(integers) - {NO_LABEL}, scan)
        return with_labels(rest, np.array(integers)), ()
    if kind == "str" or are_renamed:
        name_of_sample, names = categorise(values)
        classes, labels = number_classes(names, name_of_sample)
        return with_labels(rest, labels), classes
    return (_renamed(samples, name, LABEL) if is_asked else samples), ()


def _label_column(choice: str | None, fields: Mapping[str, Field]) -> str | None:
    if choice is not None:
        if (name := column_called(choice, fields)) is None:
            raise UsageError(
                f"There is no column {choice!r} to take the label from.",
                f"Give --label one of the fields: {some_of(list(fields), 50)}.",
            )
        return name
    if LABEL in fields:
        return LABEL
    return "cls" if "cls" in fields and fields["cls"].kind == "bytes" else None  # WebDataset calls it `cls`.


def _label_values(samples: Samples, field: Field) -> list[Any]:
    """Returns no values if they are too large to be labels."""
    name = field.name
    is_small = name in samples.numbers or field.kind == "str" or samples.values[name].size.max() <= _LONGEST_NUMBER
    return list(column_values(samples, name)) if is_small else []


def _name_of(value: Any) -> str | None:
    return as_name(_as_integer(value, asked=True) if isinstance(value, bytes) else value)


def _note_numbered_classes(labels: Collection[int | None], scan: Scan) -> None:
    """Integers are ids, which may surprise where they are also the names of other classes."""
    ids = {name: number for number, name in enumerate(scan.known_classes)}
    if scan.layout.classes and all(str(label) in ids for label in labels):
        for label in sorted(label for label in labels if label is not None and 0 <= label < len(ids)):
            if ids[str(label)] != label:
                scan.findings.note(
                    f"The labels are taken for ids, so the label {label} is the class "
                    f"{one_line(scan.known_classes[label])}, and not the class {label}. "
                    f"""If they are names, add: --layout '{{label_names = {{{label} = "{label}"}}}}'"""
                )
                return


def _with_label_names(values: list[Any], samples: Samples, scan: Scan) -> tuple[list[Any], bool]:
    """Applies `label_names`, and says whether that made names of all the values."""
    renames = scan.layout.label_names
    if not renames:
        return values, False
    of_sample, old = categorise(map(_name_of, values))
    used = [renames[name] for name in old if name is not None and name in renames]
    if not used:
        return values, False
    new = [None if name is None else renames.get(name, "" if name == str(NO_LABEL) else name) or None for name in old]
    if len(set(new)) < len(new) or "" in used:
        _report_loss(
            samples, np.arange(len(samples)), "label_names leaves the dataset without some of its labels", scan
        )
    if not any(used):  # Labels are only taken away, so integers stay integers.
        gone = [name in renames for name in old]
        return [None if gone[number] else value for value, number in zip(values, of_sample.data, strict=True)], False
    if None in old and any(
        value is not None and old[n] is None for value, n in zip(values, of_sample.data, strict=True)
    ):
        raise UsageError(
            "Some labels are neither names nor whole numbers, so label_names cannot make classes of them.",
            "Give --label another column, or leave label_names out.",
        )
    return [new[number] for number in of_sample.data], True


def classes_of_ids(ids: list[int], column: str | None, scan: Scan) -> tuple[str, ...]:
    """Returns the class that each number stands for. Only `--classes` can say how numbers relate to names."""
    if not scan.layout.classes:
        readings = [Reading("Only folders give labels", ("--label", "folder"))]
        if column:
            readings.append(Reading("Only numbers do", ("--label", column)))
        raise AmbiguousSourceError(
            "Some samples have a number for a label, and the others a name. Which number is which class? "
            "Give --classes FILE, with the names in the order of their numbers from 0, or choose:",
            readings,
        )
    classes = scan.known_classes
    if max(ids) >= len(classes) or min(ids) < 0:
        raise SourceError(
            f"Labels run from {min(ids)} to {max(ids)}, past the {len(classes):,} classes.", "Ids start at 0."
        )
    return tuple(classes[number] for number in ids)


def _name_minus_ones(samples: Samples, labels: Ints, missing: int, scan: Scan) -> None:
    """Tells the user of labels that are -1 in the source, and tells `verify` if missing ones merge with them."""
    rows = np.flatnonzero(labels == NO_LABEL)
    given = len(rows) - missing
    if not given:
        return
    text = f"{given:,} samples have the label -1 in the source"
    if missing:
        text += f", and {missing:,} have no label and get -1 too, so the two cannot be told apart"
        _report_loss(samples, rows, "the dataset does not tell a missing label from the label -1", scan)
    scan.findings.note(f"{text}. {MINUS_ONE_ADVICE}")


def _report_loss(samples: Samples, rows: Ints, reason: str, scan: Scan) -> None:
    """Tells `verify` that the tables of these samples hold more than the dataset."""
    # Samples that are files get their labels from other files, which still show the difference.
    if not any(entries.names.lengths.any() for entries in samples.values.values()):
        for table in dict.fromkeys(key.rpartition("/")[0] for key in samples.keys.take(rows).texts()):
            scan.findings.pack_partly(Skip(table, reason))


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
