"""Recognises the words with which people name splits, the parts of a sample, and columns."""

import re
from typing import NamedTuple

from aiinfra_data.sources.layout.folder_names import is_role

_SPLIT_WORDS = (
    "trainval",
    "training",
    "train",
    "validation",
    "valid",
    "val",
    "dev",
    "testing",
    "test",
    "evaluation",
    "eval",
)
_MAIN_ROLE = re.compile(r"(?:jpeg|png)?images?|imgs?|rgb|leftimg8bit|inputs?", re.I)
_SPLIT_AFTER_ROLE = re.compile(r"(?<=[a-z]s)(?:Tr|Ts|Val)$")
_NO_CLASS = re.compile(r"unlabell?ed|unsup(?:ervised)?", re.I)
_SUBMISSION = re.compile(r"submission|submit", re.I)


def _split_word_in_any_case() -> re.Pattern[str]:
    """Finds `train` in `x_train`, `trainA`, `PublicTest` and `trainlist01`, but not in `contest` or `VALLEY`."""
    lower = "|".join(_SPLIT_WORDS)
    ending = "(?=list|set|[^a-z]|$)"
    capitalised = "|".join(map(str.capitalize, _SPLIT_WORDS))
    return re.compile(
        rf"(?<![A-Za-z])(?:{lower}){ending}|(?<![A-Z])(?:{capitalised}){ending}"
        rf"|(?<![A-Z])(?:{lower.upper()})(?![A-Za-z])"
    )


_SPLIT = _split_word_in_any_case()


class AroundSplit(NamedTuple):
    before: str
    word: str
    after: str


def around_split(name: str) -> AroundSplit | None:
    """Cuts a name at the word that names a split, if it has one."""
    match = _SPLIT.search(name) or _SPLIT_AFTER_ROLE.search(name)
    return AroundSplit(name[: match.start()], match[0], name[match.end() :]) if match else None


def split_word(name: str) -> str:
    found = around_split(name)
    return found.word if found else ""


def split_order(name: str) -> int:
    """Sorts splits in the order of their use: training, validation, test, and then the others."""
    word = split_word(name).lower()
    return _SPLIT_WORDS.index(word) if word in _SPLIT_WORDS else len(_SPLIT_WORDS)


def is_main_role(name: str) -> bool:
    return bool(_MAIN_ROLE.fullmatch(name))


def role_of_folder(name: str) -> str:
    """Returns `masks` for `masks`, `train_masks` and `masksTr`, and "" for a folder that names no part of a sample."""
    if found := around_split(name):
        name = (found.before + found.after).strip("-_. ")
    return name.lower() if is_role(name) else ""


def has_role_word(ending: str) -> bool:
    return any(map(is_role, re.split(r"[-_. ]", ending)))


def stands_for_no_class(name: str) -> bool:
    return bool(_NO_CLASS.fullmatch(name))


def is_named_as_submission(name: str) -> bool:
    return bool(_SUBMISSION.search(name.rpartition("/")[2]))
