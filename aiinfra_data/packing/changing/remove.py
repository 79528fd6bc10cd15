"""`remove()`, which takes samples out of a dataset."""

from collections.abc import Iterable
from contextlib import closing

import numpy as np

from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.manifest import Change
from aiinfra_data.dataset.marks import Marks, updated_fields
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.packing.changing.editor import editing
from aiinfra_data.packing.changing.revision import Draft, Rewrite
from aiinfra_data.stores import Location, open_store


def remove(dataset: Location, keys: Iterable[str]) -> None:
    """Removes the samples that have these keys."""
    wanted = set(map(to_bytes, keys))
    with editing(open_store(dataset), dry_run=False) as editor:
        rewrites: dict[str, dict[int, Rewrite]] = {}
        gone = []
        for folder in editor.folders:
            for number, samples in enumerate(editor.shards(folder)):
                goes = np.fromiter(map(wanted.__contains__, samples.keys), bool, len(samples))
                if goes.any():
                    rewrites.setdefault(folder, {})[number] = Rewrite(samples, samples.take(~goes))
                    gone.append(samples.take(goes))
        if gone:
            root = editor.dataset.manifest
            fields = tuple(field.name for field in root.fields if field.name not in updated_fields(root))
            marks = Marks.of(Samples.concat(gone), fields)
            change = Change("remove", len(marks.keys), fields, marks.encode())
            revision = editor.plan(Draft(change=change, stamp="", rewrites=rewrites))
            with closing(editor.local_engine(None, len(revision.new_shards))) as engine:
                editor.apply(revision, engine, progress=False)
