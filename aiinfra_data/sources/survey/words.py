"""Recognises the words with which people name the parts of a sample, and some files and folders."""

import re

from aiinfra_data.sources.layout.folder_names import is_role
from aiinfra_data.sources.layout.split_words import around_split

_MAIN_ROLE = re.compile(r"(?:jpeg|png)?images?|imgs?|rgb|leftimg8bit|inputs?", re.I)
_NO_CLASS = re.compile(r"unlabell?ed|unsup(?:ervised)?", re.I)
_SUBMISSION = re.compile(r"submission|submit", re.I)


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
