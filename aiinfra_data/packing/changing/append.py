"""Adds the new samples of a scanned source to a dataset, in shards of their own."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Purpose, permutation
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.dataset.lists import file_names
from aiinfra_data.dataset.manifest import Change, Manifest, Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, UsageError, some_of
from aiinfra_data.packing.changing.append_fit import (
    note_other_function,
    with_classes_of,
    with_fields_of,
    with_splits_of,
)
from aiinfra_data.packing.changing.append_known import Known, find_known, new_extras, were_removed_files
from aiinfra_data.packing.changing.editor import FINISHED_EARLIER, Editor
from aiinfra_data.packing.changing.holdout import continue_holdout
from aiinfra_data.packing.changing.revision import EXTRAS, Draft, Revision
from aiinfra_data.packing.plan import Plan, ShardOptions
from aiinfra_data.packing.report import PackReport, report_plan, with_late_skips
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.layout.labels import LABEL_FIELD
from aiinfra_data.sources.options import MAP_CLASSES_KEY, PIXELS_ENDING, about_function


@dataclass(frozen=True, kw_only=True)
class AppendOptions:
    shards: ShardOptions
    split: str | None
    holdout: Mapping[str, float]
    include_removed: bool
    dry_run: bool


def options_like(root: Manifest, given: ShardOptions, default: ShardOptions) -> ShardOptions:
    """Returns the dataset's own format and size, and refuses others."""
    for flag, name in (("--format", "format"), ("--shard", "shard_size")):
        if getattr(given, name) not in (getattr(default, name), getattr(root, name)):
            raise UsageError(f"The dataset's {flag} is {getattr(root, name)}, and stays so.", f"Leave {flag} out.")
    return replace(given, format=root.format, shard_size=root.shard_size, shuffle=given.shuffle and root.shuffled)


def append_corpus(
    editor: Editor, corpus: Corpus, scan: Scan, options: AppendOptions, on_plan: Callable[[PackReport], None]
) -> PackReport:
    if editor.finished_earlier:
        scan.findings.note(FINISHED_EARLIER)
    root, given_fields = editor.dataset.manifest, [field.name for field in corpus.samples.fields]
    corpus = with_classes_of(root, corpus)
    corpus = replace(corpus, samples=with_fields_of(root, corpus.samples, scan))
    known = find_known(editor, corpus.samples, given_fields, scan)
    if options.include_removed:
        known.removed[:] = False
    is_new = ~(known.held | known.removed | known.unreadable)
    new = replace(corpus, samples=corpus.samples.take(is_new), split=corpus.split[is_new])
    if len(new.samples):
        _require_labels(root, given_fields, scan)
        note_other_function(root, scan)
        new = _with_splits(editor, new, options)
    revision = editor.plan(_draft(editor, new, known, scan, options))
    _note_what_changes(revision, corpus.samples, known, given_fields, scan)

    corpus = replace(
        corpus, classes=revision.root.classes, notes=scan.findings.notes, bad_files=scan.findings.bad_files
    )
    plan = Plan(corpus, options.shards, tuple(each.planned for each in revision.new_shards))
    report = report_plan(plan, editor.dataset.url, scan.scratch.bytes_used())
    report = replace(report, samples=len(new.samples), passed_over=int((known.held | known.removed).sum()))
    on_plan(report)
    if options.dry_run:
        return report
    is_changed = editor.apply(revision, scan.engine, progress=scan.progress, skip_errors=scan.skip_errors)
    return _outcome(report, revision, editor, is_changed)


def _require_labels(root: Manifest, given_fields: list[str], scan: Scan) -> None:
    if LABEL_FIELD in root.fields and LABEL not in given_fields and scan.layout.label != "none":
        raise SourceError(
            "The dataset has labels, and the source gives none.",
            "Put its files in class folders, give a --table, or add --label none to append them with the label -1.",
        )


def _with_splits(editor: Editor, new: Corpus, options: AppendOptions) -> Corpus:
    root = editor.dataset.manifest
    holdout = options.holdout or Layout(holdout=root.layout.get("holdout", {})).shares
    if holdout and options.split is None:
        stored = {folder: Samples.concat(list(editor.shards(folder))) for folder in editor.folders}
        new = continue_holdout(new, stored, holdout)
    return with_splits_of(root, new, options.split)


