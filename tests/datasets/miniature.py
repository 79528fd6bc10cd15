"""Defines a miniature of a dataset, and the result that packing it should give."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from aiinfra_data import PackedDataset
from tests.support import cli_json, write_tree


@dataclass(frozen=True)
class Right:
    """Describes the right result without naming a field, since two right commands may name them differently.

    A sample is named by the end of its key, with or without the extension. A label is the name of a class, a plain
    number, or None for no label.

    Attributes:
        splits: Counts the samples of each split. A source without splits has the one split `""`.
        labels: Counts the samples of each label. It is empty if no sample may have one.
        label_of: Gives the labels of some samples.
        holds: Lists values that some samples must hold in any field, at any depth. `*` stands for every sample.
        apart: Counts the samples that belong in further splits of any name.
        any_split_names: Accepts other names for the splits.
        any_label_names: Accepts other names or numbers for the labels.
        any_labels: Accepts any labels, or none.
        ignored: Samples with this text in their key may be packed or left out.
        refusal: Lists words of the message, if refusing the source is right.
    """

    splits: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str | int | None, int] = field(default_factory=dict)
    _: KW_ONLY
    label_of: Mapping[str, str | int | None] = field(default_factory=dict)
    holds: Mapping[str, Sequence[object]] = field(default_factory=dict)
    apart: int = 0
    any_split_names: bool = False
    any_label_names: bool = False
    any_labels: bool = False
    ignored: str | None = None
    refusal: Sequence[str] = ()


@dataclass(frozen=True)
class Miniature:
    """Its names and table formats follow the real download, and all of its content is made up."""

    files: Callable[[], dict[str, bytes | str]]
    right: Right
    layout: str | None = None
    """Names the shipped layout that describes it."""

    @property
    def name(self):
        return self.files.__name__

    def build(self, folder):
        return write_tree(folder, self.files())


def miniature(right, layout=None):
    """Decorates a function that returns the content of each file."""
    return lambda files: Miniature(files, right, layout)


@dataclass(frozen=True)
class Array:
    """Stands for any array of this type and shape."""

    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class ListOf:
    """Stands for any list of this length."""

    length: int


def assert_right(right, dataset):
    """Fails unless the packed dataset is the right result."""
    assert right.splits, "The source should have been refused."
    by_split = samples_by_split(dataset)
    if right.ignored:
        kept = {name: [one for one in each if right.ignored not in one["__key__"]] for name, each in by_split.items()}
        by_split = {name: each for name, each in kept.items() if each}
    samples = sum(by_split.values(), [])
    _assert_splits(right, {name: len(each) for name, each in by_split.items()})
    if not right.any_labels:
        _assert_labels(right, samples)
    for ending, wanted in right.holds.items():
        for sample in samples if ending == "*" else [sample_named(ending, samples)]:
            held = list(_values_within(sample))
            lacking = [value for value in wanted if value not in held]
            assert not lacking, f"{sample['__key__']} lacks {lacking}"


def samples_by_split(dataset):
    """Returns the samples, with the class's name or None for a label where one applies."""
    info = cli_json("info", dataset)
    by_split = {split: list(PackedDataset(dataset, split=split or None)) for split in info["splits"]}
    for sample in sum(by_split.values(), []):
        if isinstance(label := sample.get("label"), int) and (label < 0 or info["classes"]):
            sample["label"] = None if label < 0 else info["classes"][label]
    return by_split


def sample_named(ending, samples):
    found = [one for one in samples if re.search(rf"(^|/){re.escape(ending)}(\.\w+)?$", one["__key__"])]
    assert len(found) == 1, f"{len(found)} keys end with {ending}"
    return found[0]


def _assert_splits(right, sizes):
    message = f"The splits are {sizes}"
    if right.any_split_names:
        assert sorted(sizes.values()) == sorted(right.splits.values()), message
    else:
        assert {name: sizes.get(name) for name in right.splits} == right.splits, message
        assert sum(sizes.values()) == sum(right.splits.values()) + right.apart, message


def _assert_labels(right, samples):
    counts = Counter(sample["label"] if isinstance(sample.get("label"), int | str) else None for sample in samples)
    wanted = Counter(right.labels or {None: len(samples)})
    message = f"The labels are {dict(counts)}"
    if right.any_label_names:
        assert (sorted(counts.values()), counts[None]) == (sorted(wanted.values()), wanted[None]), message
    else:
        assert counts == wanted, message
    for ending, label in right.label_of.items():
        assert sample_named(ending, samples).get("label") == label, f"{ending} has another label"


def _values_within(value):
    if isinstance(value, np.ndarray):
        yield Array(value.dtype.name, value.shape)
    elif isinstance(value, list | dict):
        yield ListOf(len(value)) if isinstance(value, list) else value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_within(item)
    else:
        yield value
