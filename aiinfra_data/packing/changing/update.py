"""`update()`, which sets the labels or other cells of samples, or adds a column."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.beside import options_beside
from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.manifest import Change
from aiinfra_data.dataset.marks import MOST_CELL_MARKS, cell_marks, encode_hashes
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.formats import format_named
from aiinfra_data.packing.changing.editor import Editor, editing
from aiinfra_data.packing.changing.report import (
    ChangeReport,
    carry_out,
    finished,
    own_arguments,
)
from aiinfra_data.packing.changing.revision import EXTRAS, Draft, Rewrite
from aiinfra_data.packing.changing.update_cells import UnfitCellError, are_same, converter
from aiinfra_data.packing.changing.update_columns import NewValues
from aiinfra_data.packing.changing.update_labels import label_ids
from aiinfra_data.packing.changing.update_rows import Targets, find_targets
from aiinfra_data.packing.changing.update_table import Fixes, read_fixes
from aiinfra_data.sources.layout.extras import is_document
from aiinfra_data.sources.layout.labels import LABEL_FIELD
from aiinfra_data.sources.scratch import Scratch, Spool
from aiinfra_data.sources.tables.cells import parse_cells, store_column
from aiinfra_data.sources.tables.table_files import table_kind
from aiinfra_data.stores import Location, StorageOptions, open_store

_LABEL_FILES = ("cls", "label_file")


def update(
    dataset: Location,
    table: Any,
    *,
    split: str | None = None,
    labels: str | None = None,
    add_classes: bool = False,
    clear_empty: bool = False,
    ignore_missing: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    replication: int | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = True,
) -> ChangeReport:
    """Sets cells of a packed dataset in place, and rewrites only the shards in which a value changes.

    Args:
        dataset: Is the folder or URL of the dataset.
        table: Is a CSV, TSV, JSON, Parquet or Arrow file, a pyarrow table, a data frame, or a list of dicts. Its column
            `__key__` names the samples. Each other column sets the field of its name, or adds it to all samples.
        split: Looks for the keys in this split only. A column `__split__` does the same for each row.
        labels: Is `"names"` or `"ids"`, and says what a label in digits is. It is needed only where both would fit.
        add_classes: Makes a new class, at the end of the list, of each label that is none yet.
        clear_empty: Lets an empty cell take the value away. By default it leaves the value as it is.
        ignore_missing: Passes over the rows whose key finds no sample. By default they are an error.
        dry_run: Reports what would change, and writes nothing.
        workers: Is the number of processes that write shards. By default it follows the CPUs and the memory.
        replication: Is the number of copies of each new file on HDFS.
        storage_options: Holds the settings with which a URL is reached, such as `endpoint_url`.
        progress: Shows progress on stderr: a bar on a terminal, and elsewhere a line every 30 s.
    """
    started = time.monotonic()
    with own_arguments():
        if labels not in (None, "names", "ids"):
            raise UsageError(f"--labels is {labels!r}.", "Give `names` or `ids`, or leave it out.")
        store = open_store(dataset, storage_options, replication=replication)
        with editing(store, dry_run=dry_run) as editor, closing(Scratch(None)) as scratch:
            report, spool = ChangeReport(dataset=store.url), scratch.new_spool()
            of_table = options_beside(dataset, table, storage_options)
            fixes = read_fixes(table, editor.dataset.manifest.fields, report.notes.append, of_table)
            targets = find_targets(editor, fixes, split, ignore_missing=ignore_missing)
            report = replace(report, missing_keys=targets.missing)
            if targets.missing:
                report.notes.append(f"These keys found no sample, and were passed over: {some_of(targets.missing)}.")
            # The labels that `aiinfra ls` prints are ids.
            labels = labels or ("ids" if fixes.is_listing else None)
            values, classes = _values_of(editor, targets.fixes, spool, labels, add_classes)
            columns = [
                NewValues.of(field, _merged(field, cells, targets), spool, clear_empty=clear_empty)
                for field, cells in values.items()
            ]
            draft, report = _draft(editor, targets, columns, classes, report)
            report = carry_out(editor, draft, report, dry_run=dry_run, workers=workers, progress=progress)
    return finished(report, started)


def _values_of(
    editor: Editor, fixes: Fixes, spool: Spool, labels: str | None, add_classes: bool
) -> tuple[dict[Field, list[Any]], tuple[str, ...]]:
    """Returns each field's number, stored bytes or None for each row, and the classes afterwards."""
    root = editor.dataset.manifest
    fields, classes = {field.name: field for field in root.fields}, root.classes
    values: dict[Field, list[Any]] = {}
    for name, cells in fixes.columns.items():
        if name not in fields and all(cell is None for cell in cells):
            continue
        if fields.get(name, Field(name, "int")) == LABEL_FIELD:
            splits = [editor.holders[folder].manifest for folder in editor.folders]
            may_name = name not in fields or all(each.unlabelled == each.samples for each in splits)
            cells = [None if isinstance(cell, str) and not cell else cell for cell in cells]
            values[LABEL_FIELD], classes = label_ids(
                cells, classes, labels=labels, add_classes=add_classes, may_name=may_name
            )
        elif name in fields:
            values[fields[name]] = _converted(fields[name], cells, fixes)
        elif stored := store_column(name, parse_cells(cells) if fixes.is_text else cells, spool):
            # Text that is not UTF-8 would make a field of JSON. In a field of text, it is refused.
            field = Field(name, "str") if stored[0].kind == "json" and fixes.is_text else stored[0]
            if field.kind == "list":
                field = replace(field, framing=format_named(root.format).framing.name)
            values[field] = _converted(field, cells, fixes)
    return values, classes


