"""Reads from the path of a file of arrays what the file holds, and which other files belong to it."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aiinfra_data.sources.arrays.compression import COMPRESSED
from aiinfra_data.sources.arrays.formats import EXTENSIONS, IDX_ENDING
from aiinfra_data.sources.layout.folder_names import is_split_word

_TABLES = ("csv", "tsv", "jsonl", "parquet", "txt", "json")
_EXTENSIONS = "|".join([*EXTENSIONS, "zarr", "bin", "pkl", "pickle", "pt", "pth", *_TABLES])
_ENDING = re.compile(rf"(?:{IDX_ENDING}|\.(?:{_EXTENSIONS}))?(?:{COMPRESSED})?$", re.I)
_TEST_BY_SIZE = re.compile(r"(?<![a-z\d])t10k(?![a-z\d])")  # The idx files of digits call their test split so.
_WORD = re.compile(
    r"\d+x\d+|\d+|[xyXY](?=train|test|val)|(?:train|test|val)(?=[xy](?![a-z]))|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+"
)
_ROLE = re.compile(r"x|y|data|(?:image|img|input|feature|feat|label|target|output|mask)s?", re.I)
_LABEL_NAME = re.compile(r"(?:^|[^A-Za-z])[yY]$|[a-z]Y$|(?i:labels?|targets?)$")


class FileName(NamedTuple):
    """For `set/mini_x_train_007.npy`, the role is `x`, the split `train`, the numbers (7,) and the rest ("mini",)."""

    role: str
    split: str
    folder: tuple[str, ...]
    """Holds the words of the folders, but for splits and roles."""
    numbers: tuple[int, ...]
    rest: tuple[str, ...]
    own_words: tuple[str, ...]
    """Holds the words of the file's own name, but for the split and the numbers."""
    is_telling: bool
    """It is true if the file's own name has a split or a role."""

    @property
    def family(self) -> tuple[object, ...]:
        """Is the same for files whose paths differ only in their splits and roles."""
        return self.folder, self.numbers, self.rest

    @property
    def ends_in_role(self) -> bool:
        """Is true for `fine_labels`, but not for `label_names`."""
        return bool(self.role) and self.own_words[-1:] in ((), (self.role,))


def is_label_name(field: str) -> bool:
    return bool(_LABEL_NAME.search(field))


def is_named_as_labels(file_name: str) -> bool:
    name = parse_name(file_name)
    return name.ends_in_role and is_label_name(name.role)


def array_name(file_name: str) -> str:
    """Returns the path by which patterns know a file's only array, which is the file's path without its ending."""
    folder, base = posixpath.split(file_name)
    return posixpath.join("/", folder, _TEST_BY_SIZE.sub("test", _ENDING.sub("", base, count=1)) or "data")


def parse_name(file_name: str) -> FileName:
    folder, base = posixpath.split(array_name(file_name))
    if posixpath.basename(folder) == posixpath.basename(file_name):  # This is how x.npy.zip holds x.npy.
        folder = posixpath.dirname(folder)
    above, own = _WORD.findall(folder), _WORD.findall(base)
    own_words = [word for word in own if not (is_split_word(word) or word[0].isdigit())]
    roles = list(filter(_ROLE.fullmatch, own_words))
    if not own_words:  # In images/train.npy, the folder says what the file holds.
        roles = list(filter(_ROLE.fullmatch, _WORD.findall(posixpath.basename(folder))))
    role = next((word for word in reversed(roles) if word.lower() != "data"), roles[0] if roles else "")
    return FileName(
        role=role,
        split=next(filter(is_split_word, [*above, *own]), ""),
        folder=tuple(word for word in above if not (is_split_word(word) or (role and _ROLE.fullmatch(word)))),
        numbers=tuple(int(word[:18]) for word in own if word.isdecimal()),
        rest=tuple(word for word in own_words if word != role),
        own_words=tuple(own_words),
        is_telling=any(is_split_word(word) or _ROLE.fullmatch(word) for word in own),
    )


def are_named_as_one_dataset(file_names: Sequence[str], sizes: Sequence[int]) -> bool:
    """Says whether most of the files differ only in words such as `train` and `labels`, and are not numbered."""
    names = list(map(parse_name, file_names))
    unnumbered = Counter(
        re.sub(r"\d+", "", name) for name, parsed in zip(file_names, names, strict=True) if parsed.is_telling
    )
    if not unnumbered or max(unnumbered.values()) > 1:
        return False
    families = defaultdict(list)
    for name, size in zip(names, sizes, strict=True):
        if name.is_telling or (name.split and not name.numbers):
            families[name.family].append(size)
    several = [family for family in families.values() if len(family) > 1]
    if len(several) > 1:
        # image.npy and mask.npy in each patient's folder are samples, but a name with a split is never one sample's.
        return all(name.split and not name.folder for name in names if name.is_telling)
    if not several and len(families) > 1:
        return False
    (family,) = several or families.values()
    return 2 * sum(family) > sum(sizes) or 2 * len(family) > len(sizes)
