"""Opens the zips, tars and LMDB files in a listing, so that each becomes a folder."""

import os
import posixpath
import re
from dataclasses import dataclass, replace

from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError, first_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.lmdb import list_lmdb
from aiinfra_data.sources.files.lost import SourceGoneError, source_gone, stop_if_scratch
from aiinfra_data.sources.files.members import DamagedArchiveError, Members, as_folder
from aiinfra_data.sources.files.remote_files import RemoteFile, Window
from aiinfra_data.sources.files.source import tells_no_kind
from aiinfra_data.sources.files.tar import compression_of, decompress, list_tar
from aiinfra_data.sources.files.values import local_path, locate, remote_file
from aiinfra_data.sources.files.zip_directory import list_remote_zip, list_zip
from aiinfra_data.sources.scratch import Scratch

ARCHIVE_EXTENSIONS = frozenset(["zip", "tar", "tgz", "tbz2", "txz", "gz", "bz2", "xz", "zst", "mdb", "lmdb"])
_HEAD = 512
_SUFFIX = re.compile(r"\.(?:(?P<zip>zip)|(?P<tar>tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2|txz)|(?P<lmdb>l?mdb))$", re.I)


@dataclass(frozen=True, eq=False)
class Archive:
    file: Entries
    kind: str
    folder: str
    """The names of its members start with this folder."""
    scratch: Scratch
    zip_encoding: str | None

    @property
    def remote_zip(self) -> RemoteFile | None:
        """Returns the archive if it is read at its URL. All other kinds must be read whole to be listed."""
        return remote_file(self.file, 0) if self.kind == "zip" else None


def archive_kind(name: str) -> str | None:
    match = _SUFFIX.search(name)
    return match.lastgroup if match else None


def folder_for(name: str) -> str:
    return posixpath.dirname(name) if posixpath.basename(name) == "data.mdb" else _SUFFIX.sub("", name)


def sniff_archive(path: str) -> str | None:
    """Returns the kind of archive that a lone file is. Downloads often lose their extension, so its bytes count too."""
    if not tells_no_kind(os.path.basename(path)):
        return archive_kind(path)
    try:
        with open(path, "rb") as file:
            return _kind_of_head(file.read(_HEAD))
    except OSError as error:
        stop_on_machine_trouble(error, path)
        return None  # The failure is reported when the file is packed.


def is_remote_zip(file: RemoteFile, name: str) -> bool:
    """Says whether a lone file at a URL is a zip that can be read in ranges."""
    if not (archive_kind(name) == "zip" or tells_no_kind(name)) or not file.store.has_ranges():
        return False
    return not tells_no_kind(name) or _kind_of_head(bytes(Window(file, stop=0).read(_HEAD, 0))) == "zip"


def _kind_of_head(head: bytes) -> str | None:
    if head.startswith(b"PK\3\4"):
        return "zip"
    return "tar" if head[257:262] == b"ustar" or compression_of(head) else None


def open_archive(archive: Archive) -> Members:
    name = archive.file.names.text(0)
    try:
        members = as_folder(_list(archive))
    except SourceGoneError:
        raise
    except (DamagedArchiveError, SourceError) as error:  # The second comes from the archive that holds this one.
        return Members(Entries.missing(0), problems=[Skip(name, first_line(error))])
    except OSError as error:
        stop_on_machine_trouble(error, name)
        stop_if_scratch(error.filename or "")
        if isinstance(error, FileNotFoundError):
            raise source_gone(error.filename or name) from None
        return Members(Entries.missing(0), problems=[Skip(name, f"it cannot be read ({error.strerror})")])
    prefix = archive.folder and archive.folder + "/"
    return Members(
        replace(members.files, names=members.files.names.prefixed(to_bytes(prefix))),
        problems=[Skip(prefix + skip.name, skip.reason) for skip in members.problems],
        replaced=[Skip(prefix + skip.name, skip.reason) for skip in members.replaced],
        notes=[f"In {name}, {note}" for note in members.notes],
    )


def _list(archive: Archive) -> Members:
    file, scratch = archive.file, archive.scratch
    if remote := archive.remote_zip:
        return list_remote_zip(remote, archive.zip_encoding)
    if archive.kind == "lmdb":
        return list_lmdb(local_path(file, 0, scratch), scratch)
    # An archive inside a plain tar is read where it lies.
    position = locate(file, 0)
    path, start = (position.path, position.offset) if position else (local_path(file, 0, scratch), 0)
    size = int(file.size[0])
    if archive.kind == "zip":
        return list_zip(path, start, size, archive.zip_encoding)
    with open(path, "rb") as opened:
        compressed = compression_of(os.pread(opened.fileno(), 512, start))
    if compressed:
        path, size = decompress(local_path(file, 0, scratch), compressed, file.names.text(0), scratch)
        start = 0
    return list_tar(path, start, size)
