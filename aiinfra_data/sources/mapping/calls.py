"""Calls the function on a run of samples, in a worker, and stores what it returns."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Purpose, order_hash
from aiinfra_data.base.seeds import borrowed_generators_with_late_torch
from aiinfra_data.dataset.fields import KEY, Sample
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.marks import key_hashes
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.corpus import refuse_bad_files
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.layout.given_names import SPLIT, key_text, sibling_key, split_name
from aiinfra_data.sources.mapping.function import describe_error
from aiinfra_data.sources.mapping.parcel import Parcel
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.batches import batch_rows
from aiinfra_data.sources.tables.cells import require_storable, tabulate
from aiinfra_data.sources.tables.python_values import ValueCopier

_HEAD = 16  # This much of a file tells its type.


class Run(NamedTuple):
    samples: Samples
    splits: list[str]
    """Holds the name of each sample's split."""
    parcel: Parcel
    folder: str
    skip_errors: bool
    seed: int
    lists: Sequence[str]
    """Names the fields whose lists of arrays are not stacked."""


@dataclass
class Results:
    """Holds what the function made of one run. The lists `parents` and `splits` have an item for each result."""

    file: str
    """Names the file in the run's folder that holds the values."""
    pieces: list[Samples] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    """Gives the row of the run from which each result was made."""
    splits: list[str] = field(default_factory=list)
    unchanged: dict[str, list[int]] = field(default_factory=dict)
    """Lists for each field the results that hold their parent's bytes. Only the start of those bytes is stored."""
    dropped: int = 0
    failures: list[Skip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def map_run(run: Run) -> Results:
    results, copier = Results(os.urandom(8).hex()), ValueCopier(run.lists)
    spool = Spool(os.path.join(run.folder, results.file), shared=True)
    spool.write([])
    # What the function prints would otherwise spoil the output of --json.
    with redirect_stdout(sys.stderr), borrowed_generators_with_late_torch() as reseed:
        # A model with random weights must be the same in every worker.
        reseed(int(order_hash(np.zeros(1, np.int64), Purpose.TRANSFORM, run.seed)[0]))
        function = run.parcel.function()
        for batch in batch_rows(_results_of(run, function, reseed, copier, results)):
            results.pieces.append(tabulate(batch.pop(KEY), batch, spool))
    results.notes = copier.notes
    return results


def _results_of(
    run: Run, function: Callable[[Any], Any], reseed: Callable[[int], None], copier: ValueCopier, results: Results
) -> Iterator[Sample]:
    seeds = order_hash(key_hashes(run.samples.keys).view(np.int64), Purpose.TRANSFORM, run.seed).tolist()
    for row, given in _given_samples(run, results):
        reseed(seeds[row])
        try:
            made = _call(function, given, copier)
        except (Exception, SystemExit) as error:
            _fail(run, given[KEY], error, results)
            continue
        results.dropped += not made
        for sample in made:
            for name, value in sample.items():
                if value is given.get(name) and isinstance(value, bytes):
                    results.unchanged.setdefault(name, []).append(len(results.parents))
                    sample[name] = value[:_HEAD]
            results.parents.append(row)
            results.splits.append(sample.pop(SPLIT))
            yield sample


def _given_samples(run: Run, results: Results) -> Iterator[tuple[int, Sample]]:
    """Yields each sample that can be read, as a reader would give it."""
    samples = run.samples
    unreadable: dict[int, Skip] = {}
    columns: dict[str, list[Any]] = {KEY: samples.keys.texts()}
    for each in samples.fields:
        if each.is_number:
            columns[each.name] = samples.numbers[each.name].tolist()
            continue
        entries, parse = samples.values[each.name], each.parser()
        values, failures = try_values(entries)
        unreadable |= {row: Skip(entries.shown_name(row) or columns[KEY][row], why) for row, why in failures.items()}
        columns[each.name] = [
            parse(value) if parse and value is not None and row not in failures else value
            for row, value in enumerate(values)
        ]
    if unreadable and not run.skip_errors:
        refuse_bad_files(list(unreadable.values()))
    results.failures += unreadable.values()
    if any(run.splits):
        columns[SPLIT] = run.splits
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        if row not in unreadable:
            yield row, dict(zip(columns, cells, strict=True))


def _call(function: Callable[[Any], Any], given: Sample, copier: ValueCopier) -> list[Sample]:
    """Returns copies of the results, each with its key and its split."""
    returned = function(dict(given))
    if returned is None:
        return []
    if not isinstance(returned, list | tuple | Iterator):
        return [_copy(returned, given, given[KEY], copier)]
    return [
        _copy(each, given, sibling_key(given[KEY], position), copier)
        for position, each in enumerate(returned)
        if each is not None
    ]


def _copy(result: Any, given: Sample, key: str, copier: ValueCopier) -> Sample:
    if not isinstance(result, Mapping) or not all(isinstance(name, str) and name for name in result):
        raise _BadResultError(f"returned {result!r:.60} in place of a dict with names for keys")
    try:
        own_key = key_text(result.get(KEY))
        split = given.get(SPLIT, "") if result.get(SPLIT) is None else split_name(result[SPLIT])
        sample = {name: copier.copy(name, value) for name, value in result.items() if name not in (KEY, SPLIT)}
        require_storable(sample)
    except SourceError as error:
        cause = " ".join(error.text.splitlines()).rstrip(".")
        raise _BadResultError(f"returned what cannot be packed. {cause}") from None
    if all(value is None for value in sample.values()):
        raise _BadResultError("returned a sample with no value. To drop a sample, return None")
    return {KEY: key if own_key in (None, given[KEY]) else own_key, SPLIT: split} | sample


class _BadResultError(Exception):
    """The function ran, but what it returned is no sample."""


def _fail(run: Run, key: str, error: BaseException, results: Results) -> None:
    if isinstance(error, MemoryError):
        raise error  # The sample is not to blame, so it must not be skipped.
    what = str(error) if isinstance(error, _BadResultError) else f"raised {describe_error(error)}"
    if not run.skip_errors:
        raise SourceError(
            f"For the sample {one_line(key)}, the function {run.parcel.name} {one_line(what)}.",
            "Mend that and run the command again, or add --on-error skip to go on without such samples.",
        ) from error
    results.failures.append(Skip(key, f"{run.parcel.name} {what}"))
