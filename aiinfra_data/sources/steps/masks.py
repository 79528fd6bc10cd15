"""Decides which fields hold masks. The pixels of a mask are ids or measurements, which must not be blended."""

import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from aiinfra_data.dataset.media import is_named_as_mask
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import UsageError, shell_command, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.steps.picture_files import BadPictureError, PictureFile, pixel_limit

_PHOTO_NAME = re.compile(r"(image|img|photo|picture)s?", re.IGNORECASE)
_JUDGED_PICTURES = 16
_FEW_VALUES = 64
_MOST_VALUES_IN_PATCHES, _LEAST_FLAT_SHARE = 4096, 0.85


class _Task(NamedTuple):
    picture: Entries
    max_pixels: int


def choose_masks(pictures: dict[str, Entries], scan: Scan) -> frozenset[str]:
    """Returns the fields of masks among these fields of pictures, and names them in a note."""
    options = scan.images
    for flag, names in (("--mask", options.masks), ("--not-mask", options.not_masks)):
        if unknown := [name for name in names if name not in pictures]:
            advice = f"The fields of pictures are: {some_of(list(pictures), 20)}." if pictures else "Leave that out."
            raise UsageError(f"{flag} names {some_of(unknown)}, which is no field of pictures.", advice)
    undecided = [name for name in pictures if name not in (*options.masks, *options.not_masks)]
    guessed = {name for name in undecided if is_named_as_mask(name)}
    if len(pictures) > 1:  # With no photo beside them, flat pictures are more likely drawings or scans.
        guessed |= {name for name in undecided if name not in guessed and _holds_masks(pictures[name], scan)}
    if guessed.union(options.masks) == set(pictures):
        guessed = {name for name in guessed if not _PHOTO_NAME.fullmatch(name)}
    masks = guessed.union(options.masks)
    if masks:
        treatment = "resized without blending" if options.resize else "keep their values"
        text = f"These fields are taken for masks, and {treatment}: {some_of(sorted(masks), 20)}."
        if guessed:
            text += f" If that is wrong, add an option such as {shell_command(['--not-mask', min(guessed)])}."
        scan.findings.note(text)
    elif len(pictures) > 1 and undecided:
        treatment = "are blended" if options.resize else "become RGB"
        scan.findings.note(f"No field is taken for masks, so all pictures {treatment}. --mask names a field of masks.")
    return frozenset(masks)


def _holds_masks(entries: Entries, scan: Scan) -> bool:
    """Says whether at least half of a few pictures, evenly spread over the field, look like masks."""
    rows = np.flatnonzero(entries.present)
    spread = np.linspace(0, len(rows) - 1, min(len(rows), _JUDGED_PICTURES)).astype(np.int64)
    tasks = (_Task(entries.take(slice(row, row + 1)).compact(), scan.images.max_pixels) for row in rows[spread])
    votes = [vote for vote in run_in_order(scan.engine, _vote, tasks) if vote is not None]
    return bool(votes) and 2 * sum(votes) >= len(votes)


def _vote(task: _Task) -> bool | None:
    """Says whether the picture looks like a mask. A bad file has no vote, and is reported when it is resized."""
    (data,), failures = try_values(task.picture)
    if failures or data is None:
        return None
    try:
        with pixel_limit(task.max_pixels):
            file = PictureFile(data, task.picture.names.text(0), task.max_pixels)
            with file.decoding():
                return not file.is_lossy and _looks_like_mask(file.picture)
    except BadPictureError:
        return None


def _looks_like_mask(picture: Image.Image) -> bool:
    if picture.mode in ("1", "P", "PA", "F") or picture.mode.startswith("I"):
        return True
    values = picture.getcolors(_MOST_VALUES_IN_PATCHES)
    if values is None:
        return False
    # Even a photo has few values if it has few pixels.
    if len(values) <= min(_FEW_VALUES, picture.width * picture.height // 4):
        return True
    # A mask may have as many ids as a grey photo has shades, but its ids lie in patches.
    pixels = np.atleast_3d(np.asarray(picture))
    inner, right, below = pixels[:-1, :-1], pixels[:-1, 1:], pixels[1:, :-1]
    is_flat = ((inner == right) & (inner == below)).all(axis=2)
    return bool(is_flat.size and is_flat.mean() >= _LEAST_FLAT_SHARE)
