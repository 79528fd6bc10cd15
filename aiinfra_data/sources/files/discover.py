"""Finds every file of the sources, inside archives too, and sorts out those that will not be packed."""

import os
import re
import stat
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aiinfra_data.base.hashing import digest
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import METADATA, Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError, one_line, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.corpus import Scan, describe_files
from aiinfra_data.sources.description.table import LIST_MARK
from aiinfra_data.sources.files.archives import (
    ARCHIVE_EXTENSIONS,
    Archive,
    archive_kind,
    folder_for,
    is_remote_zip,
    open_archive,
    sniff_archive,
)
from aiinfra_data.sources.files.download import local_source
from aiinfra_data.sources.files.folder import UNLISTED, list_folder
from aiinfra_data.sources.files.listing import Listing, Sieve, exclude_flags
from aiinfra_data.sources.files.members import REPLACED
from aiinfra_data.sources.files.names import LONGEST_PART, unwritable_names, with_parents
from aiinfra_data.sources.files.objects import content_marks, list_objects, must_be_copied
from aiinfra_data.sources.files.places import Folder
from aiinfra_data.sources.files.remote_files import RemoteFile
from aiinfra_data.sources.files.remote_places import Objects
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.files.values import locate, offer_to_exclude, remote_file, require_room
from aiinfra_data.sources.files.zip_directory import SPLIT_ZIP

MOST_NESTED_ARCHIVES = 3  # ImageNet, a tar of tars, has two.
_FREE_MEMBERS = 1_000_000  # Archives may hold this many members, and one more for each byte of the source.


def as_readable(source: Source, scan: Scan) -> Source:
    """Returns the source, or a local copy of one at a URL that cannot be read where it is."""
    if source.store.is_local or source.is_packed:
        return source
    is_in_place = is_remote_zip(source.file, source.file_name) if source.file else not must_be_copied(source, scan)
    return source if is_in_place else local_source(source, scan)


def discover(sources: Sequence[Source], scan: Scan) -> Listing:
    """Lists the sources' files, sorted by name so that nothing depends on the order of a file system."""
    finder = _Finder(scan)
    level = finder.list_sources(sources)
    kept = []
    for depth in range(MOST_NESTED_ARCHIVES + 1):
        archives = finder.archives_in(level)
        if archives and depth == MOST_NESTED_ARCHIVES:
            name = next(iter(archives.values())).file.names.text(0)
            raise SourceError(
                f"{one_line(name)} is an archive nested more than {MOST_NESTED_ARCHIVES} deep.",
                f"Unpack the outer archives first, or {offer_to_exclude(name)}.",
            )
        kept.append(level.take(np.delete(np.arange(len(level)), list(archives))))
        if not archives:
            break
        level = finder.open_archives(list(archives.values()))
    filled = [each for each in kept if len(each)]
    listing = filled[0] if len(filled) == 1 else Listing.of(Entries.concat([each.files for each in filled]))
    _refuse_split_zips(finder.problems, scan)
    if not len(listing):
        unusable = [*finder.problems, *scan.findings.left_out]
        raise SourceError(
            f"There is nothing to pack in {', '.join(source.url for source in sources)}"
            + (f":\n{describe_files(unusable)}" if unusable else ": it holds no files."),
            "Mend that, or check the path.",
        )
    scan.reject(sorted(finder.problems))
    _note_holes_in_lists(finder.problems, scan)
    _note_unwritable(listing, scan, has_members=bool(kept[1:]) or not all(each.store.is_local for each in sources))
    return replace(_sorted(listing) if kept[1:] else listing, containers=finder.containers)


def _refuse_split_zips(problems: Sequence[Skip], scan: Scan) -> None:
    """Such a zip is not damaged, so it gets the status of the other formats that are not read."""
    for name, reason in problems:
        if reason.startswith(SPLIT_ZIP) and not scan.skip_errors:
            raise UsageError(f"{one_line(name)} cannot be packed: {reason}.", "Then pack the zip that they give.")


def _note_holes_in_lists(problems: Sequence[Skip], scan: Scan) -> None:
    """What a skipped archive or folder holds is unknown, so the samples that it belongs to cannot be left out."""
    unopened = [name for name, reason in problems if archive_kind(name) or reason.startswith(UNLISTED)]
    if unopened and any(name.endswith(LIST_MARK) for name in scan.layout.fields):
        scan.findings.note(f"If a list has files in {some_of(sorted(unopened))}, it is packed WITHOUT them.")


def _note_unwritable(listing: Listing, scan: Scan, *, has_members: bool) -> None:
    names = listing.files.names
    suspect = names.lengths > LONGEST_PART
    folders = set(map(to_bytes, with_parents(group.folder for group in listing.groups))) if has_members else set()
    # Only in an archive or an object store can a file have the name of a folder.
    if folders and not folders.isdisjoint(names):
        suspect[:] = True
    if found := unwritable_names(names.take(suspect).texts()):
        listed = some_of([f"{name[:100]} ({reason})" for name, reason in sorted(found)], 3)
        scan.findings.note(f"These files are packed, but `unpack` cannot write their names: {listed}.")


