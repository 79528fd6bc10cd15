"""Finds the sample that a table's cell names: by path, then by unique name, then by unique stem."""

import posixpath
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.layout.candidates import Candidates

_NONE = Candidates(())
_WHOLE = "whole:"  # This sets a whole folder path apart from an ending of one, which starts with a slash.


class NameMatcher:
    def __init__(self, keys: Strings, split_names: Sequence[str], split_of_sample: Ints) -> None:
        self.keys = keys
        self._starts, self._ends = keys.starts.data, keys.ends.data  # Views are quicker to index than arrays.
        self._split_of_sample = split_of_sample
        self._starts_of_splits = [list(accumulate(name)) for name in split_names]
        self._all = Candidates(range(len(keys)))
        self._longest_key = int(keys.lengths.max(initial=0))

    def find(self, cell: Any, folder: str = "", split: str | None = None) -> Candidates:
        """Returns every sample that the cell could name. `folder` and `split` are the table's own."""
        if isinstance(cell, bool) or not isinstance(cell, str | int):
            return _NONE
        path = posixpath.normpath(str(cell).strip().replace("\\", "/"))
        if folder and (found := self._all.having(self._path, posixpath.normpath(posixpath.join(folder, path)))):
            return found
        if found := self._all.having(self._path, path):
            return found
        parent, _, name = path.rpartition("/")
        stem, _, extension = name.rpartition(".")
        found = self._all.having(self._name, name) or self._all.having(self._stem, name)
        if not found and media_of(extension):
            found = self._all.having(self._stem, stem)
        if parent and found:
            found = self._in_folder_like(found, parent.lstrip("/"))
        if len(found) > 1:
            found = found.having(self._folders_above, folder) or found
        if len(found) > 1 and split:
            found = found.having(self._starts_of_split, split) or found
        return found

    def _in_folder_like(self, found: Candidates, parent: str) -> Candidates:
        """Prefers the samples whose folder ends with `parent`, or is itself the end of `parent`."""
        endings = _endings(f"/{parent}"[-self._longest_key - 1 :])
        if below := found.having(self._folder_endings, f"/{parent}", *[_WHOLE + ending for ending in endings]):
            return below
        # A row for cat/1.jpg, which is gone, says nothing of dog/1.jpg.
        return _NONE if self._all.having(self._folder_name, parent.rpartition("/")[2]) else found

    def _key(self, sample: int) -> str:
        return to_text(self.keys.blob[self._starts[sample] : self._ends[sample]])

    def _path(self, sample: int) -> tuple[str]:
        return (self._key(sample),)

    def _name(self, sample: int) -> tuple[str]:
        return (self._key(sample).rpartition("/")[2],)

    def _stem(self, sample: int) -> tuple[str]:
        return (self._key(sample).rpartition("/")[2].rpartition(".")[0],)

    def _folder_name(self, sample: int) -> tuple[str]:
        return (self._key(sample).rpartition("/")[0].rpartition("/")[2],)

    def _folder_endings(self, sample: int) -> tuple[str, ...]:
        folder = "/" + self._key(sample).rpartition("/")[0]
        return (_WHOLE + folder, *_endings(folder))

    def _folders_above(self, sample: int) -> list[str]:
        names = self._key(sample).split("/")
        return ["/".join(names[:depth]) for depth in range(1, len(names))]

    def _starts_of_split(self, sample: int) -> list[str]:
        """A table for `train` also speaks of `train2017`."""
        starts: list[str] = self._starts_of_splits[self._split_of_sample[sample]]
        return starts


@lru_cache(maxsize=256)
def _endings(path: str) -> tuple[str, ...]:
    """Returns `/a/b` and `/b` for `/a/b`."""
    names = path.split("/")
    return tuple("/" + "/".join(names[first:]) for first in range(1, len(names)))
