"""Decides which fields the annotations of COCO files go to."""

from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.sources.layout.coco import Coco
from aiinfra_data.sources.layout.table_contents import ROWS, Matched
from aiinfra_data.sources.layout.table_names import subject_of
from aiinfra_data.sources.layout.table_search import FoundTable

_RECORD = "coco"
_TELLING_KEYS = ("caption", "keypoints", "segments_info")


class CocoFile(NamedTuple):
    table: FoundTable
    content: Coco
    samples: Ints
    """Holds each picture's sample, or -1."""


def coco_kind(table: FoundTable) -> str:
    return subject_of(table.name) or "annotations"


def coco_fields(files: list[CocoFile], sample_count: int) -> list[Matched]:
    """One kind of file gives `rows`. Several give a field for each, and one for the picture's own record."""
    files = [file for file in files if file.table.description.keep != ()]
    if not any(file.table.description.into for file in files) and not _are_of_several_kinds(files):
        return [_annotations(file, into=None) for file in files]
    fields = [
        _annotations(file, into=file.table.description.into or coco_kind(file.table))
        for file in files
        if any(file.content.annotations) or (file.table.description.into and file.content.lists_annotations)
    ]
    records: list[Any] = [None] * sample_count
    for file in files:
        for sample, record in zip(file.samples.data, file.content.records, strict=True):
            if sample >= 0:
                records[sample] = record | records[sample] if records[sample] else record
    return [*fields, Matched(files[0].table.name, np.arange(sample_count), {_RECORD: records})]


def _are_of_several_kinds(files: list[CocoFile]) -> bool:
    """Files such as day.json and night.json are one kind, if they say the same things of different pictures."""
    samples_of_kinds: dict[str, list[Ints]] = {}
    shapes = set()
    for file in files:
        if first := next(filter(None, file.content.annotations), None):
            samples_of_kinds.setdefault(coco_kind(file.table), []).append(file.samples[file.samples >= 0])
            shapes.add(tuple(key in first[0] for key in _TELLING_KEYS))
    if len(samples_of_kinds) < 2:
        return False
    samples = np.concatenate([np.unique(np.concatenate(each)) for each in samples_of_kinds.values()])
    return len(shapes) > 1 or len(np.unique(samples)) < len(samples)


def _annotations(file: CocoFile, into: str | None) -> Matched:
    lists = file.content.annotations
    if keep := {name.casefold() for name in file.table.description.keep or ()}:
        lists = [[{key: row[key] for key in row if key.casefold() in keep} for row in rows] for rows in lists]
    return Matched(file.table.name, file.samples, {ROWS: lists}, into, holds_lists=True, is_partial=bool(into))
