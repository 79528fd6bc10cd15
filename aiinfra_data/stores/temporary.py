"""Names for files that are still being written, and the removal of those that a killed process left."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from aiinfra_data.errors import StoreError
from aiinfra_data.stores.base import Store, list_beside

_TEMPORARY = re.compile(r"\..+\.[0-9a-f]{12}\.aiinfra-tmp", re.DOTALL)


def temporary_name(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.aiinfra-tmp")


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.fullmatch(posixpath.basename(name)))


def sweep(store: Store, names: Iterable[str]) -> None:
    """Removes temporary files from the folders of these names, if it can: the next run tries again."""
    with suppress(StoreError):
        for name in list_beside(store, names):
            if is_temporary(name):
                store.delete(name)


@contextmanager
def marker(store: Store, folder: str) -> Iterator[str]:
    """Writes an empty file and gives its name, so that others can show that they see the same folder."""
    name = temporary_name(f"{folder}/probe")
    store.write(name, b"")
    try:
        yield name
    finally:
        store.delete(name)
