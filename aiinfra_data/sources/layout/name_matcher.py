"""Finds the sample that a table's cell names: by path, then by unique name, then by unique stem."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from aiinfra_data.dataset.media import media_of


class NameMatcher:
    def __init__(self, keys: Sequence[str], splits: Sequence[str]) -> None:
        self.keys = keys
        self._splits = splits
        self._by_path = {key: number for number, key in enumerate(keys)}
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._by_stem: defaultdict[str, list[int]] = defaultdict(list)
        self._folder_names: set[str] = set()
        for number, key in enumerate(keys):
            folder, _, name = key.rpartition("/")
            self._by_name[name].append(number)
            self._by_stem[name.rpartition(".")[0]].append(number)
            self._folder_names.add(folder.rpartition("/")[2])

    def find(self, cell: Any, folder: str = "", split: str | None = None) -> list[int]:
        """Returns every sample that the cell could name. `folder` and `split` are the table's own."""
        if isinstance(cell, bool) or not isinstance(cell, str | int):
            return []
        path = posixpath.normpath(str(cell).strip().replace("\\", "/"))
        for whole in (posixpath.normpath(posixpath.join(folder, path)), path):
            if whole in self._by_path:
                return [self._by_path[whole]]
        parent, _, name = path.rpartition("/")
        stem, _, extension = name.rpartition(".")
        found = (
            self._by_name.get(name)
            or self._by_stem.get(name)
            or (media_of(extension) and self._by_stem.get(stem))
            or []
        )
        if parent:
            below = [number for number in found if _one_ends_the_other(posixpath.dirname(self.keys[number]), parent)]
            # A row for cat/1.jpg, which is gone, says nothing of dog/1.jpg.
            found = below or ([] if parent.rpartition("/")[2] in self._folder_names else found)
        if len(found) > 1:
            found = [number for number in found if self.keys[number].startswith(folder + "/")] or found
            found = [number for number in found if split and self._splits[number].startswith(split)] or found
        return found


def _one_ends_the_other(first: str, second: str) -> bool:
    return f"/{first}".endswith(f"/{second}") or f"/{second}".endswith(f"/{first}")
