"""Recognises the words with which people name the parts of a sample, and some files and folders."""

import re

from aiinfra_data.sources.layout.folder_names import is_role
from aiinfra_data.sources.layout.split_words import around_split

_MAIN_ROLE = re.compile(r"(?:jpeg|png)?images?|imgs?|rgb|leftimg8bit|inputs?", re.I)
_FURTHER_ROLE = re.compile(r"annot?|truth|manual\d?|matte|alpha|normals", re.I)
_VERSION = re.compile(
    r"(?:no)?rainy?|blur(?:red|ry)?|sharp|noisy|clean|hazy|clear|low|high|mix(?:ture)?|before|after|pre|post", re.I
)
_NUMBERED_PORTION = re.compile(
    r"(?:.*[-_. ])?(?:parts?|folds?|shards?|chunks?|batch|split|subset|partition|dis[ck]|patient|pat|case|study|series"
    r"|session|visit|scan|seq|sequence|episode|clip|video|scene|images?|imgs?|data|train|training|test)"
    r"[-_. ]?(?:\d+|(?<=[-_. ])[a-z])",
    re.I,
)
_NO_CLASS = re.compile(r"unlabell?ed|unsup(?:ervised)?", re.I)
_SUBMISSION = re.compile(r"submission|submit", re.I)


def is_main_role(name: str) -> bool:
    return bool(_MAIN_ROLE.fullmatch(name))


def without_split(name: str) -> str:
    found = around_split(name)
    return (found.before + found.after).strip("-_. ") if found else name


def role_of_folder(name: str) -> str:
    """Returns `masks` for `masks`, `train_masks` and `masksTr`, and "" for a folder that names no part of a sample."""
    rest = without_split(name)
    return rest.lower() if _is_part_word(rest) else ""


def has_role_word(name: str) -> bool:
    return any(map(_is_part_word, _words(name)))


def has_version_word(name: str) -> bool:
    """Says whether a name could stand for one version of a picture or a sound. It could be a class as well."""
    return any(map(_VERSION.fullmatch, _words(name)))


def is_numbered_portion(name: str) -> bool:
    return bool(_NUMBERED_PORTION.fullmatch(name))


def _is_part_word(word: str) -> bool:
    return is_role(word) or bool(_FURTHER_ROLE.fullmatch(word))


def _words(name: str) -> list[str]:
    return re.split(r"[-_. ]", name)


def stands_for_no_class(name: str) -> bool:
    return bool(_NO_CLASS.fullmatch(name))


def is_named_as_submission(name: str) -> bool:
    return bool(_SUBMISSION.search(name.rpartition("/")[2]))