def _converted(field: Field, cells: list[Any], fixes: Fixes) -> list[Any]:
    convert, values = converter(field, is_text=fixes.is_text), []
    for key, cell in zip(fixes.keys, cells, strict=True):
        # R writes a missing number as NA.
        is_empty = cell is None or (field.is_number and isinstance(cell, str) and cell in ("", "NA"))
        try:
            values.append(None if is_empty else convert(cell))
        except UnfitCellError as error:
            raise UsageError(
                f"In {fixes.name}, {one_line(field.name)} of {one_line(to_text(key))} is {one_line(repr(cell)):.80}.",
                f"That field takes {error}.",
            ) from None
    return values


def _merged(field: Field, values: list[Any], targets: Targets) -> list[Any]:
    """Gathers in a sample's first row what its later rows say, unless they say something else."""
    for later, first in targets.repeats:
        if values[first] is None:
            values[first] = values[later]
        elif values[later] is not None and not are_same(values[first], values[later]):
            fixes = targets.fixes
            cells = " and ".join(f"{one_line(repr(fixes.columns[field.name][row])):.60}" for row in (first, later))
            raise UsageError(
                f"In {fixes.name}, two rows give {one_line(to_text(fixes.keys[first]))} "
                f"other values of {one_line(field.name)}: {cells}.",
                "Remove one of them.",
            )
    return values


def _draft(
    editor: Editor, targets: Targets, columns: list[NewValues], classes: tuple[str, ...], report: ChangeReport
) -> tuple[Draft | None, ChangeReport]:
    root = editor.dataset.manifest
    new_fields = [each.field for each in columns if each.field not in root.fields]
    rewrites: defaultdict[str, dict[int, Rewrite]] = defaultdict(dict)
    by_split: Counter[str] = Counter()
    by_field: Counter[str] = Counter({field.name: 0 for field in new_fields})
    rounded: Counter[str] = Counter()
    replaced = [np.zeros(0, np.uint64)]
    for folder, number, samples in _every_shard(editor) if new_fields else targets.shards:
        rows = targets.rows_of(folder, samples)
        changed, laid = np.zeros(len(samples), bool), []
        for column in columns:
            changes = column.differs(samples, rows)
            if targets.fixes.is_listing and (is_rounded := changes & column.is_rounded(samples, rows)).any():
                rounded[column.field.name] += int(is_rounded.sum())
                changes &= ~is_rounded
            if changes.any() or column.field in new_fields:
                laid.append((column.field, column.laid_over(samples, rows, changes)))
                by_field[column.field.name] += int(changes.sum())
                changed |= changes
                if column.field not in new_fields:
                    replaced.append(cell_marks(samples.take(changes), column.field))
        if laid:
            rewrites[folder][number] = Rewrite(samples, samples.with_fields(laid))
            by_split[folder] += int(changed.sum())
    for name, count in rounded.items():
        report.notes.append(
            f"{count:,} values of {name} differ from the stored ones only past the sixth digit, as after a "
            "spreadsheet, and were left as they are. To set them, give a table of only the keys and that column."
        )
    if not rewrites:
        return None, report
    names = tuple(each.field.name for each in columns if each.field.name in by_field)
    report.notes.extend(_notes_on_old_values(editor, [field.name for field in root.fields if field.name in by_field]))
    marks = np.concatenate(replaced)
    change = Change("update", by_split.total(), names, encode_hashes(marks) if len(marks) <= MOST_CELL_MARKS else "")
    draft = Draft(change=change, stamp="", rewrites=rewrites, fields=(*root.fields, *new_fields), classes=classes)
    return draft, replace(
        report,
        samples=by_split.total(),
        splits={name: count for name, count in by_split.items() if name and count},
        fields={name: by_field[name] for name in names},
        new_fields=[field.describe() for field in new_fields],
        new_classes=list(classes[len(root.classes) :]),
    )


def _every_shard(editor: Editor) -> Iterator[tuple[str, int, Samples]]:
    for folder in editor.folders:
        for number, samples in enumerate(editor.shards(folder)):
            yield folder, number, samples


def _notes_on_old_values(editor: Editor, names: list[str]) -> Iterator[str]:
    if not names:
        return
    extras = [name for samples in editor.shards(EXTRAS) for name in samples.keys.texts()]
    if tables := [name for name in extras if table_kind(name) or (name.endswith(".txt") and not is_document(name))]:
        yield f"Kept tables are not updated, so these may still hold the old values: {some_of(tables)}."
    for field in editor.dataset.manifest.fields:
        if LABEL in names and field.kind == "bytes" and field.name in _LABEL_FILES and field.name not in names:
            yield f"The field {field.name} holds the files that the labels came from, and still has the old ones."
