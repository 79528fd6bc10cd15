"""Reads the objects of a source at a URL where they are, for a machine that has no room for a copy."""

from collections.abc import Collection, Iterator

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import MissingFileError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.archives import archive_kind
from aiinfra_data.sources.files.objects import must_be_copied
from aiinfra_data.sources.files.remote_files import THREADS
from aiinfra_data.sources.files.source import Source
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.tools.compare.things import Thing, has_litter_name, read_thing

_PIECE = 4 * MB
_TASK_FILES, _TASK_BYTES = 1024, 256 * MB


class _ChangedError(Exception):
    pass


def is_plain_prefix(source: Source, scan: Scan) -> bool:
    """Says whether a source is objects only. Archives, shards and tables that may have moved need local files."""
    layout = scan.layout
    if source.store.is_local or source.file or source.is_packed or layout.tables_on_disk or layout.classes_file:
        return False
    return not (must_be_copied(source, scan) or any(archive_kind(file.name) for file in source.store.walk()))


def walk_objects(source: Source, stored_names: Collection[str], scan: Scan) -> Iterator[Thing]:
    """Yields a thing for each object. Only those that the dataset holds, and what may be litter, are read."""
    tasks: list[list[FileInfo]] = [[]]
    held = 0
    for file in source.store.walk():
        name = source.prefix + file.name
        if name not in stored_names and not has_litter_name(name):
            yield Thing(name)
            continue
        if len(tasks[-1]) == _TASK_FILES or held > _TASK_BYTES:
            tasks.append([])
            held = 0
        tasks[-1].append(file)
        held += file.size
    with progress_bar("Reading the source", sum(map(len, tasks)), scan.progress, " files") as advance:
        for _, things in scan.engine.run(_read_objects, ((source, files) for files in tasks)):
            yield from things
            advance(len(things))


def _read_objects(task: tuple[Source, list[FileInfo]]) -> list[Thing]:
    source, files = task

    def read(file: FileInfo) -> Thing:
        try:
            return read_thing(source.prefix + file.name, _pieces(source.store, file))
        except (MissingFileError, _ChangedError):
            return Thing(source.prefix + file.name, problem="it has just changed or vanished")

    return list(map_in_threads(read, files, THREADS))


def _pieces(store: Store, file: FileInfo) -> Iterator[bytes]:
    for offset in range(0, file.size, _PIECE):
        piece = bytearray(min(_PIECE, file.size - offset))
        if store.fetch(file.name, offset, memoryview(piece)) != file:
            raise _ChangedError
        yield bytes(piece)
