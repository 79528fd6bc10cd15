"""Decodes every picture for `--check-images`, and shrinks it for `--resize`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.options import ImageOptions
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.steps.masks import choose_masks
from aiinfra_data.sources.steps.picture_files import BadPictureError, PictureFile, pixel_limit
from aiinfra_data.sources.steps.shrinking import CannotShrinkError, shrink, target_size
from aiinfra_data.sources.steps.turning import UPRIGHT, follow_photos, pose_of

_TASK_SAMPLES, _TASK_BYTES = 64, 16 * MB
_NAMES_IN_A_NOTE = 3
_AS_PNG = "were written as PNG under their old names, since their own format would change their values"
_WITHOUT_ARRAYS = "were turned upright by their EXIF data, while the arrays of their samples, such as masks, were not"


class _Task(NamedTuple):
    """Holds a run of whole samples, since a mask depends on its photo."""

    samples: Samples
    masks: frozenset[str]
    has_arrays: Any
    """Says for each sample whether it has an array, which cannot be turned with its photo."""
    options: ImageOptions
    scratch: Scratch


class _Remark(NamedTuple):
    """Says what happened to a picture. The remarks with one text become one note, which begins with their count."""

    text: str
    field: str
    name: str


@dataclass
class _Result:
    resized: dict[str, Entries] = field(default_factory=dict)
    broken: dict[int, Skip] = field(default_factory=dict)
    remarks: list[_Remark] = field(default_factory=list)


class _BadFileError(Exception):
    def __init__(self, name: str, reason: str) -> None:
        self.file = Skip(name, reason)


def process_images(corpus: Corpus, scan: Scan) -> Corpus:
    samples = corpus.samples
    fields = tuple(each for each in samples.fields if each.media == "image")
    pictures = Samples(samples.keys, fields, {each.name: samples.values[each.name] for each in fields}, {})
    masks = choose_masks(pictures.values, scan) if scan.images.resize else frozenset()
    if not fields:
        scan.findings.note("There are no pictures to check or resize.")
        return corpus
    result = _process_all(pictures, masks, _have_arrays(samples), scan)
    if scan.images.resize:
        samples = _with_resized(samples, result)
        _write_notes(samples, result.remarks, scan)
    scan.reject(list(result.broken.values()))
    kept = np.delete(np.arange(len(samples)), list(result.broken))
    if not len(kept):
        raise SourceError(f"Every picture is broken:\n{describe_files(scan.findings.bad_files)}", "Check the source.")
    splits, split = number_splits(corpus.splits, corpus.split[kept])
    packed = max(0, corpus.packed - len(result.broken))
    return replace(corpus, samples=samples.take(kept), splits=splits, split=split, packed=packed)


def _have_arrays(samples: Samples) -> Any:
    found = np.zeros(len(samples), bool)
    for each in samples.value_fields:
        if each.kind == "array" or each.extension.lower().endswith(("npy", "npz")):
            found |= samples.values[each.name].present
    return found


def _process_all(pictures: Samples, masks: frozenset[str], has_arrays: Any, scan: Scan) -> _Result:
    runs = _runs(pictures)
    tasks = (_Task(pictures.take(run).compact(), masks, has_arrays[run], scan.images, scan.scratch) for run in runs)
    whole, parts = _Result(), []
    with progress_bar("Decoding", len(pictures) * len(pictures.fields), scan.progress, " pictures") as advance:
        for run, result in zip(runs, run_in_order(scan.engine, _process, tasks), strict=True):
            parts.append(result.resized)
            whole.broken |= {run.start + row: file for row, file in result.broken.items()}
            whole.remarks += result.remarks
            advance((run.stop - run.start) * len(pictures.fields))
    if scan.images.resize:
        whole.resized = {name: Entries.concat([part[name] for part in parts]) for name in pictures.values}
    return whole


def _runs(pictures: Samples) -> list[slice]:
    """Cuts the samples into runs that are bounded in count and in bytes. A larger sample is a run by itself."""
    runs, first, held = [], 0, 0
    for row, size in enumerate(pictures.payload()):
        if row > first and (row - first == _TASK_SAMPLES or held + size > _TASK_BYTES):
            runs.append(slice(first, row))
            first, held = row, 0
        held += size
    return [*runs, slice(first, len(pictures))]


def _with_resized(samples: Samples, result: _Result) -> Samples:
    for each in samples.fields:
        if each.name in result.resized:
            entries = result.resized[each.name]
            now_png = sum(remark.field == each.name and remark.text == _AS_PNG for remark in result.remarks)
            extension = "png" if 2 * now_png > entries.present.sum() else each.extension
            samples = samples.with_field(replace(each, extension=extension), entries)
    return samples


def _write_notes(samples: Samples, remarks: list[_Remark], scan: Scan) -> None:
    groups: dict[tuple[str, str], list[str]] = {}
    for remark in remarks:
        groups.setdefault((remark.field, remark.text), []).append(remark.name)
    for (name, text), files in groups.items():
        examples = some_of(files, _NAMES_IN_A_NOTE)
        scan.findings.note(f"{len(files):,} of the pictures in `{name}` {text}: {examples}.")
    if any(each.media is None and each.kind in ("bytes", "json") for each in samples.fields):
        scan.findings.note("Only the pictures are resized: any pixel coordinates in other fields stay as they were.")


def _process(task: _Task) -> _Result:
    entries, result = task.samples.values, _Result()
    values = {}
    for name, column in entries.items():
        values[name], failures = try_values(column)
        result.broken |= {row: Skip(_file_name(task, name, row), reason) for row, reason in failures.items()}
    for row in range(len(task.samples)):
        if row in result.broken:
            continue
        sample = {name: data for name, column in values.items() if (data := column[row]) is not None}
        try:
            with pixel_limit(task.options.max_pixels):
                changed, remarks = _process_sample(sample, row, task)
        except _BadFileError as error:
            result.broken[row] = error.file
            continue
        result.remarks += remarks
        for name, data in changed.items():
            values[name][row] = data
    result.broken = dict(sorted(result.broken.items()))
    if task.options.resize:
        spool = task.scratch.new_spool()
        result.resized = {name: replace(spool.add(values[name]), names=entries[name].names) for name in entries}
    return result


def _file_name(task: _Task, name: str, row: int) -> str:
    return task.samples.values[name].names.text(row) or task.samples.keys.text(row)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except BadPictureError as error:
        raise _BadFileError(name, str(error)) from None


def _process_sample(sample: dict[str, bytes], row: int, task: _Task) -> tuple[dict[str, bytes], list[_Remark]]:
    """Returns the pictures that change, by field, and the remarks. The other pictures are decoded too."""
    files = {}
    for name, data in sample.items():
        file_name = _file_name(task, name, row)
        with _blaming(file_name):
            files[name] = PictureFile(data, file_name, task.options.max_pixels)
    changed, remarks = _resize_sample(files, task.options.resize, row, task) if task.options.resize else ({}, [])
    for name, file in files.items():
        if name not in changed:
            with _blaming(file.name):
                file.check()
    return changed, remarks


def _resize_sample(
    files: dict[str, PictureFile], side: int, row: int, task: _Task
) -> tuple[dict[str, bytes], list[_Remark]]:
    poses = {}
    for name, file in files.items():
        with _blaming(file.name), file.decoding():
            poses[name] = pose_of(file.picture)
    photos = [pose for name, pose in poses.items() if name not in task.masks]
    changed, remarks = {}, []
    for name, file in files.items():
        pose, is_mask = poses[name], name in task.masks
        turn, doubt = follow_photos(pose, photos) if is_mask else (UPRIGHT, "")
        if doubt:
            remarks.append(_Remark(doubt, name, file.name))
        if turn != UPRIGHT:
            pose = pose._replace(orientation=turn)
        if min(pose.size) <= side and pose.orientation == UPRIGHT:
            continue
        size = target_size(pose.upright_size, side)
        try:
            with _blaming(file.name):
                changed[name], format = shrink(file, size, quality=task.options.quality, is_mask=is_mask, turn=turn)
        except CannotShrinkError as reason:
            # The sample's other pictures stay too, or a mask would not fit its photo any more.
            others = ", and so were the other pictures of their samples" if len(task.samples.fields) > 1 else ""
            return {}, [
                _Remark(f"were not resized, since {reason}. They were packed as they are{others}", name, file.name)
            ]
        if pose.orientation != UPRIGHT and not is_mask and task.has_arrays[row]:
            remarks.append(_Remark(_WITHOUT_ARRAYS, name, file.name))
        if format != file.format:
            remarks.append(_Remark(_AS_PNG, name, file.name))
    return changed, remarks
