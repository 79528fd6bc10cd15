"""Defines `Mix`, which names several datasets and the share of each."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from numbers import Real
from os import PathLike
from typing import Literal, NamedTuple, NoReturn

from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.reading.random_access import PackedDataset
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.reading.view import View
from aiinfra_data.stores import Location, StorageOptions

_WHOLE_WEIGHT = 2**40
_MOST_SAMPLES = 10**15
_EXAMPLE = "For example: Mix([(web, 0.7), (code, 0.3)])."


class Ingredient(NamedTuple):
    view: View
    transform: Transform | None
    weight: int
    """This is the share as a whole number, so that every rank works out the same order."""
    labels: dict[int, int] | None
    """Gives the mix's number for each of the source's class numbers, if they differ."""


class Mix:
    """Is read by a `ShardReader` in place of one dataset. Every batch holds each source's share.

    Args:
        sources: Pairs of a dataset and its share. A dataset is a `PackedDataset`, a view, a folder or a URL. The shares
            need not add up to 1. A sample's `__source__` is the number of its pair, from 0.
        samples: The length of an epoch, over all ranks. By default it is the sum of the sources' lengths.
        classes: Maps unlike class lists by name. It is "union", or the names in the order of the labels to give.
        storage_options: The settings with which the URLs among the sources are reached. A `PackedDataset` has its own.

    Attributes:
        classes: The names of the classes, in the order of their labels.
        fields: The names of the fields of all sources.
        shares: Each source's share of the samples. They add up to 1.
    """

    def __init__(
        self,
        sources: Iterable[tuple[PackedDataset | Location, float]],
        /,
        *,
        samples: int | None = None,
        classes: Literal["union"] | Sequence[str] | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        pairs = [_checked_pair(pair, storage_options) for pair in sources]
        total = sum(share for _, share in pairs)
        if not total:
            raise UsageError("A mix needs a source whose share is above 0.", _EXAMPLE)
        self._samples = sum(len(data) for data, _ in pairs) if samples is None else _checked_length(samples)
        labelled = {number: data for number, (data, _) in enumerate(pairs) if LABEL in data.fields}
        self.classes = _common_classes(labelled, classes)
        self.fields = list(dict.fromkeys(name for data, _ in pairs for name in data.fields))
        self.shares = [float(share / total) for _, share in pairs]
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.ingredients = tuple(
            Ingredient(
                view=data.view,
                transform=data.transform,
                weight=round(share / total * _WHOLE_WEIGHT),
                labels=dict(enumerate(map(numbers.__getitem__, data.classes)))
                if number in labelled and data.classes != self.classes
                else None,
            )
            for number, (data, share) in enumerate(pairs)
        )
        """This is for the reader, and is no part of the public interface."""

    def __len__(self) -> int:
        """Counts the samples of an epoch, over all ranks."""
        return self._samples

    def __iter__(self) -> NoReturn:
        raise UsageError("A Mix has no order of its own.", "Iterate over ShardReader(mix).")

    def __repr__(self) -> str:
        urls = (each.view.dataset.url for each in self.ingredients)
        return f"Mix({list(zip(urls, self.shares, strict=True))}, samples={len(self)})"


def _checked_pair(pair: object, options: StorageOptions | None) -> tuple[PackedDataset, Fraction]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UsageError(f"A source of a mix is {pair!r}, and not a dataset with its share.", _EXAMPLE)
    data, share = pair
    if isinstance(data, str | PathLike):
        data = PackedDataset(data, storage_options=options)
    if not isinstance(data, PackedDataset):
        raise UsageError(
            f"A source of a mix is a {type(data).__name__}.",
            "Give a PackedDataset, a view or a URL. For a mix of mixes, list all their sources in one.",
        )
    if not isinstance(share, Real) or not 0 <= float(share) < math.inf:
        raise UsageError(f"The share of {data.view.dataset.url} is {share!r}.", "Give a number of 0 or more.")
    if not len(data):
        raise UsageError(f"The view of {data.view.dataset.url} has no samples.", "Leave it out of the mix.")
    return data, Fraction(str(float(share)))  # Through its text, 0.1 is exactly a tenth.


def _checked_length(samples: int) -> int:
    if not (isinstance(samples, Real) and 1 <= samples <= _MOST_SAMPLES and samples == int(samples)):
        raise UsageError(f"samples is {samples!r}.", f"Give a whole number from 1 to {_MOST_SAMPLES:,}.")
    return int(samples)


def _common_classes(labelled: dict[int, PackedDataset], wanted: str | Sequence[str] | None) -> list[str]:
    named = {number: data.classes for number, data in labelled.items() if data.classes}
    first = next(iter(named), None)
    if first is not None and (nameless := [number for number in labelled if number not in named]):
        raise UsageError(
            f"Source {first} of the mix has class names, and the labels of source {nameless[0]} have none.",
            "Pack that one with --classes, or leave its label out with PackedDataset(url, fields=[...]).",
        )
    every_name = list(dict.fromkeys(name for names in named.values() for name in names))
    if wanted is None:
        if first is not None and (others := [number for number in named if named[number] != named[first]]):
            raise UsageError(
                f"Sources {first} and {others[0]} of the mix have unlike classes: {some_of(named[first])} against "
                f"{some_of(named[others[0]])}. One number would stand for two classes.",
                "Map them by name with classes='union', or with a list of all the names.",
            )
        return every_name if first is None else list(named[first])
    if first is None:
        raise UsageError("No source of the mix has class names to map.", "Leave classes out.")
    if isinstance(wanted, str):
        if wanted != "union":
            raise UsageError(f"classes is {wanted!r}.", "Give 'union', or a list of names.")
        return every_name
    names = list(wanted)
    if len(known := set(names)) < len(names):
        raise UsageError("classes has a name twice.", "List each name once.")
    if missing := [name for name in every_name if name not in known]:
        raise UsageError(f"classes lacks {some_of(missing)}.", "List every class of every source, or give 'union'.")
    return names
