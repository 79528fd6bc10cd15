"""Lists the steps that a corpus goes through once its samples are known. A new step is one more item in STEPS."""

from collections.abc import Callable

from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.options import DEFAULT_QUALITY
from aiinfra_data.sources.steps.framing import frame_lists
from aiinfra_data.sources.steps.holdout import hold_out
from aiinfra_data.sources.steps.notes import note_unusual_values, note_what_is_incomplete

Step = Callable[[Corpus, Scan], Corpus]
"""A step returns the changed corpus, or the same one if the scan's settings do not ask for the step."""


def map_with_function(corpus: Corpus, scan: Scan) -> Corpus:
    if not scan.map:
        return corpus
    from aiinfra_data.sources.mapping.step import map_samples  # Most packs need not import cloudpickle.

    return map_samples(corpus, scan, scan.map)


def check_and_resize_images(corpus: Corpus, scan: Scan) -> Corpus:
    if scan.images.quality != DEFAULT_QUALITY and not scan.images.resize:
        scan.findings.note("--quality does nothing without --resize: the pictures are packed as they are.")
    if not (scan.images.check or scan.images.changes_pictures):
        return corpus
    from aiinfra_data.sources.steps.images import process_images  # Most packs need not import Pillow.

    return process_images(corpus, scan)


# The holdout and the notes come late, so that they go by the samples that are really packed.
STEPS: tuple[Step, ...] = (
    map_with_function,
    check_and_resize_images,
    hold_out,
    note_unusual_values,
    note_what_is_incomplete,
    frame_lists,
)
