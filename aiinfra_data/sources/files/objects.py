"""Lists the objects below a URL as if they were the files of a folder."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.manifest import Skip, stays_inside
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.sources.corpus import Findings, Scan
from aiinfra_data.sources.files.listing import LITTER, Sieve
from aiinfra_data.sources.files.names import with_parents
from aiinfra_data.sources.files.remote_files import THREADS, version_number
from aiinfra_data.sources.files.remote_places import Objects
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.files.values import stream_value

_BATCH = 1000
_HADOOP_MARKER = "_$folder$"
_LINKING = re.compile(rb"\.(?:h5|hdf5?|he5|nc4?)$", re.I)
_ZARR = re.compile(rb"(?:^|/)(?:\.zarray|zarr\.json)$")
_MOST_LINKING_FILES = 1000


def list_objects(source: Source, scan: Scan) -> tuple[Entries, list[Skip]]:
    """Returns the objects with their names in the store, and the problems with those that cannot be packed."""
    key = ("objects", source.url)
    if key not in scan.contents:
        scan.contents[key] = _listed(source, scan)
    files, problems, markers = scan.contents[key]
    scan.findings.leave_out(Skip(source.prefix + name, LITTER) for name in markers)
    return files, problems


def must_be_copied(source: Source, scan: Scan) -> bool:
    """Says whether a prefix holds arrays whose libraries need their files side by side: zarr, or HDF5 with links."""
    files, _ = list_objects(source, replace(scan, findings=Findings()))
    names = files.names.tolist()
    linking = [row for row, name in enumerate(names) if _LINKING.search(name)]
    are_most = 1 < len(linking) <= _MOST_LINKING_FILES and 2 * files.size[linking].sum() > files.size.sum()
    return bool(are_most) or any(map(_ZARR.search, names))


def content_marks(files: Entries, scan: Scan) -> bytes:
    """Returns checksums of the objects that have no version, since nothing else would show that one has changed."""
    sieve = Sieve(scan.layout.exclude)
    unversioned = np.flatnonzero(files.detail("version") == 0).tolist()
    rows = [row for row in unversioned if not sieve.reason(files.names.text(row))]

    def mark(row: int) -> bytes:
        return np.array(list(map(value_checksum, stream_value(files, row))), np.uint64).tobytes()

    return b"".join(map_in_threads(mark, rows, THREADS))


def _listed(source: Source, scan: Scan) -> tuple[Entries, list[Skip], list[str]]:
    place, listing = Objects(source.store), source.store.walk()
    batches, problems, empty = [], [], []
    folders: set[str] = set()
    with progress_bar("Listing", None, scan.progress, " objects") as advance:
        while batch := list(islice(listing, _BATCH)):
            advance(len(batch))
            problems += [Skip(file.name, "its name is no plain path") for file in batch if not stays_inside(file.name)]
            batch = [file for file in batch if stays_inside(file.name)]
            folders.update(file.name.rpartition("/")[0] for file in batch)
            empty += [file.name for file in batch if not file.size]
            names = Strings.of(to_bytes(file.name) for file in batch)
            sizes, versions = [file.size for file in batch], [version_number(file.version) for file in batch]
            batches.append(Entries.within(place, names, sizes, version=versions))
    if not batches:
        raise source.missing()
    files = Entries.concat(batches)
    files = Entries.within(place, files.names, files.size, version=files.detail("version"))
    folders = with_parents(folders)
    # Some tools mark a folder with an empty object of its name.
    if markers := [name for name in empty if name in folders or name.endswith(_HADOOP_MARKER)]:
        shadowed = set(map(to_bytes, markers))
        files = files.take(np.array([name not in shadowed for name in files.names], bool))
    return files, problems, markers
