"""Finds everything in one source, and reads what must be compared."""

import os
import posixpath
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.manifest import MANIFEST, METADATA
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import SourceError, StoreError, first_line
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.archives import archive_kind, folder_for, sniff_archive
from aiinfra_data.sources.files.listing import Sieve
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import Store
from aiinfra_data.tools.compare.archives import ArchiveFile, read_archive
from aiinfra_data.tools.compare.folders import File, Tree, read_files, read_suspected_litter, walk_folder
from aiinfra_data.tools.compare.objects import walk_objects
from aiinfra_data.tools.compare.things import HEAD_BYTES, Thing, has_litter_name, read_thing

_LEAST_TASKS, _MOST_FILES_IN_TASK = 64, 2048
_RECORDS = re.compile(
    rf"(?:.*/)?{re.escape(METADATA)}/(?:part\.json|journal/(?:(?:job|array|stage)\.json|[^/]+\.(?:done|plan)))"
)


class Walker:
    def __init__(self, stored_names: Collection[str], scan: Scan, scratch: Scratch) -> None:
        """The scratch space must not be the scan's, which would take each copy that is removed here for a loss."""
        self.empty_folders: list[str] = []
        self.archives = 0
        self.shards: list[str] = []
        """Names the shards of packed sources, whose samples must be compared."""
        self._stored_names, self._scan, self._scratch = stored_names, scan, scratch
        self._stored_archives = sorted(filter(archive_kind, stored_names))
        self._sieve = Sieve(scan.layout.exclude)

    def walk(self, source: Source, origin: Store) -> Iterator[Thing]:
        """Yields all that a source holds. It may be a local copy of its `origin`."""
        if not source.store.is_local:
            yield from walk_objects(source, self._stored_names, self._scan)
            return
        path, name, prefix = source.url, source.name, source.prefix
        if os.path.isfile(path):
            yield from self._lone_file(path, name)
            return
        if not os.path.isdir(path):
            raise SourceError(f"The source {path} does not exist, or is no folder or regular file.", "Check the path.")
        tree = walk_folder(path, prefix)
        if not origin.is_local:
            tree = _with_uncopied_files(tree, origin, prefix)
        self.empty_folders += tree.empty_folders
        yield from tree.others
        packed = source.is_packed
        own, archives = self._own_files(path, prefix) if packed else (set(), [])
        wanted = []
        for file in tree.files:
            if packed and (file.name in own or _RECORDS.fullmatch(file.name)):
                continue
            if file.name in self._stored_names:
                wanted.append(file)
            elif has_litter_name(file.name):
                yield read_suspected_litter(file)
            elif packed:
                yield Thing(file.name, problem="it lies beside a packed dataset, and was not packed with it")
            elif (kind := archive_kind(file.name)) and not self._sieve.reason(file.name):
                archives.append(self._archive(file.path, file.name, kind, folder_for(file.name)))
            else:
                yield Thing(file.name)
        yield from self._read(wanted, archives)

    def _lone_file(self, path: str, name: str) -> Iterator[Thing]:
        full_name = name or os.path.basename(path)
        kind = sniff_archive(path)
        # A lone archive is the root of its members' names, and one of them may be named as the archive is.
        if kind and (full_name not in self._stored_names or (not name and len(self._stored_names) > 1)):
            return self._read([], [self._archive(path, full_name, kind, name and folder_for(name))])
        if full_name not in self._stored_names:
            return iter([Thing(full_name)])  # It can be there only as values, and the scan reads those.
        return self._read([File(0, path, full_name)], [])

    def _own_files(self, path: str, prefix: str) -> tuple[set[str], list[ArchiveFile]]:
        """Returns the names of a packed source's own files, and those of its shards that another tool wrote."""
        dataset, own, tars = StoredDataset.open(path), {prefix + MANIFEST}, []
        holders = [(name, dataset.split(name)) for name in dataset.manifest.splits] or [("", dataset)]
        for folder, holder in [*holders, ("", dataset.extras())]:
            start = prefix + posixpath.join(folder, "")
            own |= {start + MANIFEST, *(start + file.name for file in holder.files())}
            for shard in holder.shards:
                if dataset.manifest.shard_size or shard in dataset.manifest.extras:
                    self.shards.append(start + shard.name)
                else:  # Such a tar may hold members that its index passes over.
                    tar_path = os.path.join(path, folder, shard.name)
                    tars.append(self._archive(tar_path, start + shard.name, "tar", prefix.removesuffix("/")))
        return own, tars

    def _archive(self, path: str, name: str, kind: str, folder: str) -> ArchiveFile:
        shut = self._stored_archives
        if folder:  # In the order of names, `0` follows the slash.
            shut = shut[bisect_left(shut, f"{folder}/") : bisect_left(shut, f"{folder}0")]
        return ArchiveFile(
            path=path,
            name=name,
            kind=kind,
            folder=folder,
            shut=frozenset(shut),
            scratch=self._scratch,
            zip_encoding=self._scan.layout.zip_encoding,
        )

    def _read(self, files: list[File], archives: list[ArchiveFile]) -> Iterator[Thing]:
        self.archives += len(archives)
        step = min(ceil_div(len(files), _LEAST_TASKS), _MOST_FILES_IN_TASK) or 1
        batches = [files[first : first + step] for first in range(0, len(files), step)]
        tasks = ([file.path for file in batch] for batch in batches)
        with progress_bar("Reading the source", len(files) + len(archives), self._scan.progress, " files") as advance:
            for number, results in self._scan.engine.run(read_files, tasks):
                for file, result in zip(batches[number], results, strict=True):
                    yield Thing(file.name, problem=result) if isinstance(result, str) else Thing(file.name, result)
                advance(len(results))
            for _, things in self._scan.engine.run(read_archive, archives):
                yield from things
                advance(1)


def _with_uncopied_files(tree: Tree, store: Store, prefix: str) -> Tree:
    """Lists a source at a URL, since its local copy lacks whatever pack would pass over."""
    try:
        listed = store.list(recursive=True)
    except StoreError as error:
        return tree._replace(others=[Thing(store.url, problem=f"it cannot be listed ({first_line(error)})")])
    copies = {file.name: file for file in tree.files}
    files, others = [], list(tree.others)
    for remote in listed:
        name = prefix + remote.name
        if name in copies and os.path.getsize(copies[name].path) == remote.size:
            files.append(copies[name])
        elif has_litter_name(name) and remote.size:
            head = memoryview(bytearray(min(remote.size, HEAD_BYTES)))
            store.read_into(remote.name, 0, head)
            others.append(read_thing(name, [bytes(head)])._replace(content=None))
        elif not _RECORDS.fullmatch(name):
            others.append(Thing(name))
    return Tree(files, others, tree.empty_folders)
