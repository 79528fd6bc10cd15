"""Storage of any kind behind one small protocol."""

import os

from aiinfra_data.stores.base import Store, join_url
from aiinfra_data.stores.local import LocalStore

__all__ = ["LocalStore", "Location", "Store", "join_url", "open_store"]

Location = str | os.PathLike[str]


def open_store(location: Location) -> Store:
    return LocalStore(os.path.expanduser(os.fspath(location).removeprefix("file://")))
