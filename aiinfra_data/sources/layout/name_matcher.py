"""Finds the sample that a table's cell names: by path, then by unique name, then by unique stem."""

import posixpath
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.layout.candidates import Candidates
from aiinfra_data.sources.layout.split_uses import Uses, are_at_odds, uses_in

_NONE = Candidates(())
_WHOLE = "whole:"  # This sets a whole folder path apart from an ending of one, which starts with a slash.


class NameMatcher:
    def __init__(
        self,
        keys: Strings,
        split_names: Sequence[str],
        split_of_sample: Ints,
        further_media: Mapping[str, NDArray[np.bool_]] | None = None,
        *,
        are_packed: bool = False,
    ) -> None:
        """`further_media` says for each medium which samples have such a file, beside the one that is their key.

        If the samples `are_packed`, a table may name them by a column of their keys.
        """
        self.keys, self.are_packed = keys, are_packed
        self._starts, self._ends = keys.starts.data, keys.ends.data  # Views are quicker to index than arrays.
        self._split_of_sample = split_of_sample
        self._starts_of_splits = [list(accumulate(name)) for name in split_names]
        self._uses_of_splits = list(map(uses_in, split_names))
        self._further_media = further_media or {}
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
        if not found and (medium := media_of(extension)):
            found = self._all.having(self._stem, stem).having(self._media, medium, "")
        if parent and found:
            found = self._in_folder_like(found, parent)
        if len(found) > 1:
            found = found.having(self._folders_above, folder) or found
        if len(found) > 1 and split:
            found = found.having(self._starts_of_split, split) or found
        return found

    def find_key(self, cell: Any) -> Candidates:
        """Returns the samples that have exactly this key."""
        if isinstance(cell, bool) or not isinstance(cell, str | int):
            return _NONE
        return self._all.having(self._path, str(cell))

    def in_other_splits(self, samples: Ints, uses: Uses) -> NDArray[np.bool_]:
        """Says which of these samples lie in a split that serves none of the uses. The sample -1 does not."""
        is_other = np.array([are_at_odds(uses, own) for own in self._uses_of_splits])
        return np.asarray(is_other[self._split_of_sample[samples]] & (samples >= 0))

    def _in_folder_like(self, found: Candidates, parent: str) -> Candidates:
        """Prefers the samples whose folder ends with `parent`, or is itself the end of `parent`."""
        # The upper folders of an absolute path, such as /home/dev, are no part of the dataset.
        uses = uses_in("/".join(parent.split("/")[-2:]).replace("dev/", "") if parent.startswith("/") else parent)
        parent = parent.lstrip("/")
        endings = _endings(f"/{parent}"[-self._longest_key - 1 :])
        if below := found.having(self._folder_endings, f"/{parent}", *[_WHOLE + ending for ending in endings]):
            return below
        # A row for cat/1.jpg, which is gone, says nothing of dog/1.jpg.
        if self._all.having(self._folder_name, parent.rpartition("/")[2]):
            return _NONE
        return found.having(self._uses, *uses, "") if uses else found

    def _key(self, sample: int) -> str:
        return to_text(self.keys.blob[self._starts[sample] : self._ends[sample]])

    def _path(self, sample: int) -> tuple[str]:
        return (self._key(sample),)

    def _name(self, sample: int) -> tuple[str]:
        return (self._key(sample).rpartition("/")[2],)

    def _stem(self, sample: int) -> tuple[str]:
        return (self._key(sample).rpartition("/")[2].rpartition(".")[0],)

    def _media(self, sample: int) -> list[str]:
        own = media_of(self._key(sample).rpartition(".")[2]) or ""
        return [own, *(medium for medium, having in self._further_media.items() if having[sample])]

    def _uses(self, sample: int) -> Uses:
        of_split: Uses = self._uses_of_splits[self._split_of_sample[sample]]
        return of_split or uses_in(self._key(sample).rpartition("/")[0]) or frozenset([""])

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
