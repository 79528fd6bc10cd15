"""A source at a URL is copied to scratch in large sequential reads, and is an ordinary source from there."""

import os
import posixpath
from urllib.parse import unquote

from aiinfra_data.errors import SourceError
from aiinfra_data.hashing import value_checksum
from aiinfra_data.manifest import MANIFEST, Skip, stays_inside
from aiinfra_data.progress import progress_bar
from aiinfra_data.sizes import MB
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.listing import Sieve
from aiinfra_data.stored import StoredDataset
from aiinfra_data.stores import LocalStore, Store, open_store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.local import explained, write_fully
from aiinfra_data.stores.stream import StoredStream
from aiinfra_data.threads import map_in_threads

_THREADS = 16
_READ = 32 * MB


def url_parts(source: str) -> list[str]:
    """The names along a source's path or URL."""
    url = open_store(source).url
    path = unquote(url.partition("?")[0]) if url.startswith(("http://", "https://")) else url
    return [part for part in path.split("/") if part.strip(".")]


def local_source(source: str, scan: Scan) -> str:
    """The path of the source, or of a copy under the same name."""
    store = open_store(source)
    if isinstance(store, LocalStore):
        return store.url
    copy = LocalStore(os.path.join(scan.scratch.new_spool().path, url_parts(source)[-1]))
    files = _list(store)
    if not files:
        raise SourceError(f"The source {store.url} does not exist, or holds no files.", "Check the URL.")
    strays = {file.name for file in files if file.name and not stays_inside(file.name)}
    scan.reject([Skip(name, "its name is no plain path") for name in sorted(strays)])
    total = sum(file.size for file in files)
    copy.require_space(total, "Point --scratch at a folder with room for a copy of the source.")
    sieve = Sieve(scan.layout.exclude)
    is_dataset = any(file.name == MANIFEST for file in files)
    with progress_bar("Downloading", total, scan.progress) as advance:

        def download(file: FileInfo) -> None:
            stream = StoredStream(store, file.name, file.size, read_size=_READ, on_read=advance)
            # What will be skipped need only be counted.
            _save(copy.path(file.name), None if sieve.reason(file.name) and not is_dataset else stream, file.version)

        list(map_in_threads(download, (file for file in files if file.name not in strays), _THREADS))
    return copy.url


def _list(store: Store) -> list[FileInfo]:
    if (size := store.size("")) is not None:
        return [FileInfo("", size, "")]
    if store.size(MANIFEST) is None:
        return store.list(recursive=True)
    dataset = StoredDataset.at(store)  # Its manifest names its files, also where nothing can be listed.
    files = []
    for part in (dataset, dataset.extras(), *(dataset.splits() if dataset.manifest.splits else ())):
        folder = "" if part.store is store else part.manifest.split
        own = [*part.files(), (MANIFEST, len(part.encoded_manifest), "")]
        files += [FileInfo(posixpath.join(folder, name), size, checksum) for name, size, checksum in own]
    return list(dict.fromkeys(files))


def _save(path: str, stream: StoredStream | None, version: str) -> None:
    """The file's time is made of its version and content, so that a rerun sees whether the source has changed."""
    mark, offset = value_checksum(version.encode()), 0
    with explained("write", path, len(stream or b"")):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb", buffering=0) as file:
            for piece in stream.pieces() if stream else ():
                write_fully(file.fileno(), piece, offset)
                mark, offset = value_checksum(piece, mark), offset + len(piece)
        os.utime(path, ns=(0, mark % 2**60 + 1))
