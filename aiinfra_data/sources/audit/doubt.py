"""Defines what the audit finds, and which doubts a layout settles."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table, described
from aiinfra_data.sources.guess.proposal import Proposal


class Topic(Enum):
    SAMPLES = "which files or rows are the samples"
    FOLDERS = "whether folders are parts of a sample"
    LABELS = "where labels come from"
    SPLITS = "where splits come from"
    HEADER = "whether tables have a header"
    UNUSED = "what the dataset makes no use of"


class Doubt(NamedTuple):
    text: str
    topic: Topic
    is_wrong: bool
    """The result would have wrong samples, invented classes or test mixed with train. Else it is only incomplete."""
    proposals: Callable[[], Iterable[Proposal]] = tuple
    weight: int = 1
    """Among results with the same doubts, the one whose doubts weigh less is the better."""


def settled_topics(layout: Layout) -> set[Topic]:
    """Returns the topics on which the layout has spoken, and on which nothing is therefore doubted."""
    tables = [described(table) for table in (*layout.tables, *layout.rows)]
    patterns = [*(table.pattern for table in tables), *(each for listed in layout.patterns.values() for each in listed)]
    names_samples = bool(layout.fields or layout.rows or any(table.files for table in tables))
    names_splits = any("{split" in pattern for pattern in patterns) or any(table.split for table in tables)
    spoken = {
        Topic.SAMPLES: names_samples,
        Topic.FOLDERS: names_samples or layout.label,
        Topic.LABELS: layout.label or layout.fields or layout.classes or layout.label_names,
        Topic.SPLITS: names_splits or layout.splits or layout.other_split or layout.split_names,
        Topic.UNUSED: any(isinstance(table, Table) for table in layout.tables),
    }
    return {topic for topic, has_spoken in spoken.items() if has_spoken}


def stops(doubt: Doubt, layout: Layout) -> bool:
    """Says whether a pack with this layout stops. Samples that were described are packed, at most with a note."""
    settled = settled_topics(layout)
    is_described = bool(layout.fields or layout.rows) and doubt.topic is not Topic.HEADER
    return doubt.is_wrong and doubt.topic not in settled and not is_described
