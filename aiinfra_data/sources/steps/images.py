"""Decodes every picture for `--check-images`, and stores what `--resize` and `--pixels` make of it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import NAME_SEPARATOR, file_names
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.holding import rows_by_place
from aiinfra_data.sources.files.places import PackedShard
from aiinfra_data.sources.files.remote_places import RemoteShard
from aiinfra_data.sources.files.values import runs_of, try_values
from aiinfra_data.sources.options import PIXELS_ENDING, ImageOptions
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.steps.masks import choose_masks
from aiinfra_data.sources.steps.original_size import NO_SIZE, main_first, with_original_sizes
from aiinfra_data.sources.steps.picture_files import pixel_limit
from aiinfra_data.sources.steps.picture_lists import first_pictures, groups_of, joined
from aiinfra_data.sources.steps.pixel_space import require_scratch_for_pixels
from aiinfra_data.sources.steps.sample_pictures import AS_PNG, BadFileError, Remark, SamplePictures

_TASK_SAMPLES, _TASK_BYTES = 64, 16 * MB
_NAMES_IN_A_NOTE = 3
_BESIDE_BROKEN = "in a sample with a broken picture"


class _Task(NamedTuple):
    """Holds a run of whole samples, since a mask depends on its photo."""

    samples: Samples
    masks: frozenset[str]
    has_arrays: Any
    """Says for each sample whether it has an array, which cannot be turned with its photo."""
    options: ImageOptions
    scratch: Scratch


@dataclass
class _Result:
    stored: dict[str, Entries] = field(default_factory=dict)
    sizes: Any = None
    """Holds the upright width and height that the main picture of each sample had."""
    broken: dict[int, Skip] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """Counts the pictures of each field."""


def process_images(corpus: Corpus, scan: Scan) -> Corpus:
    samples = corpus.samples
    fields = tuple(each for each in samples.fields if each.item.media == "image")
    pictures = Samples(samples.keys, fields, {each.name: samples.values[each.name] for each in fields}, {})
    masks = choose_masks(_single_pictures(pictures, scan), scan) if scan.images.changes_pictures else frozenset()
    if not fields:
        scan.findings.note(f"There are no pictures to {'decode' if scan.images.pixels else 'check or resize'}.")
        return corpus
    if scan.images.pixels:
        singles = {each.name: pictures.values[each.name] for each in fields if not each.items}
        require_scratch_for_pixels(singles, masks, scan)
    result = _process_all(pictures, masks, _have_arrays(samples), scan)
    if scan.images.changes_pictures:
        change = _with_arrays if scan.images.pixels else _with_resized
        corpus = replace(corpus, samples=change(samples, result))
        _note_remarks(result.remarks, scan)
    if scan.images.resize:
        if scan.records_sizes:
            corpus = with_original_sizes(corpus, result.sizes)
        _note_coordinates(corpus, main_first(pictures.values, masks), scan)
    broken = list(dict.fromkeys(result.broken.values()))  # Several lists may have the same picture.
    scan.reject(broken)
    kept = np.delete(np.arange(len(samples)), list(result.broken))
    if not len(kept):
        raise SourceError(f"Every picture is broken:\n{describe_files(scan.findings.bad_files)}", "Check the source.")
    splits, split = number_splits(corpus.splits, corpus.split[kept])
    lost = _files_only_of(samples, list(result.broken), kept)
    scan.findings.leave_out(Skip(name, _BESIDE_BROKEN) for name in sorted(lost - {file.name for file in broken}))
    packed = max(0, corpus.packed - len(lost))
    return replace(corpus, samples=corpus.samples.take(kept), splits=splits, split=split, packed=packed)


def _files_only_of(samples: Samples, dropped: list[int], kept: Ints) -> set[str]:
    """Names the source's files that the dropped samples have, and no kept one has."""
    rows = np.array(dropped, np.int64)
    lost: set[bytes] = set()
    for entries in samples.values.values():
        # The values of a packed source have names too, but its files are its shards.
        groups = rows_by_place(entries.take(rows), lambda place: not isinstance(place, (PackedShard, RemoteShard)))
        for group in groups.values():
            lost.update(file_names(entries.names.take(rows[group])))
    for entries in samples.values.values() if lost else ():
        lost.difference_update(file_names(entries.names.take(kept)))
    return set(map(to_text, lost))


def _single_pictures(pictures: Samples, scan: Scan) -> dict[str, Entries]:
    """Lets a few of its pictures stand for a field of lists."""
    return pictures.values | {
        each.name: first_pictures(each, pictures.values[each.name], scan.scratch.new_spool())
        for each in pictures.fields
        if each.items
    }


def _have_arrays(samples: Samples) -> Any:
    found = np.zeros(len(samples), bool)
    for each in samples.value_fields:
        if each.item.kind == "array" or each.extension.lower().endswith(("npy", "npz")):
            found |= samples.values[each.name].present
    return found


def _process_all(pictures: Samples, masks: frozenset[str], has_arrays: Any, scan: Scan) -> _Result:
    runs = runs_of(pictures.payload(), _TASK_SAMPLES)
    tasks = (_Task(pictures.take(run).compact(), masks, has_arrays[run], scan.images, scan.scratch) for run in runs)
    whole, parts = _Result(), []
    with progress_bar("Decoding", len(pictures) * len(pictures.fields), scan.progress, " pictures") as advance:
        for run, result in zip(runs, run_in_order(scan.engine, _process, tasks), strict=True):
            parts.append(result)
            whole.broken |= {run.start + row: file for row, file in result.broken.items()}
            whole.remarks += result.remarks
            whole.counts += result.counts
            advance((run.stop - run.start) * len(pictures.fields))
    if scan.images.changes_pictures:
        whole.sizes = np.concatenate([part.sizes for part in parts])
        for name, entries in pictures.values.items():
            whole.stored[name] = replace(Entries.concat([part.stored[name] for part in parts]), names=entries.names)
    return whole


