"""Finds the splits that the names of files of rows give."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from aiinfra_data.errors import some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.folder_names import split_in_name
from aiinfra_data.sources.layout.split_words import split_word

# Hugging Face names each file after its split.
_SHARD = re.compile(r"(?P<name>.+)-\d{5}-of-\d{5}(?:-[0-9a-f]+)?(?:\.\w+)*")
_OF_TFDS = re.compile(r"\w+-(?P<split>[-\w]+)\.tfrecord-\d{5}-of-\d{5}")
_VARIANT = re.compile(r"(?P<name>[a-z]+[-_][-\w]+)\.[a-z]+(?:\.(?:gz|bz2|xz|zst))?", re.I)
_PIECE_OF_NUMBERING = re.compile(r"(?:part|shard|chunk|batch|split|file|set|vol|of|p)?\d*|a?[a-z]|[0-9a-f]{8,}", re.I)


def splits_of_tables(names: Sequence[str], scan: Scan) -> list[str]:
    """Returns each file's split, or ""."""
    bases = list(map(posixpath.basename, names))
    splits = [split_in_name(base) or "" for base in bases]
    of_tfds = [match["split"] for base in bases if (match := _OF_TFDS.fullmatch(base))]
    if len(of_tfds) == len(bases) and any(map(split_in_name, of_tfds)):
        return of_tfds
    if not any(splits):
        glued = list(map(split_word, bases))
        if len({word.lower() for word in glued} - {""}) > 1:
            splits = glued
    shards = [_whole_name(_SHARD, base) for base in bases]
    if _merged_names(names, splits, shards):
        return [shard or split for shard, split in zip(shards, splits, strict=True)]
    variants = [
        _whole_name(_VARIANT, base) if split and base.startswith(split) and not shard else ""
        for base, split, shard in zip(bases, splits, shards, strict=True)
    ]
    merged = _merged_names(names, splits, variants)
    # Training files such as train_pos and train_neg are the parts of one set, and then so are the test files.
    if any(split.lower().startswith("train") for split in merged):
        scan.findings.note(
            f"Files that share a split word are one split: {some_of(sorted(set().union(*merged.values())))}. "
            "To keep them apart, name them with --rows and a {split}."
        )
        return splits
    return [variant if variant and split in merged else split for variant, split in zip(variants, splits, strict=True)]


def _whole_name(form: re.Pattern[str], base: str) -> str:
    """Returns `train_sft` for `train_sft_part2.csv`, or "" if the file's name is not of this form."""
    match = form.fullmatch(base)
    if not match:
        return ""
    # The words stand at the even places, with what sets them apart between them.
    pieces = re.split(r"([-_.])", match["name"])
    while len(pieces) > 1 and _PIECE_OF_NUMBERING.fullmatch(pieces[-1]):
        del pieces[-2:]
    name = "".join(pieces)
    unnumbered = name.rstrip("0123456789")
    return unnumbered if unnumbered == split_in_name(name) or _PIECE_OF_NUMBERING.fullmatch(name) else name


def _merged_names(names: Sequence[str], splits: Sequence[str], whole_names: Sequence[str]) -> dict[str, set[str]]:
    """Returns the splits that would each take several whole names of one folder, with those names."""
    groups: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for name, split, whole_name in zip(names, splits, whole_names, strict=True):
        if whole_name:
            groups[posixpath.dirname(name), split].add(whole_name)
    return {split: group for (_, split), group in groups.items() if len(group) > 1}
