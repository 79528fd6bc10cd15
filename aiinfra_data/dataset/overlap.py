"""Finds out whether a command would remove a file that it also reads, under whatever name it reads it."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from aiinfra_data.dataset.manifest import METADATA
from aiinfra_data.errors import StoreError, UsageError
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.temporary import marker

# A file's folder and its name there say what a removal hits. Another hard link to the file would survive it.
_Entry = tuple[int, int, str]


def require_unread(store: Store, doomed: Collection[str], paths: Iterable[str], folders: Iterable[Store]) -> None:
    """Refuses if removing the `doomed` files of the store would harm a source.

    `paths` are the local files that are read. `folders` are datasets that are read, which may be the store itself
    behind another host name, mount or protocol.
    """
    own_folders = sorted({_dataset_folder(name) for name in doomed})
    if store.is_local:
        for own_folder in filter(None, own_folders):
            _require_not_borrowed(store, own_folder)
        entries = {_entry(join_url(store.url, name)) for name in doomed} - {None}
        for path in paths:
            if _entry(path) in entries or _entry(os.path.realpath(path)) in entries:
                raise _refusal(store, path)
    if folders := list(folders):
        for own_folder in own_folders:
            with marker(store.below(own_folder), METADATA) as name:
                for folder in folders:
                    with suppress(StoreError):  # Some servers refuse to say whether a file exists.
                        if folder.stat(name):
                            raise _refusal(store, folder.url)


def paths_to_compare(source: str, names: Collection[str]) -> Iterator[str]:
    """Yields the files of a local source that could be files of these base names: those so named, and all links."""
    yield source
    seen, folders = set(), [source]
    while folders:
        with suppress(OSError):  # What cannot be listed is not read either.
            folder = folders.pop()
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            for entry in list(os.scandir(folder)):
                if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_symlink() or entry.name in names:
                    yield entry.path


def _require_not_borrowed(store: Store, split: str) -> None:
    """Refuses a split's folder that is a link into another dataset. Its files have the same bytes, but are not ours."""
    folder = os.path.realpath(join_url(store.url, split))
    above = os.path.dirname(folder)
    if above != store.resolved_url() and os.path.isdir(os.path.join(above, METADATA)):
        raise UsageError(
            f"{join_url(store.url, split)} is a link into the dataset in {above}, which replacing it would harm.",
            "Remove the link, and run the command again.",
        )


def _dataset_folder(name: str) -> str:
    """Returns the folder of the split, or of the root, that a file belongs to."""
    return posixpath.dirname(name).partition(METADATA)[0].rstrip("/")


def _entry(path: str) -> _Entry | None:
    folder, name = os.path.split(path)
    try:
        status = os.stat(folder or ".")
    except OSError:
        return None
    return status.st_dev, status.st_ino, name


def _refusal(store: Store, source: str) -> UsageError:
    return UsageError(
        f"Replacing the dataset in {store.url} would remove {source}, which is a source of this command.",
        "Write the new dataset to another place.",
    )
