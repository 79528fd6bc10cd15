"""Where a pack goes, and the checks that keep it from harming a source."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from aiinfra_data.errors import DatasetError, StoreError, UsageError
from aiinfra_data.stores import LocalStore, Store, join_url, open_store
from aiinfra_data.stores.temporary import sweep


def default_output(sources: Sequence[str], format_name: str) -> str:
    if not sources:
        raise UsageError("Samples from an iterable have no name to call the output by.", "Give pack() an output.")
    name = posixpath.basename(open_store(sources[0]).url.rstrip("/"))
    if not os.path.isdir(sources[0]):
        name = re.sub(r"(\.tar)?\.\w+$", "", name)
    return f"{name or 'dataset'}-{format_name}"


def require_apart(store: Store, names: Iterable[str], sources: Iterable[str]) -> None:
    """Refuses if one of the files that pack may write or remove is in a source."""
    resolved = {_resolve(open_store(source)): source for source in sources}
    root = _resolve(store)
    for name in names:
        path = join_url(root, name)
        while "/" in path.rstrip("/"):
            if path in resolved:
                raise UsageError(
                    f"The output {store.url} would write inside the source {resolved[path]}.",
                    "Choose a place outside it with -o.",
                )
            path = path.rpartition("/")[0]


@contextmanager
def sole_writer(store: Store) -> Iterator[None]:
    """Turns a second pack away early. Correctness rests on the journal, not on this lock."""
    if not isinstance(store, LocalStore):
        yield
        return
    with store.lock(wait=False) as held:
        if not held:
            raise DatasetError(
                f"Another pack or stage is writing to {store.url}.", "Wait for it, or choose another output with -o."
            )
        yield


def sweep_quietly(store: Store, names: Sequence[str]) -> None:
    """After a failure, whose own message matters more than a leftover that the next run removes."""
    with suppress(StoreError):
        sweep(store, names)


def _resolve(store: Store) -> str:
    return os.path.realpath(store.url) if isinstance(store, LocalStore) else store.url.rstrip("/")
