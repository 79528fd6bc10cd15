"""Decodes every picture for `--check-images`, and shrinks it for `--resize`."""

import io
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.options import ImageOptions
from aiinfra_data.sources.scratch import Scratch

_TASK_PICTURES = 64


class _Task(NamedTuple):
    pictures: Entries
    options: ImageOptions
    is_mask: bool
    scratch: Scratch


def process_images(corpus: Corpus, scan: Scan) -> Corpus:
    samples = corpus.samples
    fields = [field for field in samples.fields if field.media == "image"]
    broken: dict[int, Skip] = {}
    firsts = range(0, len(samples), _TASK_PICTURES)
    with progress_bar("Decoding", len(samples) * len(fields), scan.progress, " pictures") as advance:
        for field in fields:
            entries, results = samples.values[field.name], []
            runs = (entries.take(slice(first, first + _TASK_PICTURES)).compact() for first in firsts)
            tasks = (_Task(run, scan.images, is_mask=field is not fields[0], scratch=scan.scratch) for run in runs)
            for first, (result, failures) in zip(firsts, run_in_order(scan.engine, _process, tasks), strict=True):
                results.append(result)
                for row, reason in failures.items():
                    broken[first + row] = Skip(
                        entries.names.text(first + row) or samples.keys.text(first + row), reason
                    )
                advance(len(result))
            if scan.images.resize:
                samples = samples.with_field(field, Entries.concat(results))
    if not fields:
        scan.findings.note("There are no pictures to check or resize.")
    elif scan.images.resize and any(
        field.media is None and field.kind in ("bytes", "json") for field in samples.fields
    ):
        scan.findings.note("Only the pictures are resized: any pixel coordinates in other fields stay as they were.")
    scan.reject([broken[row] for row in sorted(broken)])
    kept = np.delete(np.arange(len(samples)), list(broken))
    if not len(kept):
        raise SourceError(f"Every picture is broken:\n{describe_files(scan.findings.bad_files)}", "Check the source.")
    splits, split = number_splits(corpus.splits, corpus.split[kept])
    packed = max(0, corpus.packed - len(broken))
    return replace(corpus, samples=samples.take(kept), splits=splits, split=split, packed=packed)


def _process(task: _Task) -> tuple[Entries, dict[int, str]]:
    values, failures = try_values(task.pictures)
    for row, value in enumerate(values):
        if value is not None and row not in failures:
            try:
                with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(value)) as picture:
                    values[row] = _decode_and_shrink(picture, task) or value
            except UnidentifiedImageError:
                failures[row] = "it is not a picture that Pillow can read"
            except Exception as error:  # Pillow's decoders raise many kinds.
                failures[row] = f"the picture is broken ({error})"
    if not task.options.resize:
        return task.pictures, failures
    return replace(task.scratch.new_spool().add(values), names=task.pictures.names), failures


def _decode_and_shrink(picture: Image.Image, task: _Task) -> bytes | None:
    """Returns the smaller picture, or None if the picture stays as it is."""
    short_side, kind = task.options.resize, "JPEG" if picture.format == "MPO" else picture.format
    turn = picture.getexif().get(ExifTags.Base.Orientation, 1) if short_side else 1
    if not short_side or (min(picture.size) <= short_side and turn not in range(2, 9)):
        picture.draft(None, (1, 1))  # A JPEG is still read to its end, at a fraction of the work.
        picture.load()
        return None
    scale = min(1, short_side / min(picture.size))
    width, height = (max(1, round(side * scale)) for side in picture.size)
    picture.draft(None, (2 * width, 2 * height))
    # The pixels of a mask are class ids, which must not be blended.
    exact = picture.mode in ("1", "P", "I", "I;16") or (task.is_mask and kind != "JPEG")
    smaller = ImageOps.exif_transpose(picture).resize(
        (height, width) if turn in range(5, 9) else (width, height),
        Image.Resampling.NEAREST if exact else Image.Resampling.LANCZOS,
    )
    output = io.BytesIO()
    smaller.save(
        output, kind, quality=task.options.quality, lossless=exact, icc_profile=picture.info.get("icc_profile")
    )
    return output.getvalue()
