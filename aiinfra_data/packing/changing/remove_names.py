"""Knows the names of the samples that go and of those that stay, and finds them in cells and in free text."""

import enum
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.strings import Strings, categorise, to_bytes, to_text
from aiinfra_data.dataset.lists import file_names
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.packing.changing.editor import Editor
from aiinfra_data.sources.layout.candidates import Candidates
from aiinfra_data.sources.layout.name_matcher import NameMatcher

Goes = dict[str, dict[int, NDArray[np.bool_]]]
"""Says which samples go, for each shard that loses any, by its folder and its place in the manifest."""

_LONGEST_PATH = 1024
_FEW_ENDINGS = 64
_WORD = re.compile(r"\w+")
_PATH_BACKWARDS = re.compile(r"""[^\s"',;|<>()\[\]{}=`*]*""")
_PATH = re.compile(r"""[^\s"',;|<>()\[\]{}=`*]+""")
_FILE_NAME = re.compile(r".+\.[^\W\d]\w{0,7}", re.S)
_SERIAL = re.compile(r"(?=.*\d)(?![1-9][\d.]*$).{6,}", re.S)  # `2007_000032` means one thing, unlike `dog` or `17`.


class Fate(enum.IntEnum):
    """Says which samples a name may mean."""

    NONE = -1
    STAYS = 0
    GOES = 1
    EITHER = 2


class Names:
    def __init__(self, matcher: NameMatcher, goes: NDArray[np.bool_], files: set[str]) -> None:
        """`files` holds the keys and file names of the samples that go, less those that others have too."""
        self.matcher, self._goes, self._files = matcher, goes, files
        self._fates: dict[bytes, Fate] = {}
        bases = {posixpath.basename(name) for name in files}
        self.stems = {posixpath.splitext(base)[0] for base in bases if _FILE_NAME.fullmatch(base)}
        self._needles = {base for base in bases if _FILE_NAME.fullmatch(base)}
        self._needles |= {name for name in (*self.stems, *files) if _SERIAL.fullmatch(name) or "/" in name}
        # Text is searched for the last word of each name, such as `jpg`, and only there for the whole name.
        self._spans: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
        for needle in self._needles:
            if words := list(_WORD.finditer(needle)):
                self._spans[words[-1][0]].add((words[-1].end(), len(needle)))
        is_few = len(self._spans) <= _FEW_ENDINGS
        self._endings = [re.compile(rf"{re.escape(word)}\b") for word in self._spans] if is_few else [_WORD]

    @classmethod
    def of(cls, editor: Editor, goes: Goes, gone: Samples) -> "Names":
        files = {*gone.keys, *(name for entries in gone.values.values() for name in file_names(entries.names))} - {b""}
        held_out = editor.dataset.manifest.layout.get("holdout", {})
        keys, flags, splits = [], [], []
        media: defaultdict[str, list[Any]] = defaultdict(list)
        for folder in editor.folders:
            for number, samples in enumerate(editor.shards(folder)):
                keys.append(samples.keys.packed())
                flags.append(goes.get(folder, {}).get(number, np.zeros(len(samples), bool)))
                # The tables were joined before the holdout took its share of `train`.
                splits.append("train" if folder in held_out else folder)
                files.difference_update(samples.keys.take(~flags[-1]))
                for entries in samples.values.values():
                    if entries.names is not samples.keys:
                        files.difference_update(file_names(entries.names.take(~flags[-1])))
                for medium in {field.media for field in samples.fields if field.media}:
                    having = [samples.values[field.name].present for field in samples.fields if field.media == medium]
                    media[medium].append(np.logical_or.reduce(having))
        split_of_shard, names = categorise(splits)
        further = {medium: np.concatenate(having) for medium, having in media.items()}
        matcher = NameMatcher(Strings.concat(keys), names, np.repeat(split_of_shard, list(map(len, keys))), further)
        return cls(matcher, np.concatenate(flags), set(map(to_text, files)))

    def fate_of(self, found: Candidates) -> Fate:
        if len(found) <= 1:
            return Fate(int(self._goes[found.samples[0]])) if found else Fate.NONE
        if found.identity not in self._fates:
            goes = self._goes[np.asarray(found.samples)]
            self._fates[found.identity] = Fate.GOES if goes.all() else Fate.EITHER if goes.any() else Fate.STAYS
        return self._fates[found.identity]

    def mentions(self, text: str, folder: str) -> Iterator[tuple[str, Fate]]:
        """Yields each name in the text that means a sample that goes, or may. The text lies in `folder`."""
        for ending in self._endings:
            for word in ending.finditer(text):
                for before, length in self._spans.get(word[0], ()):
                    start = word.end() - before
                    if text[max(start, 0) : start + length] in self._needles and _starts_a_name(text, start):
                        path, fate = self._path_at(text, start, start + length, folder)
                        if fate in (Fate.GOES, Fate.EITHER):
                            yield path, fate

    def names_one_that_stays(self, text: str, folder: str) -> bool:
        """A bare number is not taken for a name."""
        paths = [path for path in _PATH.findall(text) if not path.replace(".", "").isdecimal() or path[0] == "0"]
        return any(self.fate_of(self.matcher.find(path, folder)) is Fate.STAYS for path in paths if len(path) > 1)

    def is_in_bytes(self, data: bytes) -> bool:
        """Looks for whole paths only, since a file that is not text shows no start of a name."""
        text = to_text(data)
        paths = [name for name in self._files if "/" in name or _SERIAL.fullmatch(name)]
        if len(paths) <= _FEW_ENDINGS:
            return any(to_bytes(path) in data for path in paths)
        return any(fate is Fate.GOES for _, fate in self.mentions(text, ""))

    def _path_at(self, text: str, start: int, end: int, folder: str) -> tuple[str, Fate]:
        """Takes in the folders before a name. They may hold spaces, so a longer path that is known wins."""
        lead = text[max(0, start - _LONGEST_PATH) : start].rpartition("\n")[2].rpartition('"')[2]
        backwards = _PATH_BACKWARDS.match(lead[::-1])
        length = backwards.end() if backwards and lead.endswith(("/", "\\")) else 0
        firsts = [match.end() for match in re.finditer(r"""^|[\s"',;|<>(=`]""", lead[: len(lead) - length])]
        for path in (lead[first:] + text[start:end] for first in firsts):
            if path in self._files:
                return path, Fate.GOES
            found = self.matcher.find(path, folder)
            if found and f"/{self.matcher.keys.text(found.samples[0])}".endswith(f"/{path}"):
                return path, self.fate_of(found)
        path = text[start - length : end]
        if posixpath.normpath(posixpath.join(folder, path.replace("\\", "/"))) in self._files:
            return path, Fate.GOES
        return path, self.fate_of(self.matcher.find(path, folder))


def _starts_a_name(text: str, start: int) -> bool:
    return start == 0 or (start > 0 and not (text[start - 1].isalnum() or text[start - 1] in "_-."))
