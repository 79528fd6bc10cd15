"""Finds the word that names a split, however it is glued to the rest of a name."""

import re
from typing import NamedTuple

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
_SPLIT_AFTER_ROLE = re.compile(r"(?<=[a-z]s)(?:Tr|Ts|Val)$")


def _split_word_in_any_case() -> re.Pattern[str]:
    """Finds `train` in `x_train`, `trainA`, `PublicTest` and `trainlist01`, but not in `contest` or `VALLEY`."""
    lower = "|".join(_SPLIT_WORDS)
    ending = "(?=list|set|annot|image|img|label|mask|[^a-z]|$)"
    capitalised = "|".join(map(str.capitalize, _SPLIT_WORDS))
    return re.compile(
        rf"(?<![A-Za-z])(?:{lower}){ending}|(?:{capitalised}){ending}"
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
