"""Labels samples by their folders: all of them, or those that a column leaves without a label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.folder_names import Path, guess_classes
from aiinfra_data.sources.layout.labels import (
    LABEL_FIELD,
    classes_of_ids,
    column_as_label,
    label_choice,
    note_unused_label_names,
    number_classes,
    with_label_set_aside,
    with_labels,
)
from aiinfra_data.sources.layout.spelling import column_called


class SampleFolders(NamedTuple):
    """Describes the folders that hold samples."""

    paths: list[Path]
    """Holds each folder's path without its split."""
    splits: list[str]
    of_sample: Ints
    """Holds each sample's index among the folders."""


class Labelled(NamedTuple):
    samples: Samples
    classes: tuple[str, ...]
    folder_classes: Sequence[str] = ()
    """Holds the class that each folder stands for, if the folders were asked."""
    folder_names: Sequence[str] = ()
    """Holds the same before `label_names` is applied, if the folders could give labels."""


def label_samples(samples: Samples, folders: SampleFolders, scan: Scan, *, may_guess: bool) -> Labelled:
    """Takes the labels from a column, the folders or both. With `may_guess`, folders need not be asked for."""
    labelled = _labelled(samples, folders, scan, may_guess)
    note_unused_label_names(samples, labelled.folder_names, scan)
    return labelled


def _labelled(samples: Samples, folders: SampleFolders, scan: Scan, may_guess: bool) -> Labelled:
    names = [field.name for field in samples.fields]
    column, from_folders = label_choice(scan.layout, names)
    # The column may be in an optional table that is not there.
    if from_folders and column and not column_called(column, names) and _has_optional_tables(scan):
        scan.findings.note(f"No table has the column {column}, so only the folders give labels.")
        column = None
    if from_folders and not column:
        labelled = _filled_from_folders(Labelled(with_label_set_aside(samples), ()), folders, scan, is_stated=True)
        return labelled if LABEL_FIELD in labelled.samples.fields else labelled._replace(samples=samples)
    labelled = Labelled(*column_as_label(samples, scan))
    if from_folders or (may_guess and scan.layout.label is None):
        return _filled_from_folders(labelled, folders, scan, is_stated=from_folders, column=column or LABEL)
    return labelled


def _has_optional_tables(scan: Scan) -> bool:
    return any(getattr(table, "optional", False) for table in scan.layout.tables)


def _filled_from_folders(
    labelled: Labelled, folders: SampleFolders, scan: Scan, *, is_stated: bool, column: str = LABEL
) -> Labelled:
    samples, classes = labelled.samples, labelled.classes
    given = np.full(len(samples), NO_LABEL)
    if LABEL_FIELD in samples.fields:
        given = samples.numbers[LABEL].filled(NO_LABEL)
    elif any(field.name == LABEL for field in samples.fields):
        if is_stated:
            raise UsageError(
                f"The column {column} holds neither names nor integers, so folders cannot fill its gaps.",
                "Give --label the column alone, or `folder`.",
            )
        return labelled
    unlabelled = given == NO_LABEL
    if not unlabelled.any():
        return labelled
    # Where the layout asks for both, the folders that the column labels whole need not look like classes.
    asked = np.flatnonzero(np.bincount(folders.of_sample[unlabelled])).tolist() if is_stated else None
    folder_classes = _classes_of_folders(folders, asked, scan)
    if not (is_stated or scan.known_classes) and len(set(folder_classes) - {""}) < 2:
        return Labelled(samples, classes, folder_classes)
    folder_names = folder_classes
    folder_classes = [name and scan.layout.label_names.get(name, name) for name in folder_names]
    in_class_folder = np.array([bool(name) for name in folder_classes])[folders.of_sample]
    if not (in_class_folder & unlabelled).any():
        return Labelled(samples, classes, folder_classes, folder_names)
    if not classes and not unlabelled.all():
        numbers = np.unique(given[~unlabelled]).tolist()
        are_alike = is_stated and not scan.layout.classes and all(map(str.isdecimal, filter(None, folder_classes)))
        classes = tuple(map(str, numbers)) if are_alike else classes_of_ids(numbers, column, scan)
        given = np.searchsorted(numbers, given)
    name_of_sample = np.where(unlabelled, folders.of_sample, len(folder_classes) + given)
    classes, labels = number_classes([*folder_classes, *classes], name_of_sample)
    _note_numbered_folders(classes, scan)
    return Labelled(with_labels(samples, labels), classes, folder_classes, folder_names)


def _classes_of_folders(folders: SampleFolders, asked: list[int] | None, scan: Scan) -> list[str]:
    """If only some folders are `asked` for, even a lone one is a class, and the others have none."""
    known = scan.known_classes
    if asked is None:
        return guess_classes(folders.paths, folders.splits, forced=False, known=known)
    paths, splits = [folders.paths[each] for each in asked], [folders.splits[each] for each in asked]
    classes = dict(zip(asked, guess_classes(paths, splits, forced=True, known=known), strict=True))
    return [classes.get(folder, "") for folder in range(len(folders.paths))]


def _note_numbered_folders(classes: tuple[str, ...], scan: Scan) -> None:
    are_numbers = all(name.isdecimal() and len(name) < 256 for name in classes)
    if are_numbers and not scan.layout.classes and list(map(int, classes)) != list(range(len(classes))):
        scan.findings.note(
            f"The class folders are numbers, but their ids follow the sorted names: {some_of(classes)} are 0, 1, 2... "
            "To use the numbers themselves, capture them as {label} with --field."
        )
