"""Joins by row the files that hold different fields of the same samples, such as x_train.npy and y_train.npy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.sources.layout.array_names import FileName, parse_name

_MOST_LEFT_OUT = 0.05
_CHOOSE = "Choose the arrays with --field, such as --field 'x=/x_{split}', or leave files out with --exclude."


@dataclass(frozen=True, eq=False)
class Part:
    """Holds what one file gives to one split."""

    file: str
    samples: Samples
    split: str
    """It is empty if the split is left to the path of the file."""
    is_one_array: bool = False
    has_rows: bool = True
    """It is false if each value is a whole array."""

    @cached_property
    def name(self) -> FileName:
        return parse_name(self.file)

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(field.name for field in self.samples.fields)

    @cached_property
    def bytes(self) -> int:
        return int(self.samples.payload().sum()) + len(self.samples) * len(self.samples.numbers)

    @property
    def any_split(self) -> str:
        return self.split or self.name.split


def join_by_row(parts: Sequence[Part], *, chosen: bool, optional: Collection[str] = ()) -> list[list[Part]]:
    """Returns the parts that form samples together. The first of each list gives the keys.

    Unless patterns have `chosen` the arrays, small ones that fit no others, such as class names, are in no list.
    Samples may lack the `optional` fields.
    """
    if _are_stacked(parts, chosen):
        return [[part] for part in parts]
    if not chosen:
        parts = _without_strays(parts)
    keys: list[Callable[[Part], Hashable]] = [
        lambda part: part.name.folder,
        lambda part: part.name.numbers,
        lambda part: part.name.rest,
    ]
    by_split = _grouped(parts, lambda part: part.any_split)
    if not chosen:
        by_split = [each for members in by_split for each in _grouped(members, keys[0])]
    groups = [sorted(group, key=lambda part: -part.bytes) for members in by_split for group in _paired(members, keys)]
    for group in groups:
        _require_same_rows(group)
        if not chosen:
            _require_one_set(group)
    _require_full(groups, optional)
    return groups


def joined_samples(group: Sequence[Part], order: Sequence[str]) -> Samples:
    """Puts the fields that `order` names first, and the others in the order of their files' names."""
    if len(group) == 1:
        return group[0].samples
    parts = sorted(group, key=lambda part: part.file)
    columns = [(field, part.samples.column(field)) for part in parts for field in part.samples.fields]
    columns.sort(key=lambda column: order.index(column[0].name) if column[0].name in order else len(order))
    return Samples.of(group[0].samples.keys, columns)


def _grouped(parts: Iterable[Part], key: Callable[[Part], Hashable]) -> list[list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return list(groups.values())


def _are_stacked(parts: Sequence[Part], chosen: bool) -> bool:
    """Files that share a field are stacked, unless their names say that they hold different things."""
    versions = {part.fields for part in parts}
    if len(versions) == 1 or len({part.file for part in parts}) == 1:
        return True
    if chosen or not frozenset.intersection(*versions):
        return False
    return frozenset.union(*versions) in versions or len({part.name.role for part in parts} - {""}) < 2


def _without_strays(parts: Sequence[Part]) -> list[Part]:
    """Leaves out small arrays that have no split, no role and no partner, such as mean.npy or label_names.npy."""
    largest = max(parts, key=lambda part: part.bytes)
    mains = {(part.any_split, len(part.samples)) for part in parts if part.fields & largest.fields}

    def is_stray(part: Part) -> bool:
        is_named_as_data = part.any_split or part.name.ends_in_role or not part.is_one_array
        return not is_named_as_data and ("", len(part.samples)) not in mains

    if sum(part.bytes for part in parts if is_stray(part)) > _MOST_LEFT_OUT * sum(part.bytes for part in parts):
        return list(parts)
    return [part for part in parts if not is_stray(part)]


def _paired(parts: list[Part], keys: Sequence[Callable[[Part], Hashable]]) -> list[list[Part]]:
    """Tells the parts apart by one key after another, until no group has a field twice."""
    twice = [field for field, count in Counter(field for part in parts for field in part.fields).items() if count > 1]
    if not twice:
        return [parts]
    if not keys:
        files = [part.file for part in parts if min(twice) in part.fields]
        raise UsageError(
            f"It is unclear which files belong together: {some_of(files)} each give {one_line(min(twice))}.",
            _CHOOSE,
        )
    return [group for members in _grouped(parts, keys[0]) for group in _paired(members, keys[1:])]


def _require_same_rows(group: Sequence[Part]) -> None:
    if len(group) > 1 and not all(part.has_rows for part in group):
        raise UsageError(
            f"{some_of([part.file for part in group])} hold different fields, but only rows are joined across files.",
            _CHOOSE,
        )
    if other := next((part for part in group if len(part.samples) != len(group[0].samples)), None):
        shapes = [field.shape for field in group[0].samples.fields]
        hint = ""
        if any(len(other.samples) in shape for shape in shapes):
            hint = "If the samples lie on another axis than the first, move it there with numpy.moveaxis. "
        raise UsageError(
            one_line(
                f"{group[0].file} has {len(group[0].samples):,} rows and {other.file} has {len(other.samples):,}, "
                "so they cannot be joined by row."
            ),
            hint + _CHOOSE,
        )


def _require_one_set(group: Sequence[Part]) -> None:
    """Equal lengths alone do not show that x_000 goes with y_001, or cat_x and cat_y with dog_x and dog_y."""
    numberings = {part.name.numbers for part in group} - {()}
    sets = [each for each in _grouped(group, lambda part: part.name.rest) if len(each) > 1]
    # Like arrays whose names have no role, such as cat_train and dog_train, may as well be stacked.
    forms = {replace(field, name="") for part in group for field in part.samples.fields}
    are_alike = len(group) > len(forms) == 1 and all(part.is_one_array and not part.name.role for part in group)
    if len(numberings) > 1 or len(sets) > 1 or are_alike:
        raise UsageError(f"It is unclear which of {some_of([part.file for part in group])} belong together.", _CHOOSE)


def _require_full(groups: Sequence[Sequence[Part]], optional: Collection[str]) -> None:
    """Every sample has the largest field, and those of one split have the same fields. A split may lack labels."""
    largest = max((group[0] for group in groups), key=lambda part: part.bytes)
    fields_of_split: defaultdict[str, set[str]] = defaultdict(set)
    for group in groups:
        fields_of_split[group[0].any_split].update(*(part.fields for part in group))
    for group in groups:
        own = {field for part in group for field in part.fields}
        lacking = fields_of_split[group[0].any_split] - own if own & largest.fields else largest.fields
        if missing := sorted(set(lacking) - set(optional)):
            raise UsageError(
                f"No file gives {some_of(missing)} for the rows of {some_of([part.file for part in group])}, "
                "so those samples would be half empty.",
                _CHOOSE,
            )
