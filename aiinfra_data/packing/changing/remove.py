"""`remove()`, which takes samples out of a dataset."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from aiinfra_data.base.strings import to_bytes, to_text
from aiinfra_data.dataset.beside import options_beside
from aiinfra_data.dataset.equal_files import is_compared, main_field
from aiinfra_data.dataset.manifest import JOURNAL, Change, Skip
from aiinfra_data.dataset.marks import Marks, fields_to_mark, key_hashes
from aiinfra_data.dataset.own_files import SET_ASIDE
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.changing.editor import Editor, editing
from aiinfra_data.packing.changing.missing_keys import unknown_keys_error
from aiinfra_data.packing.changing.remove_extras import scrub_extras
from aiinfra_data.packing.changing.remove_names import Fate, Goes, Names
from aiinfra_data.packing.changing.report import (
    ChangeReport,
    carry_out,
    chosen_folders,
    finished,
    own_arguments,
)
from aiinfra_data.packing.changing.revision import EXTRAS, Draft, Rewrite
from aiinfra_data.packing.journal import read_journal
from aiinfra_data.sources.key_list import read_keys, spellings
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import Location, StorageOptions, Store, join_url, open_store

_THREADS = 8
_ELSEWHERE = (
    "Staged copies hold the removed samples until they are staged again, and a reader's cache folder until it is "
    "deleted. So do the source, snapshots, and a bucket that keeps versions."
)
Found = dict[str, dict[int, Samples]]


def remove(
    dataset: Location,
    keys: Location | Iterable[str],
    *,
    split: str | None = None,
    drop_extras: str | Iterable[str] = (),
    keep_extras: str | Iterable[str] = (),
    ignore_missing: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    replication: int | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = True,
) -> ChangeReport:
    """Takes samples out of a packed dataset in place, with their rows in its kept tables. That cannot be undone.

    Args:
        dataset: Is the folder or URL of the dataset.
        keys: Lists the keys of the samples, or is a table with a column `__key__`. A string or a path names a file,
            which has one key a line or is such a table.
        split: Removes them from this split only. By default a key leaves every split that has it.
        drop_extras: Names extras to take out whole. It takes globs too.
        keep_extras: Names extras that may stay although they mention a removed sample. It takes globs too.
        ignore_missing: Passes over the keys that find no sample. By default they are an error, unless they were
            removed earlier.
        dry_run: Reports what would change, and writes nothing.
        workers: Is the number of processes that write shards. By default it follows the CPUs and the memory.
        replication: Is the number of copies of each new file on HDFS.
        storage_options: Holds the settings with which a URL is reached, such as `endpoint_url`.
        progress: Shows progress on stderr: a bar on a terminal, and elsewhere a line every 30 s.
    """
    started = time.monotonic()
    with own_arguments():
        listed = list(map(to_bytes, read_keys(keys, options_beside(dataset, keys, storage_options))))
        store = open_store(dataset, storage_options, replication=replication)
        with editing(store, dry_run=dry_run) as editor, closing(Scratch(None)) as scratch:
            found, goes, missing = _find(editor, listed, split)
            if missing and not ignore_missing:
                raise unknown_keys_error(editor, missing, split)
            report = ChangeReport(dataset=store.url, missing_keys=missing)
            if missing:
                report.notes.append(f"These keys found no sample, and were passed over: {some_of(missing)}.")
            if not listed:
                report.notes.append("The list of keys is empty.")
            draft, report = _draft(editor, found, goes, report, scratch, _listed(drop_extras), _listed(keep_extras))
            report = carry_out(editor, draft, report, dry_run=dry_run, workers=workers, progress=progress)
            if draft and not dry_run:
                _forget_skipped(editor, draft)
            if (report.samples or editor.finished_earlier) and not dry_run:
                report.notes.append(_ELSEWHERE)
            report.notes.extend(_notes_on_set_aside(store))
    return finished(report, started)


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _find(editor: Editor, listed: list[bytes], split: str | None) -> tuple[Found, Goes, list[str]]:
    """Returns the shards that lose samples, which those are, and the keys that no sample has or had."""
    wanted = {spelling for key in listed for spelling in spellings(key)}
    near: Found = {}
    present: set[bytes] = set()
    for folder in chosen_folders(editor, split):
        for number, samples in enumerate(editor.shards(folder)):
            if here := wanted.intersection(samples.keys):
                near.setdefault(folder, {})[number] = samples
                present |= here
    absent = list(wanted - present)
    earlier = [Marks.left_by(each).keys for each in editor.dataset.manifest.changes if each.command == "remove"]
    was_removed = np.isin(key_hashes(absent), np.concatenate(earlier)) if earlier else np.zeros(len(absent), bool)
    known = present.union(key for key, removed in zip(absent, was_removed.tolist(), strict=True) if removed)
    meant = [next(filter(known.__contains__, spellings(key)), None) for key in listed]
    chosen = set(meant)
    goes: Goes = {}
    for folder, shards in near.items():
        for number, samples in shards.items():
            if (flags := np.fromiter(map(chosen.__contains__, samples.keys), bool, len(samples))).any():
                goes.setdefault(folder, {})[number] = flags
    return near, goes, [to_text(key) for key, found in zip(listed, meant, strict=True) if found is None]


def _draft(
    editor: Editor, found: Found, goes: Goes, report: ChangeReport, scratch: Scratch, drop: list[str], keep: list[str]
) -> tuple[Draft | None, ChangeReport]:
    root = editor.dataset.manifest
    rewrites = {
        folder: {
            number: Rewrite(found[folder][number], found[folder][number].take(~flags)) for number, flags in each.items()
        }
        for folder, each in goes.items()
    }
    pieces = [found[folder][number].take(flags) for folder, each in goes.items() for number, flags in each.items()]
    gone = Samples.concat(pieces) if pieces else None
    names = Names.of(editor, goes, gone) if gone and (root.extras or root.skipped) else None
    scrubbed = scrub_extras(editor, names, gone, scratch, drop=drop, keep=keep)
    report.notes.extend(scrubbed.notes)
    if scrubbed.rewrites:
        rewrites[EXTRAS] = scrubbed.rewrites
    if not rewrites:
        return None, report
    change = Change("remove", 0)
    if gone:
        fields = fields_to_mark(root, main_field([editor.holders[folder] for folder in editor.folders]))
        change = Change("remove", len(gone), fields, Marks.of(gone, fields).encode())
        report.notes.extend(_notes_on_equal_files(editor, goes, gone))
    skipped = tuple(skip for skip in root.skipped if not _tells_of(skip, names, report.missing_keys))
    counts = {folder: sum(int(flags.sum()) for flags in each.values()) for folder, each in goes.items()}
    return Draft(change=change, stamp="", rewrites=rewrites, skipped=skipped), replace(
        report,
        samples=change.samples,
        splits={name: count for name, count in counts.items() if name},
        scrubbed_extras=scrubbed.rows,
        dropped_extras=scrubbed.dropped,
    )


def _tells_of(skip: Skip, names: Names | None, missing: list[str]) -> bool:
    mentions = names.mentions(f"{skip.name}\n{skip.reason}", "") if names else ()
    return skip.name in missing or any(fate is Fate.GOES for _, fate in mentions)


def _forget_skipped(editor: Editor, draft: Draft) -> None:
    """The pack's journal has the names of skipped files too."""
    store = editor.dataset.store
    names = {skip.name for skip in editor.dataset.manifest.skipped} - {skip.name for skip in draft.skipped or ()}
    if names and (journal := read_journal(store)):
        bad_files = [name for name in journal.bad_files if name not in names]
        store.write(JOURNAL, replace(journal, bad_files=bad_files).encode())


def _notes_on_equal_files(editor: Editor, goes: Goes, gone: Samples) -> Iterator[str]:
    """A picture that must go is not gone while another key holds the same bytes."""
    if not (field := main_field([editor.holders[folder] for folder in editor.folders])):
        return
    checksums, twins = gone.values[field.name].detail("checksum")[gone.values[field.name].present], []
    for folder in editor.folders:
        holder = editor.holders[folder]
        for number, index in enumerate(map_in_threads(holder.read_index, holder.manifest.shards, _THREADS)):
            is_twin = is_compared(index, field) & np.isin(index.values[field.name].checksum, checksums)
            if number in goes.get(folder, {}):
                is_twin &= ~goes[folder][number]
            twins += index.keys.take(is_twin).texts()
    if twins:
        yield f"These samples stay, and their {field.name} has the same bytes as a removed one's: {some_of(twins, 20)}."


def _notes_on_set_aside(store: Store) -> Iterator[str]:
    if files := [file.name.rpartition("/")[2] for file in store.list(SET_ASIDE, recursive=True)]:
        yield (
            f"Damaged or foreign files lie in {join_url(store.url, SET_ASIDE)}, and may hold removed samples. "
            f"Delete them yourself: {some_of(files)}."
        )
