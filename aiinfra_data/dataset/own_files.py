"""Decides whether a file may be removed or replaced. Its name proves nothing: it must hold what we wrote there."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aiinfra_data.base.sealing import unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, MANIFEST
from aiinfra_data.dataset.manifest_file import decode_manifest
from aiinfra_data.dataset.parts import PART_FILE
from aiinfra_data.errors import DatasetError, one_line, some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.stream import is_intact

log = logging.getLogger("aiinfra_data")
SET_ASIDE = f"{JOURNAL_FOLDER}/set-aside"
_THREADS = 8


class Written(NamedTuple):
    """Describes what a command wrote under a name, or was about to write."""

    size: int
    checksum: str
    version: str | None = None
    """A file that still has this version need not be read again."""


def is_own(store: Store, found: FileInfo, *candidates: Written | None) -> bool:
    """Says whether the file holds one of these contents. Manifests and part files show it by their own checksum."""
    try:
        if f"/{found.name}".endswith(f"/{MANIFEST}"):
            decode_manifest(store.read(found.name), found.name)
            return True
        if f"/{found.name}".endswith(f"/{PART_FILE}"):
            unseal(store.read(found.name))
            return True
    except (DatasetError, ValueError):
        return False
    return any(is_intact(store, found, each.size, each.checksum, each.version or None) for each in candidates if each)


def changed_files(
    store: Store, files: Iterable[FileInfo], written: Mapping[str, Written], *, trust_times: bool = False
) -> list[str]:
    """Names those of the files that do not hold what was written.

    A file's time can be set, so it is trusted only for an early look. Before a removal, each file is read.
    """
    if not (trust_times or store.has_content_versions):
        written = {name: each._replace(version=None) for name, each in written.items()}
    listed = list(files)
    verdicts = map_in_threads(lambda file: is_own(store, file, written.get(file.name)), listed, _THREADS)
    return [file.name for file, own in zip(listed, verdicts, strict=True) if not own]


def refuse_foreign_files(store: Store, names: Iterable[str], command: str) -> None:
    if names := sorted(names):
        raise DatasetError(
            f"{store.url} holds files that {command} did not write there, or that changed since: {some_of(names)}.",
            "Such files are never replaced or removed. Choose another place, or move them away yourself.",
        )


def set_aside(store: Store, name: str) -> None:
    """Moves a file out of the way of a repair. It may be damaged, but it may as well be someone's only copy."""
    target = f"{SET_ASIDE}/{name.replace('/', '-').lstrip('.')}.{os.urandom(4).hex()}"
    store.move(name, target)
    folder = join_url(store.url, SET_ASIDE)
    log.warning(one_line(f"{name} was not as it had been written. What it held is in {folder}, for you to remove."))
