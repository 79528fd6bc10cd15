"""Finds every file of the sources, inside archives too, and sorts out those that will not be packed."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aiinfra_data.base.hashing import digest
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import METADATA, Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Scan, describe_files
from aiinfra_data.sources.files.archives import (
    ARCHIVE_EXTENSIONS,
    Archive,
    archive_kind,
    folder_for,
    open_archive,
    sniff_archive,
)
from aiinfra_data.sources.files.download import local_source, url_parts
from aiinfra_data.sources.files.folder import list_folder
from aiinfra_data.sources.files.listing import Listing, Sieve
from aiinfra_data.sources.files.places import Folder

MOST_NESTED_ARCHIVES = 3  # ImageNet, a tar of tars, has two.


def named_sources(sources: Sequence[str], scan: Scan) -> list[tuple[str, str]]:
    """Returns the local path and the name of each source."""
    return [(local_source(source, scan), name) for source, name in zip(sources, _source_names(sources), strict=True)]


def _source_names(sources: Sequence[str]) -> list[str]:
    """Returns the prefix of each source's keys: none if it is alone, else as much of its path as tells it apart."""
    if len(sources) == 1:
        return [""]
    paths = list(map(url_parts, sources))
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(name.lstrip(".") for name in path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    raise UsageError(f"The source {Counter(names).most_common(1)[0][0]} is given twice.", "Give each source once.")


def discover(sources: Sequence[tuple[str, str]], scan: Scan) -> Listing:
    """Lists (path, name) pairs, sorted by name so that nothing depends on the order of a file system."""
    finder = _Finder(scan)
    level = finder.list_sources(sources)
    kept = []
    for depth in range(MOST_NESTED_ARCHIVES + 1):
        archives = finder.archives_in(level)
        if archives and depth == MOST_NESTED_ARCHIVES:
            name = next(iter(archives.values())).file.names.text(0)
            raise SourceError(
                f"{name} is an archive nested more than {MOST_NESTED_ARCHIVES} deep.",
                "Unpack the outer archives first, or leave it out with --exclude.",
            )
        kept.append(level.take(np.delete(np.arange(len(level)), list(archives))))
        if not archives:
            break
        level = finder.open_archives(list(archives.values()))
    filled = [each for each in kept if len(each)]
    listing = filled[0] if len(filled) == 1 else Listing.of(Entries.concat([each.files for each in filled]))
    if not len(listing):
        unusable = [*finder.problems, *scan.findings.left_out]
        raise SourceError(
            f"There is nothing to pack in {', '.join(path for path, _ in sources)}"
            + (f":\n{describe_files(unusable)}" if unusable else ": it holds no files."),
            "Mend that, or check the path.",
        )
    scan.reject(sorted(finder.problems))
    return replace(_sorted(listing) if kept[1:] else listing, containers=finder.containers)


class _Finder:
    """Lists the sources, and then one level of archives after another."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.problems: list[Skip] = []
        self.containers: dict[str, str] = {}
        self._sieve = Sieve(scan.layout.exclude)
        self._sole_archive: str | None = None
        self._sniffed: dict[str, str] = {}

    def list_sources(self, sources: Sequence[tuple[str, str]]) -> Listing:
        tables, problems = [], []
        for path, name in sources:
            if os.path.isdir(path):
                files, found = list_folder(path, self.scan)
                prefix = name and name + "/"
                problems += [Skip(prefix + skip.name, skip.reason) for skip in found]
                self.containers |= {name: "source"} if name else {}
                place = Folder(path, len(to_bytes(prefix)))
                tables.append(replace(files, places=(place,), names=files.names.prefixed(to_bytes(prefix))))
            else:
                tables.append(self._single_file(path, name))
        listing = _sorted(self._sift(Listing.of(Entries.concat(tables)), problems))
        files = listing.files
        times = files.detail("modified")
        self.scan.findings.add_stamp(digest(files.names.packed().blob, files.size.tobytes(), times.tobytes()))
        return replace(listing, files=files.without_detail("modified"))  # Only the stamp needs the times.

    def archives_in(self, listing: Listing) -> dict[int, Archive]:
        """Returns the archives to open, by row. An archive that a pattern asks for is a value, and stays shut."""
        shut = tuple(re.split(r"[}*]", pattern)[-1] for pattern in self.scan.layout.fields.values())
        folders = {group.folder for group in listing.counts()}
        taken = {folder.rsplit("/", up)[0] for folder in folders for up in range(folder.count("/") + 1)}
        archives = {}
        candidates = listing.where(lambda group: group.extension.lower() in ARCHIVE_EXTENSIONS or self._sniffed)
        for row in np.flatnonzero(candidates).tolist():
            name = listing.files.names.text(row)
            kind = archive_kind(name) or self._sniffed.pop(name, None)
            if kind and not any(archive_kind(ending) and name.endswith(ending) for ending in shut):
                folder = "" if name == self._sole_archive else folder_for(name)
                if folder and folder in taken and not name.endswith("data.mdb"):
                    raise _beside_its_copy(name, folder)
                taken.add(folder)
                self.containers[folder] = kind
                file = listing.files.take(slice(row, row + 1)).compact()
                archives[row] = Archive(file, kind, folder, self.scan.scratch, self.scan.layout.zip_encoding)
        self._sole_archive = None
        return archives

    def open_archives(self, archives: list[Archive]) -> Listing:
        tables, problems = [], []
        with progress_bar("Opening archives", len(archives), self.scan.progress, " files") as advance:
            for members in run_in_order(self.scan.engine, open_archive, archives):
                tables.append(members.files)
                problems += members.problems
                self.scan.findings.leave_out(members.replaced)
                self.scan.findings.note(*members.notes)
                advance(1)
        return self._sift(Listing.of(Entries.concat(tables)), problems)

    def _single_file(self, path: str, name: str) -> Entries:
        if not os.path.isfile(path):
            cause = "is neither a folder nor a regular file" if os.path.exists(path) else "does not exist"
            raise SourceError(f"The source {path} {cause}.", "Give the path of a folder, an archive or a data file.")
        folder, base = os.path.split(path)
        full_name = name or base
        if kind := sniff_archive(path):
            self._sniffed[full_name] = kind
            self._sole_archive = None if name else full_name
        status = os.stat(path)
        place = Folder(folder, len(to_bytes(full_name)) - len(to_bytes(base)))
        return Entries.within(
            place, Strings.of([to_bytes(full_name)]), [status.st_size], modified=[status.st_mtime_ns % 2**64]
        )

    def _sift(self, listing: Listing, problems: list[Skip]) -> Listing:
        kept, skipped = self._sieve.sift(listing)
        for name, reason in skipped:
            dataset, found, _ = f"/{name}".partition(f"/{METADATA}/")
            if found and reason != "excluded":
                raise SourceError(
                    f"{dataset[1:] or 'The source'} is a packed dataset, or an unfinished one, among loose files.",
                    "Finish it and give it as a source of its own, or leave it out with --exclude.",
                )
        self.scan.findings.leave_out(skipped)
        for problem in problems:
            if reason_to_skip := self._sieve.reason(problem.name):
                self.scan.findings.leave_out([Skip(problem.name, reason_to_skip)])
            else:
                self.problems.append(problem)
        return kept


def _sorted(listing: Listing) -> Listing:
    listing = listing.take(listing.files.names.argsort())
    return replace(listing, files=replace(listing.files, names=listing.files.names.packed()))


def _beside_its_copy(name: str, folder: str) -> AmbiguousSourceError:
    return AmbiguousSourceError(
        f"The archive {name} lies beside another {folder}, which may hold the same samples.",
        [Reading("Leave the archive out", ("--exclude", name))],
    )
