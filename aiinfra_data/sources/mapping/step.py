"""Shares the samples out among the workers, and goes on from what a stopped pack has finished."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.corpus import Corpus, Scan, describe_files
from aiinfra_data.sources.files.values import runs_of
from aiinfra_data.sources.layout.labels import with_classes
from aiinfra_data.sources.mapping.calls import Results, Run, map_run
from aiinfra_data.sources.mapping.joining import joined
from aiinfra_data.sources.mapping.kept import KeptResults
from aiinfra_data.sources.mapping.parcel import Parcel, fingerprint
from aiinfra_data.sources.options import MapOptions
from aiinfra_data.sources.tables.python_values import true_notes

# The length of a run follows from the source alone, so that the number of workers cannot change the bytes.
_RUNS, _LONGEST_RUN = 128, 1024
_TRIALS = (8, 512)  # A dry run tries the second number of samples if the function drops all of the first.


def map_samples(corpus: Corpus, scan: Scan, options: MapOptions) -> Corpus:
    scan.scratch.require_shared()
    if options.earlier_classes and corpus.classes:
        # A source numbers only its own classes, so its id 0 may be another class than the first source's.
        corpus = with_classes(corpus, tuple(dict.fromkeys((*options.earlier_classes, *corpus.classes))))
    count = len(corpus.samples)
    mapper = _Mapper(corpus, scan, options)
    if options.is_trial:
        for size in _TRIALS:
            runs = mapper.runs(np.unique(np.linspace(0, count - 1, size).astype(np.int64)))
            results, checksum = mapper.map(runs, goes_on=False)
            if size >= count or any(each.parents for each in results):
                break
    else:
        runs = mapper.runs(np.arange(count))
        results, checksum = mapper.map(runs, goes_on=True)
    failures = [skip for each in results for skip in each.failures]
    scan.reject(failures)
    counts = {
        "samples": count,
        "tried": sum(map(len, runs)),
        "dropped": sum(each.dropped for each in results),
        "failed": len(failures),
        "made": sum(len(each.parents) for each in results),
    }
    if not counts["made"]:
        raise SourceError(
            f"The function {mapper.parcel.name} gave nothing for {counts['tried']:,} samples."
            + (f"\n{describe_files(failures)}" if failures else ""),
            "Let it return a dict for each sample that is to be packed.",
        )
    mapped = joined(corpus, runs, results, scan)
    scan.findings.note(*true_notes((note for each in results for note in each.notes), mapped.samples.fields))
    return replace(
        mapped,
        packed=max(0, corpus.packed - len(failures)),
        mapped=counts,
        map_checksum=checksum,
        map_classes=corpus.classes,
        has_siblings=True,
    )


class _Mapper:
    def __init__(self, corpus: Corpus, scan: Scan, options: MapOptions) -> None:
        self._corpus, self._scan, self._seed = corpus, scan, options.seed
        self._fingerprint = fingerprint(options.function)
        self.parcel = Parcel(options.function, scan.scratch, travels=options.in_workers, threads=options.threads)

    def runs(self, rows: Ints) -> list[Ints]:
        longest = min(ceil_div(len(rows), _RUNS), _LONGEST_RUN)
        return [rows[run] for run in runs_of(self._corpus.samples.payload()[rows], longest)]

    def map(self, runs: Sequence[Ints], *, goes_on: bool) -> tuple[list[Results], str]:
        """Returns the results of each run, and one checksum of them all."""
        kept = KeptResults(self._scan.scratch, self._key(runs))
        done = self._earlier_results(kept, runs) if goes_on else {}
        due = [number for number in range(len(runs)) if number not in done]
        with progress_bar(
            "Mapping", sum(len(runs[number]) for number in due), self._scan.progress, " samples"
        ) as advance:
            for position, results in self._call(kept, [runs[number] for number in due]):
                done[due[position]] = kept.add(due[position], results)
                advance(len(runs[due[position]]))
        if not goes_on:
            kept.forget()
        ordered = [done[number] for number in range(len(runs))]
        return [kept.located(results) for results, _ in ordered], digest(*(each.encode() for _, each in ordered))

    def _earlier_results(self, kept: KeptResults, runs: Sequence[Ints]) -> dict[int, tuple[Results, str]]:
        """Does one finished run again, since a file that the function reads may have changed unseen."""
        done = {number: found for number in range(len(runs)) if (found := kept.find(number))}
        if not done:
            return {}
        number = next((number for number, (results, _) in done.items() if results.parents), min(done))
        ((_, results),) = self._call(kept, [runs[number]])
        again = kept.add(number, results)
        if again[1] == done[number][1]:
            count = sum(len(runs[number]) for number in done)
            self._scan.findings.note(
                f"The results for {count:,} samples were kept from a run that was stopped or refused. If a file that "
                "the function reads has changed since, they are stale. Then repeat the finished pack with --overwrite."
            )
            return done
        self._scan.findings.note(
            "The function gives other results than in the run that was stopped, so it starts over."
        )
        kept.forget()
        return {number: kept.add(number, results)}

    def _call(self, kept: KeptResults, runs: Sequence[Ints]) -> Iterator[tuple[int, Results]]:
        corpus = self._corpus
        lists = [*self._scan.layout.lists, *(field.name for field in corpus.samples.fields if field.kind == "list")]
        tasks = (
            Run(
                samples=corpus.samples.take(rows).compact(),
                splits=[corpus.splits[number] for number in corpus.split[rows].tolist()],
                parcel=self.parcel,
                folder=str(kept.folder),
                skip_errors=self._scan.skip_errors,
                seed=self._seed,
                lists=lists,
            )
            for rows in runs
        )
        return self._scan.engine.run(map_run, tasks)

    def _key(self, runs: Sequence[Ints]) -> str:
        """Covers the function and all that it is given. The scan's stamp stands for the bytes of the values."""
        corpus, samples = self._corpus, self._corpus.samples
        settings = [version("aiinfra-data"), self._fingerprint, self._scan.findings.stamp, self._scan.layout.to_json()]
        arrays = [
            np.concatenate(runs),
            corpus.split,
            *(entries.size for entries in samples.values.values()),
            *(part for each in samples.numbers.values() for part in (each.filled(0), np.ma.getmaskarray(each))),
        ]
        described = json.dumps([settings, self._seed, repr(samples.fields), corpus.splits]).encode()
        return digest(described, samples.keys.packed().blob, *(array.tobytes() for array in arrays))
