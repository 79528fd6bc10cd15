"""Gives samples that are files their splits: from their folders, from a pattern, or from the lists that name them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.sources.corpus import number_splits
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.folder_labels import SampleFolders
from aiinfra_data.sources.layout.folder_names import Path, guess_splits, is_split_word, meaningful_paths


class FileSplits(NamedTuple):
    names: tuple[str, ...]
    of_sample: Ints
    folders: SampleFolders
    searched: list[Path]
    """Holds the whole paths of the folders, if the splits were guessed from them."""


def splits_of_files(keys: Listing, captured: Sequence[str | None] | None, layout: Layout) -> FileSplits:
    """Takes each sample's split from what `{split}` captured, or else from the names of its folders."""
    names, folder_of = keys.folders()
    whole_paths = meaningful_paths(names, keys.containers)
    if captured is None:
        splits, paths = guess_splits(whole_paths, None if layout.split_column else layout.splits)
        searched = whole_paths if layout.splits is None else []
        return FileSplits(*number_splits(splits, folder_of), SampleFolders(paths, splits, folder_of), searched)
    of_sample, texts = categorise(name or "" for name in captured)
    text_of_folder = np.zeros(len(names), np.int64)
    text_of_folder[folder_of] = of_sample
    own = [_split_of_folder(path, layout) for path in whole_paths]
    splits = [texts[number] or split for number, split in zip(text_of_folder.tolist(), own, strict=True)]
    paths = [_without(path, split) for path, split in zip(whole_paths, splits, strict=True)]
    is_captured = np.array(list(map(bool, texts)))[of_sample]
    of_sample = np.where(is_captured, of_sample, len(texts) + folder_of)
    return FileSplits(*number_splits([*texts, *own], of_sample), SampleFolders(paths, splits, folder_of), [])


def _split_of_folder(path: Path, layout: Layout) -> str:
    if layout.split_level:
        return "".join(path[layout.split_level - 1 : layout.split_level])
    return "" if layout.splits == "none" else next(filter(is_split_word, path), "")


def _without(path: Path, name: str) -> Path:
    return path[: path.index(name)] + path[path.index(name) + 1 :] if name in path else path


def with_listed_splits(splits: FileSplits, lists: Mapping[str, list[Ints]]) -> FileSplits:
    """Moves the samples that the lists of a split name into it."""
    if not lists:
        return splits
    of_sample = splits.of_sample.copy()
    for number, listed in enumerate(lists.values(), len(splits.names)):
        of_sample[np.concatenate(listed)] = number
    names, of_sample = number_splits([*splits.names, *lists], of_sample)
    return splits._replace(names=names, of_sample=of_sample)
