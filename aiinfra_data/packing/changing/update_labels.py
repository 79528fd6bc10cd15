"""Turns the label column of a table of fixes into class ids. It never guesses whether digits are a name or an id."""

import difflib
from collections.abc import Sequence
from typing import Any

from aiinfra_data.dataset.fields import NO_LABEL
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.packing.changing.update_cells import UnfitCellError, as_integer
from aiinfra_data.sources.layout.spelling import as_name

_SHOWN = 5


def label_ids(
    cells: Sequence[Any], classes: tuple[str, ...], *, labels: str | None, add_classes: bool, may_name: bool
) -> tuple[list[int | None], tuple[str, ...]]:
    """Returns each cell's id, and the classes with the new ones at their end.

    `labels` says what digits are. `may_name` is false where samples have labels that no class name stands for.
    """
    ids = {name: number for number, name in enumerate(classes)}
    names = [None if cell is None else _spelled(cell, ids) for cell in cells]
    distinct = [name for name in dict.fromkeys(names) if name is not None]
    numbers = {name: number for name in distinct if (number := _as_id(name)) is not None}
    if labels is None:
        labels = _meaning_of_digits(numbers, ids, add_classes)
    if labels == "names":
        numbers = {name: number for name, number in numbers.items() if number == NO_LABEL and name not in ids}
    if classes and (wrong := [name for name, number in numbers.items() if not NO_LABEL <= number < len(classes)]):
        raise UsageError(
            f"These labels are no ids of the {len(classes):,} classes: {some_of(wrong)}.",
            f"Ids run from 0 to {len(classes) - 1}, and -1 is no label. If they are names, add --labels names.",
        )
    new = sorted(name for name in distinct if name not in numbers and name not in ids)
    if new and not classes and not (may_name and set(numbers.values()) <= {NO_LABEL}):
        raise UsageError(
            f"The dataset's labels are numbers with no class names, so these cannot be set: {some_of(new)}.",
            "Give whole numbers. To name the classes, pack the dataset anew with --classes FILE.",
        )
    if new and not add_classes:
        raise UsageError(
            f"These labels are no classes of the dataset: {some_of(_with_hints(new, classes), _SHOWN)}.",
            "Mend their spelling, or add --add-classes to make them new classes, at the end of the list.",
        )
    ids |= {name: number for number, name in enumerate(new, len(classes))}
    ids |= numbers
    return [None if name is None else ids[name] for name in names], (*classes, *new)


def _spelled(cell: Any, ids: dict[str, int]) -> str:
    name = as_name(cell)
    if name is None:
        raise UsageError(f"The label {one_line(repr(cell)):.80} is neither a name nor an id.", "Give one label a row.")
    if name not in ids and name != name.encode(errors="ignore").decode():
        raise UsageError(f"The label {one_line(name)} is not valid text.", "Save the table as UTF-8.")
    return name if name in ids else name.strip()


def _as_id(name: str) -> int | None:
    try:
        return as_integer(name)
    except UnfitCellError:
        return None


def _meaning_of_digits(numbers: dict[str, int], ids: dict[str, int], add_classes: bool) -> str:
    """Returns the one reading under which all the numbers of a column make sense."""
    numbers = {name: number for name, number in numbers.items() if number != NO_LABEL or name in ids}
    if not any(_as_id(name) is not None for name in ids) or all(ids.get(each) == numbers[each] for each in numbers):
        return "ids"
    could_be_ids = all(NO_LABEL <= number < len(ids) for number in numbers.values())
    could_be_names = add_classes or all(name in ids for name in numbers)
    if not could_be_ids:
        return "names"
    if not could_be_names and not any(name in ids for name in numbers):
        return "ids"
    name = min(numbers, key=lambda each: (ids.get(each) == numbers[each], each not in ids))
    by_id = "no label" if numbers[name] == NO_LABEL else f"the class {one_line(list(ids)[numbers[name]])}"
    raise UsageError(
        f"Some classes have numbers for names, so the label {name} could be a name, or the id of {by_id}.",
        "Say which they are: add --labels names or --labels ids.",
    )


def _with_hints(names: list[str], classes: tuple[str, ...]) -> list[str]:
    folded = {name.casefold(): name for name in classes}
    hinted = []
    for name in names[:_SHOWN]:
        close = difflib.get_close_matches(name.casefold(), folded, 1)
        hinted.append(f"{name} (did you mean {folded[close[0]]}?)" if close else name)
    return [*hinted, *names[_SHOWN:]]
