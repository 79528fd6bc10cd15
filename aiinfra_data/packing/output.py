"""Where a pack goes, and the checks that keep it from harming a source."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from aiinfra_data.errors import DatasetError, UsageError
from aiinfra_data.sources.files.source import Source, url_parts
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.locks import writer_lock


def default_output(sources: Sequence[Source], format_name: str) -> str:
    if not sources:
        raise UsageError("Samples from an iterable have no name to call the output by.", "Give pack() an output.")
    name = "".join(url_parts(sources[0].store)[-1:])
    if sources[0].file:
        name = re.sub(r"(\.tar)?\.\w+$", "", sources[0].file_name)
    return f"{name or 'dataset'}-{format_name}"


def require_apart(store: Store, names: Iterable[str], sources: Iterable[Store]) -> None:
    """Refuses if one of the files that pack may write or remove lies in a source."""
    resolved = {source.resolved_url(): source.url for source in sources}
    root = store.resolved_url()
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
    with writer_lock(store, wait=False) as held:
        if not held:
            raise DatasetError(
                f"Another pack, stage or change is writing to {store.url}.",
                "Wait until it has ended, and run the command again.",
            )
        yield
