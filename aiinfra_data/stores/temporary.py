"""Names for files that are still being written, and the removal of those that a killed process left."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress

from aiinfra_data.errors import StoreError
from aiinfra_data.stores.base import Store, list_beside

_TEMPORARY = re.compile(r"\..+\.[0-9a-f]{12}\.aiinfra-tmp", re.DOTALL)


def temporary_name(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.aiinfra-tmp")


def sweep(store: Store, names: Iterable[str]) -> None:
    """Removes temporary files from the folders of these names, if it can: the next run tries again."""
    with suppress(StoreError):
        for name in list_beside(store, names):
            if _TEMPORARY.fullmatch(posixpath.basename(name)):
                store.delete(name)
