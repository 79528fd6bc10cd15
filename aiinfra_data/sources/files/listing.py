"""Groups the files of a source by folder and extension, so that most questions need no loop over files."""

import fnmatch
import glob
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Rows, categorise, to_text
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.media import usual_spelling
from aiinfra_data.dataset.sample_table import Entries

LITTER, HIDDEN, EXCLUDED = "litter", "hidden", "excluded"
_LITTER = re.compile(r"(?:^|/)(?:__MACOSX(?:/|$)|(?:\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini|lock\.mdb)$)", re.I)
# This matches neither `../`, which is refused with an error, nor the files that describe zarr's arrays.
_HIDDEN = re.compile(r"(?:^|/)\.(?!\./|z(?:array|group|attrs|metadata)$)")


class Group(NamedTuple):
    folder: str
    extension: str
    """It is spelled as in the name, with no dot. A dot file has "/"."""


@dataclass(frozen=True, eq=False)
class Listing:
    files: Entries
    groups: list[Group]
    group: Ints
    """Holds each file's index in `groups`."""
    containers: dict[str, str] = field(default_factory=dict)
    """Maps each folder that stands for a source or an archive to `source`, `zip`, `tar` or `lmdb`."""

    @classmethod
    def of(cls, files: Entries, containers: dict[str, str] | None = None) -> "Listing":
        numbers, groups = categorise(map(_group, files.names))
        texts = [Group(to_text(folder), to_text(extension)) for folder, extension in groups]
        return cls(files, texts, numbers.astype(np.int32), containers or {})

    def __len__(self) -> int:
        return len(self.files)

    def take(self, rows: Rows) -> "Listing":
        if isinstance(rows, np.ndarray) and len(rows) == len(self) and _is_everything(rows):
            return self
        return replace(self, files=self.files.take(rows), group=self.group[rows])

    def where(self, test: Callable[[Group], object]) -> Any:
        """Returns for each file whether its group passes the test."""
        return np.array([bool(test(group)) for group in self.groups], bool)[self.group]

    def counts(self) -> dict[Group, int]:
        counts = np.bincount(self.group, minlength=len(self.groups)).tolist()
        return {group: count for group, count in zip(self.groups, counts, strict=True) if count}

    def folders(self) -> tuple[list[str], Ints]:
        """Returns the folders that hold files, and each file's index among them."""
        folders = list(dict.fromkeys(group.folder for group in self.counts()))
        numbers = {folder: number for number, folder in enumerate(folders)}
        return folders, np.array([numbers.get(group.folder, 0) for group in self.groups], np.int32)[self.group]

    def commonest_extension(self) -> str:
        counts: Counter[str] = Counter()
        for group, count in self.counts().items():
            counts[usual_spelling(group.extension)] += count
        return min(counts, key=lambda extension: (-counts[extension], extension), default="")

    def container_kind(self, folder: str) -> str | None:
        """Returns the kind of the innermost container that a folder is, or is in."""
        while folder and folder not in self.containers:
            folder = folder.rpartition("/")[0]
        return self.containers.get(folder)


class Sieve:
    """Says why a file is skipped on purpose."""

    def __init__(self, exclude: Sequence[str]) -> None:
        globs = (
            fnmatch.translate(each.removeprefix("./").rstrip("/") + tail) for each in exclude for tail in ("", "/*")
        )
        self._excluded = re.compile(f"(?:.*/)?(?:{'|'.join(globs)})", re.DOTALL) if exclude else None

    def reason(self, name: str) -> str | None:
        if _LITTER.search(name):
            return LITTER
        if self.excludes(name):
            return EXCLUDED
        return HIDDEN if _HIDDEN.search(name) else None

    def excludes(self, name: str) -> bool:
        return bool(self._excluded and self._excluded.match(name))

    def sift(self, listing: Listing) -> tuple[Listing, list[Skip]]:
        suspects = np.flatnonzero(listing.where(lambda group: self._excluded or self._is_suspect(group)))
        reasons = (
            (row, self.reason(to_text(name)))
            for row, name in zip(suspects.tolist(), listing.files.names.take(suspects), strict=True)
        )
        skips = {row: Skip(listing.files.names.text(row), reason) for row, reason in reasons if reason}
        return listing.take(np.delete(np.arange(len(listing)), list(skips))), list(skips.values())

    def _is_suspect(self, group: Group) -> bool:
        return group.extension.lower() in ("/", "db", "ini", "mdb") or self.reason(group.folder) is not None


def exclude_flags(name: str) -> tuple[str, str]:
    """Returns the words that leave out the file or folder of this name, whatever characters it holds."""
    pattern = glob.escape(name)
    # A leading dash would be taken for a flag.
    return "--exclude", f"./{pattern}" if pattern.startswith("-") else pattern


def _group(name: bytes) -> tuple[bytes, bytes]:
    folder, _, base = name.rpartition(b"/")
    stem, _, extension = base.rpartition(b".")
    if base[:1] == b".":
        return folder, b"/"
    return folder, extension if stem else b""


def _is_everything(rows: Any) -> bool:
    return bool(rows.all() if rows.dtype == bool else (rows == np.arange(len(rows))).all())
