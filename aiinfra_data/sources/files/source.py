"""Finds out what each path or URL stands for: a folder, one file or a packed dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.errors import SourceError, StoreError, UsageError
from aiinfra_data.sources.files.remote_files import RemoteFile, version_number
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.patience import UnreachableError

# A download is often named after the script that served it, or has no extension at all.
_TELLS_NO_KIND = re.compile(
    r"\.?[^.]*|.*\.(?:php\d?|aspx?|ashx|jsp|cgi|cfm|do|action)(?:[?@].*)?|.*\.[^.]*[?=][^.]*", re.I
)


@dataclass(frozen=True, eq=False)
class Source:
    store: Store
    name: str = ""
    """The keys of its samples start with this folder."""
    is_packed: bool = False
    file: RemoteFile | None = None
    """It is given if the source is one file."""
    file_name: str = ""
    """That file would have this name on disk."""

    @classmethod
    def at(cls, store: Store) -> "Source":
        """Asks the store whether it is one file, a packed dataset or a folder.

        Some servers answer 403 for whatever is no file, so a refusal counts only if nothing else is found.
        """
        file, refusal = _look(store, "")
        # An empty object may only mark the folder of its name.
        if file and (file.size or store.is_local or not _shows_files(store)):
            return cls(
                store, file=RemoteFile(store, "", file.size, version_number(file.version)), file_name=_file_name(store)
            )
        manifest, later_refusal = _look(store, MANIFEST)
        if not manifest and (refusal := refusal or later_refusal) and not _shows_files(store):
            raise refusal
        if not manifest and not store.can_be_listed:
            raise SourceError(
                f"There is no file and no packed dataset at {store.url}: the server answers 404, or shows a page.",
                "Check the URL. A web server's folder cannot be listed, so give one file in it, such as a zip.",
            )
        return cls(store, is_packed=manifest is not None)

    @property
    def url(self) -> str:
        return self.store.url

    @property
    def prefix(self) -> str:
        return f"{self.name}/" if self.name else ""

    def missing(self) -> SourceError:
        return SourceError(f"The source {self.url} does not exist, or holds no files.", "Check the URL.")


def named_sources(stores: Sequence[Store]) -> list[Source]:
    return [replace(Source.at(store), name=name) for store, name in zip(stores, _source_names(stores), strict=True)]


def url_parts(store: Store) -> list[str]:
    """Returns the names along a store's path or URL."""
    url = store.url
    path = unquote(url.partition("?")[0]) if url.startswith(("http://", "https://")) else url
    return [name for name in path.split("/") if name.strip(".")]


def tells_no_kind(file_name: str) -> bool:
    return bool(_TELLS_NO_KIND.fullmatch(file_name))


def _file_name(store: Store) -> str:
    name = url_parts(store)[-1]
    return (store.file_name() or name) if tells_no_kind(name) else name


def _look(store: Store, name: str) -> tuple[FileInfo | None, StoreError | None]:
    try:
        return store.stat(name), None
    except StoreError as error:
        if store.is_local or isinstance(error, UnreachableError):
            raise
        return None, error


def _shows_files(store: Store) -> bool:
    """Says whether a listing finds a file. A store that refuses to be listed shows none."""
    try:
        return store.holds_files()
    except UnreachableError:
        raise
    except StoreError:
        return False


def _source_names(stores: Sequence[Store]) -> list[str]:
    """Returns the prefix of each source's keys: none if it is alone, else as much of its path as tells it apart."""
    if len(stores) <= 1:
        return [""] * len(stores)
    paths = list(map(url_parts, stores))
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(name.lstrip(".") for name in path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    ((twice, _),) = Counter(names).most_common(1)
    raise UsageError(f"The source {stores[names.index(twice)].url} is given twice.", "Give each source once.")
