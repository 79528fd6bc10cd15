"""`remove()`, which takes samples out of a dataset."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.manifest import Change
from aiinfra_data.dataset.marks import Marks, key_hashes, updated_fields
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.packing.changing.editor import editing
from aiinfra_data.packing.changing.missing_keys import unknown_keys_error
from aiinfra_data.packing.changing.report import ChangeReport, carry_out, chosen_folders, finished, own_arguments
from aiinfra_data.packing.changing.revision import Draft, Rewrite
from aiinfra_data.sources.key_list import read_keys
from aiinfra_data.stores import Location, open_store


def remove(
    dataset: Location,
    keys: Location | Iterable[str],
    *,
    split: str | None = None,
    ignore_missing: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    replication: int | None = None,
    progress: bool = True,
) -> ChangeReport:
    """Removes the samples that have these keys."""
    started = time.monotonic()
    with own_arguments(), editing(open_store(dataset, replication=replication), dry_run=dry_run) as editor:
        listed = read_keys(keys)
        wanted = set(map(to_bytes, listed))
        rewrites: dict[str, dict[int, Rewrite]] = {}
        gone = []
        for folder in chosen_folders(editor, split):
            for number, samples in enumerate(editor.shards(folder)):
                goes = np.fromiter(map(wanted.__contains__, samples.keys), bool, len(samples))
                if goes.any():
                    rewrites.setdefault(folder, {})[number] = Rewrite(samples, samples.take(~goes))
                    gone.append(samples.take(goes))
        root, draft, report = editor.dataset.manifest, None, ChangeReport(dataset=editor.dataset.url)
        known = {key for change in root.changes for key in Marks.left_by(change).keys.tolist()}
        known.update(key for samples in gone for key in key_hashes(samples.keys).tolist())
        missing = [key for key in listed if int(key_hashes([to_bytes(key)])[0]) not in known]
        if missing and not ignore_missing:
            raise unknown_keys_error(editor, missing, split)
        if gone:
            fields = tuple(field.name for field in root.fields if field.name not in updated_fields(root))
            marks = Marks.of(Samples.concat(gone), fields)
            draft = Draft(change=Change("remove", len(marks.keys), fields, marks.encode()), stamp="", rewrites=rewrites)
            report = replace(report, samples=len(marks.keys))
        report = carry_out(editor, draft, report, dry_run=dry_run, workers=workers, progress=progress)
    return finished(report, started)
