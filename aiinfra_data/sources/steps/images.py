"""Decodes every picture for `--check-images`, and stores what `--resize` and `--pixels` make of it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.values import runs_of, try_values
from aiinfra_data.sources.options import PIXELS_ENDING, ImageOptions
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.steps.masks import choose_masks
from aiinfra_data.sources.steps.original_size import NO_SIZE, main_first, with_original_sizes
from aiinfra_data.sources.steps.picture_files import pixel_limit
from aiinfra_data.sources.steps.pixel_space import require_scratch_for_pixels
from aiinfra_data.sources.steps.sample_pictures import AS_PNG, BadFileError, Remark, SamplePictures

_TASK_SAMPLES, _TASK_BYTES = 64, 16 * MB
_NAMES_IN_A_NOTE = 3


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


def process_images(corpus: Corpus, scan: Scan) -> Corpus:
    samples = corpus.samples
    fields = tuple(each for each in samples.fields if each.media == "image")
    pictures = Samples(samples.keys, fields, {each.name: samples.values[each.name] for each in fields}, {})
    masks = choose_masks(pictures.values, scan) if scan.images.changes_pictures else frozenset()
    if not fields:
        scan.findings.note(f"There are no pictures to {'decode' if scan.images.pixels else 'check or resize'}.")
        return corpus
    if scan.images.pixels:
        require_scratch_for_pixels(pictures.values, masks, scan)
    result = _process_all(pictures, masks, _have_arrays(samples), scan)
    if scan.images.changes_pictures:
        change = _with_arrays if scan.images.pixels else _with_resized
        corpus = replace(corpus, samples=change(samples, result))
        _note_remarks(result.remarks, scan)
    if scan.images.resize:
        if scan.records_sizes:
            corpus = with_original_sizes(corpus, result.sizes)
        _note_coordinates(corpus, main_first(pictures.values, masks), scan)
    scan.reject(list(result.broken.values()))
    kept = np.delete(np.arange(len(samples)), list(result.broken))
    if not len(kept):
        raise SourceError(f"Every picture is broken:\n{describe_files(scan.findings.bad_files)}", "Check the source.")
    splits, split = number_splits(corpus.splits, corpus.split[kept])
    packed = max(0, corpus.packed - len(result.broken))
    return replace(corpus, samples=corpus.samples.take(kept), splits=splits, split=split, packed=packed)


def _have_arrays(samples: Samples) -> Any:
    found = np.zeros(len(samples), bool)
    for each in samples.value_fields:
        if each.kind == "array" or each.extension.lower().endswith(("npy", "npz")):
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
            extension = "png" if 2 * now_png > entries.present.sum() else each.extension
            samples = samples.with_field(replace(each, extension=extension), entries)
    return samples


def _with_arrays(samples: Samples, result: _Result) -> Samples:
    for name, entries in result.stored.items():
        names = Strings.of(file and file + PIXELS_ENDING.encode() for file in entries.names)
        samples = samples.with_field(Field(name, "array"), replace(entries, names=names))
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
    if any(each.media is None and each.kind in ("bytes", "json") for each in others):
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
        result.broken |= {row: Skip(_file_name(task, name, row), reason) for row, reason in failures.items()}
    writer = _Writer(task.scratch, list(entries))
    for row in range(len(task.samples)):
        sample = {name: data for name, column in values.items() if (data := column[row]) is not None}
        if sample and row not in result.broken:
            try:
                sample |= _process_sample(sample, row, task, result)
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
    """Returns the pictures that change, by field, and enters the sample's size and remarks in the result."""
    with pixel_limit(task.options.max_pixels):
        pictures = SamplePictures(
            {name: (_file_name(task, name, row), data) for name, data in sample.items()}, task.masks, task.options
        )
        changed: dict[str, bytes] = {}
        remarks: list[Remark] = []
        if task.options.changes_pictures:
            result.sizes[row] = pictures.pose(main_first(sample, task.masks)[0]).upright_size
            changed, remarks = pictures.change(has_arrays=task.has_arrays[row])
        pictures.check(name for name in sample if name not in changed)
    result.remarks += remarks
    return changed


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
