"""Works out splits and classes from the names of folders alone."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

_SPLIT_WORDS = "training|train|validation|valid|val|dev|testing|test"
_SPLIT = re.compile(rf"(?:{_SPLIT_WORDS})[-_]?\d*", re.I)
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])(?:{_SPLIT_WORDS})(?![a-z])", re.I)
_NUMBERED_CARRIER = re.compile(
    r"(?:part|shard|chunk|batch|data|images?|imgs?)[-_. ]?\d+|(?:.*[-_.])?0\d{3,}(?:-of-\d+)?", re.I
)
_ROLE = re.compile(
    r"(?:jpeg|png)?images?|imgs?|masks?|annotations?|anns?|labels?|gt\w{0,6}|ground_?truths?|rgb|depths?|seg"
    r"|segmentation\w*|leftimg8bit|trimaps?|inputs?|targets?|hr|lr",
    re.I,
)
_NO_CLASS = re.compile(r"unknown|unlabell?ed", re.I)

Path = tuple[str, ...]


def is_split_word(name: str) -> bool:
    return bool(_SPLIT.fullmatch(name))


def is_role(name: str) -> bool:
    """Says whether a name stands for a part of a sample, as `masks` does."""
    return bool(_ROLE.fullmatch(name))


def split_in_name(name: str) -> str | None:
    """Returns `train` for `x_train` or `train-00001-of-00004`."""
    match = _SPLIT_IN_NAME.search(name)
    return match[0] if match else None


def meaningful_paths(folders: Sequence[str], containers: Mapping[str, str]) -> list[Path]:
    """Returns the paths without the names of archives and sources that only carry files and say nothing about them."""
    paths = [_without_carriers(folder, containers, keep_archives=False) for folder in folders]
    if len(set(paths)) == 1:  # Only the archives tell cat.zip/photos/ from dog.zip/photos/.
        return [_without_carriers(folder, containers, keep_archives=True) for folder in folders]
    return paths


def guess_splits(paths: Sequence[Path], choice: int | str | None) -> tuple[list[str], list[Path]]:
    """Returns each folder's split, and its path without the split."""
    if choice is not None and not str(choice).isdecimal():
        return [""] * len(paths), list(paths)
    if choice is None:
        levels = [next((level for level, name in enumerate(path) if is_split_word(name)), -1) for path in paths]
        if -1 in levels:
            return [""] * len(paths), list(paths)
    else:
        levels = [int(choice) - 1] * len(paths)
    splits = ["".join(path[level : level + 1]) for path, level in zip(paths, levels, strict=True)]
    # train/train/cat wraps the split once more, but train/train beside train/bus is a class.
    unwrapped = {
        split for split, path, at in zip(splits, paths, levels, strict=True) if path[at + 1 : at + 2] != (split,)
    }
    rests = [
        path[:level] + path[level + (1 if split in unwrapped else 2) :]
        for split, path, level in zip(splits, paths, levels, strict=True)
    ]
    return splits, rests


def guess_classes(paths: Sequence[Path], splits: Sequence[str], *, forced: bool, known: Collection[str]) -> list[str]:
    """Returns each folder's class, or "". If `forced`, even a lone folder is a class."""
    known = set(known)
    shared = len(os.path.commonprefix(list(paths)))
    # Classes that are known already may start higher up, and may be the only one here.
    shared = max(range(shared, -1, -1), key=lambda cut: sum("/".join(path[cut:]) in known for path in paths))
    if len(set(paths)) == 1 and shared == len(paths[0]) > 0 and (forced or known):
        shared -= 1
    rests = [path[shared:] for path in paths]
    if all(rests) and len({rest[-1] for rest in rests}) == 1 and is_role(rests[0][-1]):
        rests = [rest[:-1] for rest in rests]
    classes = ["/".join(rest) for rest in rests]
    by_split = defaultdict(set)
    for split, name in zip(splits, classes, strict=True):
        by_split[split].add(name)
    splits_with_class = Counter(name for names in by_split.values() for name in names)
    unlabelled_splits = set()
    for split, (name, *others) in by_split.items():
        is_alone = not others and splits_with_class[name] == 1
        if is_alone and name not in known and (is_role(name) or _NO_CLASS.fullmatch(name)):
            unlabelled_splits.add(split)
    return ["" if split in unlabelled_splits else name for split, name in zip(splits, classes, strict=True)]


def _without_carriers(folder: str, containers: Mapping[str, str], keep_archives: bool) -> Path:
    names = folder.split("/") if folder else []
    path: list[str] = []
    carrier = None
    for depth, name in enumerate(names, 1):
        kind = containers.get("/".join(names[:depth]))
        last = depth == len(names)
        if kind and _NUMBERED_CARRIER.fullmatch(name):
            if split := split_in_name(name):
                path.append(split)
            carrier = name
        elif kind and not last and not split_in_name(name) and not (keep_archives and kind != "source"):
            carrier = name
        # A folder that only repeats the name of its carrier is dropped too.
        elif name != carrier or (last and not _NUMBERED_CARRIER.fullmatch(name)):
            path.append(name)
            carrier = None
            if kind and keep_archives and kind != "source" and not split_in_name(name):
                break
    return tuple(path)
