"""Makes one list of classes from the lists that several Parquet or Arrow files bring."""

from collections.abc import Mapping, Sequence

import numpy as np

from aiinfra_data.dataset.fields import NO_LABEL, Field
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.kinds.row_reading import TableContent

_ADVICE = "Pack the files apart, or add --label none to keep the numbers as they are."


def with_common_classes(
    files: Sequence[TableContent], column: str, given: tuple[str, ...]
) -> tuple[list[Samples], tuple[str, ...]]:
    """Returns the samples of each file and the classes. Labels are renumbered only if the files' lists differ.

    `given` holds the classes of `--classes`, which name the labels of a file that has no list.
    """
    if not any(column in file.class_lists for file in files):
        return [file.samples for file in files], ()
    lists = [file.class_lists.get(column) or _classes_without_list(file, column, given) for file in files]
    distinct = list(dict.fromkeys(filter(None, lists)))
    if len(distinct) == 1:
        return [file.samples for file in files], distinct[0]
    classes = tuple(dict.fromkeys(name for names in distinct for name in names))
    ids = {name: number for number, name in enumerate(classes)}
    return [_renumbered(file, column, names, ids) for file, names in zip(files, lists, strict=True)], classes


def _classes_without_list(file: TableContent, column: str, given: tuple[str, ...]) -> tuple[str, ...]:
    samples = file.samples
    has_numbers = column in samples.numbers and (samples.numbers[column].filled(NO_LABEL) != NO_LABEL).any()
    if not has_numbers and column not in samples.values:
        return ()
    if not (given and has_numbers):
        raise SourceError(
            f"Other files name the classes of the column {one_line(column)}, but {one_line(file.name)} does not.",
            f"Give --classes a file that names its labels, one a line. {_ADVICE}",
        )
    return given


def _renumbered(file: TableContent, column: str, names: tuple[str, ...], ids: Mapping[str, int]) -> Samples:
    field = next((field for field in file.samples.fields if field.name == column), None)
    if field is None or not names:
        return file.samples
    problem = f"The files list different classes, and {one_line(file.name)}"
    if field != Field(column, "int") or len(set(names)) < len(names):
        raise SourceError(f"{problem} names a class twice, or has labels that are not integers.", _ADVICE)
    labels = file.samples.numbers[column]
    numbers = labels.filled(NO_LABEL)
    unknown = np.unique(numbers[(numbers < NO_LABEL) | (numbers >= len(names))])
    if len(unknown):
        raise SourceError(f"{problem} has no name for the labels {some_of(list(map(str, unknown)))}.", _ADVICE)
    new_ids = np.array([*(ids[name] for name in names), NO_LABEL], np.int64)
    return file.samples.with_field(field, np.ma.MaskedArray(new_ids[numbers], np.ma.getmaskarray(labels)))