class _Finder:
    """Lists the sources, and then one level of archives after another."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.problems: list[Skip] = []
        self.containers: dict[str, str] = {}
        self._sieve = Sieve(scan.layout.exclude)
        self._sole_archive: str | None = None
        self._sniffed: dict[str, str] = {}
        self._members_left = _FREE_MEMBERS

    def list_sources(self, sources: Sequence[Source]) -> Listing:
        tables, problems, marks = [], [], []
        for source in sources:
            is_local, prefix = source.store.is_local, to_bytes(source.prefix)
            if is_local and not os.path.isdir(source.url):
                tables.append(self._single_file(source.url, source.name))
                continue
            if source.file:
                tables.append(self._remote_zip(source, source.file))
                continue
            files, found = list_folder(source.url, self.scan) if is_local else list_objects(source, self.scan)
            problems += [Skip(source.prefix + skip.name, skip.reason) for skip in found]
            self.containers |= {source.name: "source"} if source.name else {}
            place = Folder(source.url, len(prefix)) if is_local else Objects(source.store, len(prefix))
            tables.append(replace(files, places=(place,), names=files.names.prefixed(prefix)))
            marks += [] if is_local else [content_marks(tables[-1], self.scan)]
        listing = _sorted(self._sift(Listing.of(Entries.concat(tables)), problems))
        files = listing.files
        times = files.detail("modified") + files.detail("version")
        self.scan.findings.add_stamp(digest(files.names.packed().blob, files.size.tobytes(), times.tobytes(), *marks))
        self._members_left += int(files.size.sum(dtype=np.float64))
        return listing

    def archives_in(self, listing: Listing) -> dict[int, Archive]:
        """Returns the archives to open, by row. An archive that a pattern asks for is a value, and stays shut."""
        shut = tuple(re.split(r"[}*]", pattern)[-1] for each in self.scan.layout.patterns.values() for pattern in each)
        taken = with_parents(group.folder for group in listing.counts())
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
        copied = [archive.file for archive in archives if not (archive.remote_zip or locate(archive.file, 0))]
        if copied:
            self.scan.scratch.require_shared()
            largest = max(copied, key=lambda file: int(file.size[0])).names.text(0)
            # Some of a download may be there from an earlier run, so each looks for room by itself.
            needed = sum(int(file.size[0]) for file in copied if not remote_file(file, 0))
            require_room(self.scan.scratch, needed, largest)
        tables, problems, lost = [], [], []
        with progress_bar("Opening archives", len(archives), self.scan.progress, " files") as advance:
            for archive, members in zip(archives, run_in_order(self.scan.engine, open_archive, archives), strict=True):
                self._count_members(archive, len(members.files) + len(members.problems))
                tables.append(members.files)
                if archive.remote_zip:  # A web server may give no version.
                    self.scan.findings.add_stamp(digest(members.files.detail("crc").tobytes()))
                problems += members.problems
                lost += [name for name, reason in members.replaced if reason == REPLACED]
                self.scan.findings.leave_out(members.replaced)
                self.scan.findings.note(*members.notes)
                advance(1)
        if lost := [name for name in lost if not self._sieve.reason(name)]:
            self.scan.findings.note(
                f"Archive members are NOT packed if a later member has the same name and other "
                f"content, which holds for {len(lost):,}: {some_of(list(dict.fromkeys(lost)))}. Keep the archive."
            )
        return self._sift(Listing.of(Entries.concat(tables)), problems)

    def _count_members(self, archive: Archive, count: int) -> None:
        self._members_left -= count
        if self._members_left < 0:
            name = archive.file.names.text(0)
            raise SourceError(
                f"With {one_line(name)}, the archives have far more members than the source has bytes.",
                f"Unpack them first, or {offer_to_exclude(name)}.",
            )

    def _single_file(self, path: str, name: str) -> Entries:
        advice = "Give the path of a folder, an archive or a data file."
        try:
            status = os.stat(path)
        except OSError as error:
            stop_on_machine_trouble(error, path)
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            cause = "does not exist" if missing else f"cannot be read ({error.strerror})"
            raise SourceError(f"The source {path} {cause}.", advice) from None
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(f"The source {path} is neither a folder nor a regular file.", advice)
        folder, base = os.path.split(path)
        full_name = name or base
        if kind := sniff_archive(path):
            self._sniffed[full_name] = kind
            self._sole_archive = None if name else full_name
        place = Folder(folder, len(to_bytes(full_name)) - len(to_bytes(base)))
        return Entries.within(
            place, Strings.of([to_bytes(full_name)]), [status.st_size], modified=[status.st_mtime_ns % 2**64]
        )

    def _remote_zip(self, source: Source, file: RemoteFile) -> Entries:
        full_name = source.name or source.file_name
        self._sniffed[full_name] = "zip"
        self._sole_archive = None if source.name else full_name
        name = to_bytes(full_name)
        return Entries.within(Objects(source.store, len(name)), Strings.of([name]), [file.size], version=[file.version])

    def _sift(self, listing: Listing, problems: list[Skip]) -> Listing:
        kept, skipped = self._sieve.sift(listing)
        for name, reason in skipped:
            dataset, found, _ = f"/{name}".partition(f"/{METADATA}/")
            if found and reason != "excluded":
                offer = offer_to_exclude(dataset[1:] or METADATA)
                raise SourceError(
                    f"{one_line(dataset[1:]) or 'The source'} is a packed dataset, or an unfinished one, "
                    "among loose files.",
                    f"Finish it and give it as a source of its own, or {offer}.",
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
        [Reading("Leave the archive out", exclude_flags(name))],
    )
