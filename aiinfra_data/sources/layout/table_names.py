"""Names fields after the tables that they come from, where the columns' own names would not tell them apart."""

import posixpath
import re
from collections import defaultdict
from typing import Any

from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.sources.layout.folder_names import is_split_word
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.table_contents import Matched, shared_samples

_EXTENSIONS = re.compile(r"\.\w+?(\.(gz|bz2|xz|zst))?$", re.I)
_JOINED_SPLITS = re.compile(r"(train|mini)(val|test)\d*", re.I)


def subject_of(name: str) -> str:
    """Returns `boxes` for `boxes_train2017.csv`, `n01_boxes.txt` and `boxes/train.csv`. It may be empty."""
    folder, base = posixpath.split(name)
    for text in (_EXTENSIONS.sub("", base), posixpath.basename(folder)):
        words = [
            word
            for word in re.findall(r"[^\W_]+", text)
            if not is_split_word(word) and not _JOINED_SPLITS.fullmatch(word)
        ]
        plain = [word for word in words if word.isalpha()] or [re.sub(r"\d", "", word) for word in words]
        if subject := "_".join(filter(None, plain)):
            return subject
    return ""


def rename_clashing_columns(tables: list[Matched]) -> None:
    """Puts its table's subject before each unnamed column that means something else in another table."""
    holders: defaultdict[str, list[Matched]] = defaultdict(list)
    for table in tables:
        if not table.into:
            for name in table.columns:
                holders[name].append(table)
    clashing: set[Matched] = set()
    for name, having in holders.items():
        unnamed = [table for table in having if name in table.unnamed]
        if not clashing.issuperset(unnamed) and _do_clash(name, having):
            clashing.update(unnamed)
    for table in clashing:
        subject = subject_of(table.name) or "table"
        for name in table.unnamed:
            table.rename(name, free_name(subject if len(table.columns) == 1 else f"{subject}_{name}", holders))


def _do_clash(name: str, tables: list[Matched]) -> bool:
    subjects = [subject_of(table.name) for table in tables]
    if len(set(subjects)) < 2:
        return False
    if name != LABEL and len({frozenset(table.columns) for table in tables}) > 1:
        return True
    is_shared = shared_samples(tables).data
    said: defaultdict[int, defaultdict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for table, subject in zip(tables, subjects, strict=True):
        for sample, cell in table.cells(name):
            if is_shared[sample] and cell is not None:
                own = said[sample]
                own[subject].add(str(cell).strip())
                if len(own) > 1 and own[subject].isdisjoint(next(iter(own.values()))):
                    return True
    return any(len(set(map(frozenset, by_subject.values()))) > 1 for by_subject in said.values())
