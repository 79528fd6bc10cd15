"""Checks that scratch space can hold the arrays of `--pixels`, before hours go into decoding."""

import shutil
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.sizes import format_size
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import StoreError
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.options import ImageOptions
from aiinfra_data.sources.steps.picture_files import BadPictureError, PictureFile, pixel_limit
from aiinfra_data.sources.steps.shrinking import target_size

_MEASURED_PICTURES = 32


class _Task(NamedTuple):
    picture: Entries
    is_mask: bool
    options: ImageOptions


def require_scratch_for_pixels(pictures: dict[str, Entries], masks: frozenset[str], scan: Scan) -> None:
    scan.scratch.new_spool().require_usable()
    needed = sum(_estimate(entries, name in masks, scan) for name, entries in pictures.items())
    try:
        free = shutil.disk_usage(scan.scratch.folder).free
    except OSError:
        return  # The first write will say what is wrong with the folder.
    if needed > free:
        raise StoreError(
            f"The decoded pictures need about {format_size(needed)} of scratch space, "
            f"and {scan.scratch.folder.parent} has {format_size(free)} free.",
            "Point --scratch at a folder with more room, or make them smaller with --resize.",
        )


def _estimate(entries: Entries, is_mask: bool, scan: Scan) -> int:
    """Judges a field by a few of its pictures. It errs on the low side, so that one huge picture stops no pack."""
    rows = np.flatnonzero(entries.present)
    spread = np.linspace(0, len(rows) - 1, min(len(rows), _MEASURED_PICTURES)).astype(np.int64)
    tasks = (_Task(entries.take(slice(row, row + 1)).compact(), is_mask, scan.images) for row in rows[spread])
    sizes = list(run_in_order(scan.engine, _array_bytes, tasks)) or [0]
    return int(len(rows) * min(float(np.mean(sizes)), float(np.median(sizes))))


def _array_bytes(task: _Task) -> int:
    """Reads a picture's size from its header. A bad file takes no room, and is reported when it is decoded."""
    (data,), failures = try_values(task.picture)
    if failures or data is None:
        return 0
    try:
        with pixel_limit(task.options.max_pixels):
            picture = PictureFile(data, task.picture.names.text(0), task.options.max_pixels).picture
    except BadPictureError:
        return 0
    width, height = target_size(picture.size, task.options.resize)
    return width * height * (len(picture.getbands()) if task.is_mask else 3)