def _with_resized(samples: Samples, result: _Result) -> Samples:
    for each in samples.fields:
        if each.name in result.stored:
            entries = result.stored[each.name]
            now_png = sum(remark.field == each.name and remark.text == AS_PNG for remark in result.remarks)
            extension = "png" if 2 * now_png > result.counts[each.name] else each.extension
            samples = samples.with_field(replace(each, extension=extension), entries)
    return samples


def _with_arrays(samples: Samples, result: _Result) -> Samples:
    ending = PIXELS_ENDING.encode()
    for each in samples.fields:
        if (entries := result.stored.get(each.name)) is not None:
            names = (file and file.replace(NAME_SEPARATOR, ending + NAME_SEPARATOR) + ending for file in entries.names)
            array = Field(each.name, "array")
            stored_as = Field.list_of(array, each.framing) if each.items else array
            samples = samples.with_field(stored_as, replace(entries, names=Strings.of(names)))
    return samples


def _note_remarks(remarks: list[Remark], scan: Scan) -> None:
    groups: dict[tuple[str, str], list[str]] = {}
    for remark in remarks:
        groups.setdefault((remark.field, remark.text), []).append(remark.name)
    for (name, text), files in groups.items():
        examples = some_of(files, _NAMES_IN_A_NOTE)
        scan.findings.note(f"{len(files):,} of the pictures in `{name}` {text}: {examples}.")


def _note_coordinates(corpus: Corpus, pictures: list[str], scan: Scan) -> None:
    others = [each for each in corpus.samples.fields if each.name not in pictures]
    sentences = []
    has_sides = any(each.name.endswith(("width", "height")) and each.name not in corpus.size_fields for each in others)
    if has_sides or any(each.media is None and each.kind in ("bytes", "json") for each in others):
        sentences.append("Only the pictures are resized: any pixel coordinates in other fields stay as they were.")
    has_other_names = corpus.size_fields[:1] != ("original_width",)
    if corpus.size_fields and (sentences or has_other_names):
        width, height = corpus.size_fields
        sentences.append(f"`{width}` and `{height}` hold the size that `{pictures[0]}` had, standing upright.")
    if sentences:
        scan.findings.note(" ".join(sentences))


def _process(task: _Task) -> _Result:
    entries, result = task.samples.values, _Result(sizes=np.full((len(task.samples), 2), NO_SIZE, np.int64))
    values = {}
    for name, column in entries.items():
        values[name], failures = try_values(column)
        result.broken |= {
            row: Skip(_file_name(task, name, row).partition("\0")[0], reason) for row, reason in failures.items()
        }
    writer = _Writer(task.scratch, list(entries))
    for row in range(len(task.samples)):
        sample = {name: data for name, column in values.items() if (data := column[row]) is not None}
        if sample and row not in result.broken:
            try:
                sample = _process_sample(sample, row, task, result)
            except BadFileError as error:
                result.broken[row] = error.file
        if task.options.changes_pictures:
            writer.add(sample)
    result.broken = dict(sorted(result.broken.items()))
    result.stored = writer.finish()
    return result


def _file_name(task: _Task, name: str, row: int) -> str:
    return task.samples.values[name].names.text(row) or task.samples.keys.text(row)


def _process_sample(sample: dict[str, bytes], row: int, task: _Task, result: _Result) -> dict[str, bytes]:
    """Returns the sample's values as they are to be stored, and enters its size and remarks in the result."""
    fields = {each.name: each for each in task.samples.fields}
    named = {name: (_file_name(task, name, row), data) for name, data in sample.items()}
    groups: list[dict[str, bytes]] = []
    sizes: dict[str, tuple[int, int]] = {}
    remarks: list[Remark] = []
    with pixel_limit(task.options.max_pixels):
        for group in groups_of(named, fields):
            pictures = SamplePictures(group, task.masks, task.options)
            changed: dict[str, bytes] = {}
            if task.options.changes_pictures:
                sizes |= {name: pictures.pose(name).upright_size for name in group if name not in sizes}
                changed, said = pictures.change(has_arrays=task.has_arrays[row])
                remarks += said
            pictures.check(name for name in group if name not in changed)
            groups.append({name: data for name, (_, data) in group.items()} | changed)
    if sizes:
        result.sizes[row] = sizes[main_first(sizes, task.masks)[0]]
    result.remarks += remarks
    result.counts.update(name for group in groups for name in group)
    return {name: joined(groups, fields[name]) for name in sample}


class _Writer:
    """Writes samples to scratch space a few at a time, since decoded pictures can be far larger than their files."""

    def __init__(self, scratch: Scratch, names: list[str]) -> None:
        self._spool = scratch.new_spool()
        self._parts: dict[str, list[Entries]] = {name: [] for name in names}
        self._held: list[dict[str, bytes]] = []
        self._held_bytes = 0

    def add(self, sample: dict[str, bytes]) -> None:
        self._held.append(sample)
        self._held_bytes += sum(map(len, sample.values()))
        if self._held_bytes > _TASK_BYTES:
            self._flush()

    def finish(self) -> dict[str, Entries]:
        if self._held:
            self._flush()
        return {name: Entries.concat(parts) for name, parts in self._parts.items()}

    def _flush(self) -> None:
        for name, parts in self._parts.items():
            parts.append(self._spool.add([sample.get(name) for sample in self._held]))
        self._held, self._held_bytes = [], 0