def _draft(editor: Editor, new: Corpus, known: Known, scan: Scan, options: AppendOptions) -> Draft:
    root = editor.dataset.manifest
    additions = {}
    for number, split in enumerate(new.splits):
        rows = np.flatnonzero(new.split == number)
        if len(rows):
            order = permutation(len(rows), Purpose.PACK, options.shards.seed) if options.shards.shuffle else slice(None)
            additions[split] = new.samples.take(rows[order])
    offered = new.extra_samples
    is_left_behind = were_removed_files(root, offered.keys) & (not options.include_removed)
    left_out = offered.keys.take(is_left_behind).texts()
    extras, rewrites = new_extras(editor, offered.take(~is_left_behind), scan)
    if known.removed.any():
        left_out, rewrites = [*left_out, *extras.keys.texts()], {}
    elif len(extras):
        additions[EXTRAS] = extras
    if left_out:
        scan.findings.note(f"These files are NOT added, since they may tell of removed samples: {some_of(left_out)}.")
    tried = _names_tried(new) if root.skipped else set()
    return Draft(
        change=Change("append", len(new.samples)),
        stamp=new.stamp + new.map_checksum + str(scan.images.to_json()),
        rewrites={EXTRAS: rewrites} if rewrites else {},
        additions=additions,
        classes=new.classes if len(new.samples) else root.classes,
        skipped=(*(skip for skip in root.skipped if skip.name not in tried), *new.bad_files),
        layout=_layout_after(root, new),
    )


def _layout_after(root: Manifest, new: Corpus) -> dict[str, Any]:
    """Records the classes whose ids the function was given, so that the next append gives it the same."""
    is_needed = MAP_CLASSES_KEY in about_function(root.layout) or new.map_classes != new.classes
    if len(new.samples) and new.map_classes and is_needed:
        return root.layout | {MAP_CLASSES_KEY: list(new.map_classes)}
    return root.layout


def _names_tried(new: Corpus) -> set[str]:
    """A skip may name a sample's key, or any of its files."""
    files = (name for entries in new.samples.values.values() for name in file_names(entries.names))
    sources = (to_text(name).removesuffix(PIXELS_ENDING) for name in files)
    return {*new.samples.keys.texts(), *sources, *(skip.name for skip in new.bad_files)}


def _note_what_changes(revision: Revision, samples: Samples, known: Known, given_fields: list[str], scan: Scan) -> None:
    old, draft, note = revision.dataset.manifest, revision.draft, scan.findings.note
    if known.removed.any():
        note(
            f"{known.removed.sum():,} samples were removed from the dataset earlier, and stay out: "
            f"{some_of(samples.keys.take(known.removed).texts())}. To bring them back, add --include-removed."
        )
    if classes := revision.root.classes[len(old.classes) :]:
        note(f"New classes get the ids from {len(old.classes):,} on: {some_of(classes)}.")
    if splits := [name for name in draft.additions if name not in revision.holders]:
        note(f"New splits: {some_of(splits)}.")
    if draft.change.samples and (lacking := [field.name for field in old.fields if field.name not in given_fields]):
        note(f"The new samples have no value in {some_of(lacking)}.")
    if extras := draft.additions.get(EXTRAS):
        note(f"These files belong to no sample, and are added as extras: {some_of(extras.keys.texts())}.")
    for rewrite in draft.rewrites.get(EXTRAS, {}).values():
        renamed = sorted(set(rewrite.after.keys.texts()).difference(rewrite.before.keys.texts()))
        note(f"The source has other files under the names of earlier extras, which are kept as {some_of(renamed)}.")


def _outcome(planned: PackReport, revision: Revision, editor: Editor, is_changed: bool) -> PackReport:
    receipts = [(each.planned.at, editor.receipts[each.planned.at.path]) for each in revision.new_shards]
    written = [(at.folder, receipt.shard) for at, receipt in receipts if receipt.shard and not at.is_extras]
    splits: Counter[str] = Counter()
    for folder, shard in written:
        splits[folder] += shard.samples
    late: list[Skip] = [skip for _, receipt in receipts for skip in receipt.skipped]
    return replace(
        with_late_skips(planned, late),
        samples=splits.total(),
        shards=len(written),
        bytes=sum(shard.bytes for _, shard in written),
        splits={name: count for name, count in splits.items() if name},
        status="appended" if is_changed or editor.finished_earlier else "up to date",
        shards_written=len(written),
    )
