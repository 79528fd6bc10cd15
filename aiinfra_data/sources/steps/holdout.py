"""Makes the splits of `--holdout`, for a first pack and for the samples of an append."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints, Purpose, order_hash
from aiinfra_data.base.strings import categorise, to_text
from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.dataset.lists import file_names
from aiinfra_data.dataset.marks import key_hashes
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.host.processes import Engine
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.description.shares import REST
from aiinfra_data.sources.layout.given_names import parent_key
from aiinfra_data.sources.layout.labels import LABEL_FIELD
from aiinfra_data.sources.layout.sides import OPEN, choose_sides
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.steps.main_files import equal_groups, main_fields


def hold_out(corpus: Corpus, scan: Scan) -> Corpus:
    """A comparison with the source leaves this out, since a sample's side depends on when it was packed."""
    shares = scan.layout.shares
    corpus = replace(corpus, holdout={name: share for name, share in corpus.holdout.items() if name in corpus.splits})
    if not (shares and scan.audited) or (scan.map and scan.map.is_trial):
        return corpus
    if taken := [name for name in shares if name in corpus.splits]:
        raise UsageError(
            f"The source has a split {one_line(taken[0])} already, so --holdout cannot make it.",
            "Give the new split another name, or leave that --holdout out.",
        )
    rest = split_to_divide(corpus.splits)
    if rest is None:
        raise UsageError(
            f"--holdout takes its samples from {REST}, but the source's splits are {some_of(corpus.splits)}.",
            f"""Rename one, as in --layout '{{split_names = {{OLD = "{REST}"}}}}', or pack only one split.""",
        )
    divided = divide(corpus, {}, shares, rest, scan.engine, progress=scan.progress)
    if empty := [name for name in (*shares, rest) if name not in divided.splits]:
        raise _empty_side(corpus, empty[0], rest, shares)
    is_held = np.isin(divided.splits, list(shares))[divided.split]
    scan.findings.note(*_notes_on_shared_files(divided, is_held), *_notes_on_parted_siblings(divided, is_held))
    # The new shares are of what an earlier holdout left.
    left = 1 - sum(corpus.holdout.values())
    scaled = {name: round(share * left, 12) if corpus.holdout else share for name, share in shares.items()}
    return replace(divided, holdout={**corpus.holdout, **scaled})


def _notes_on_shared_files(corpus: Corpus, is_held: NDArray[np.bool_]) -> Iterator[str]:
    """Only equal lists stay on one side. Keeping all lists that share a file together could join every sample."""
    for field in (each for each in corpus.samples.fields if each.kind == "list"):
        names = corpus.samples.values[field.name].names
        if shared := set(file_names(names.take(is_held))).intersection(file_names(names.take(~is_held))):
            yield (
                f"{len(shared):,} files in the lists of {field.name} are on both sides of the holdout: "
                f"{some_of(sorted(map(to_text, shared)))}. To prevent that, give the splits in a column."
            )


def _notes_on_parted_siblings(corpus: Corpus, is_held: NDArray[np.bool_]) -> Iterator[str]:
    """Keys of this form may also mean nothing, as `row#1` and `row#2` do, so the samples are not kept together."""
    keys = corpus.samples.keys
    if corpus.has_siblings or b"#" not in keys.blob:
        return
    if parted := set(map(parent_key, keys.take(is_held))).intersection(map(parent_key, keys.take(~is_held))):
        yield (
            f"Keys such as {one_line(to_text(min(parted)))}#0 may be pieces of one sample, and {len(parted):,} such "
            "groups are on both sides of the holdout. To prevent that, hold out in the pack that cuts the samples."
        )


def split_to_divide(splits: Collection[str]) -> str | None:
    """Returns the split that gives the samples of a holdout and keeps the rest, or None if that is unclear."""
    if REST in splits or not any(splits):
        return REST
    likely = [name for name in splits if len(splits) == 1 or split_word(name).lower().startswith(REST)]
    return likely[0] if len(likely) == 1 else None


def divide(
    new: Corpus,
    stored: Mapping[str, Samples],
    shares: Mapping[str, float],
    rest: str,
    engine: Engine,
    *,
    progress: bool,
) -> Corpus:
    """Shares out the new samples that are in `rest` or in no split. All others stay, as the stored ones do."""
    sides = [*sorted(shares), rest]
    names = list(dict.fromkeys([*sides, *sorted(stored), *filter(None, new.splits)]))
    numbers = {name: number for number, name in enumerate(names)} | {rest: OPEN, "": OPEN}
    pieces = [new.samples, *stored.values()]
    of_new = np.array([numbers[name] for name in new.splits])[new.split]
    if not (of_new == OPEN).any():
        return new
    split = np.concatenate([of_new, *(np.full(len(each), names.index(name)) for name, each in stored.items())])
    groups = equal_groups(pieces, engine, progress)
    if new.has_siblings:
        groups = _with_siblings(groups, pieces)
    # A file that its source calls a training sample does not follow its equal into a test set of the source.
    split = _beside_equal_files(split, groups, np.arange(len(names) if new.splits == ("",) else len(sides)), len(sides))

    hashes = np.zeros(len(split), np.uint64)
    hashes[: len(of_new)] = order_hash(key_hashes(new.samples.keys).view(np.int64), Purpose.HOLDOUT)
    fractions = [shares[name] for name in sides[:-1]]
    labels, counts = np.concatenate(list(map(_labels, pieces))), split < len(sides)
    split[counts] = choose_sides(
        np.array([*fractions, 1 - sum(fractions)]), split[counts], labels[counts], groups[counts], hashes[counts]
    )
    splits, of_new = number_splits(names, split[: len(of_new)])
    return replace(new, splits=splits, split=of_new)


def _with_siblings(groups: Ints, pieces: Sequence[Samples]) -> Ints:
    """Joins the groups of samples that a function made of one, such as the pieces of a recording."""
    families, _ = categorise(parent_key(key) for piece in pieces for key in piece.keys)
    while True:
        before = groups
        for sets in (families, before):
            least = np.full(len(groups), len(groups))
            np.minimum.at(least, sets, groups)
            groups = least[sets]
        if np.array_equal(groups, before):
            return groups


def _beside_equal_files(split: Ints, groups: Ints, allowed: Ints, sides: int) -> Ints:
    """Gives each open sample the split of an equal file that has one. Of several, the rest wins, then a holdout."""
    split_of_group = np.full(len(groups), OPEN)
    for number in (*allowed[sides:], *allowed[:sides]):
        split_of_group[groups[split == number]] = number
    return np.where(split == OPEN, split_of_group[groups], split)


def _labels(samples: Samples) -> Ints:
    """Samples without a label count as one more class."""
    if LABEL_FIELD not in samples.fields:
        return np.full(len(samples), NO_LABEL)
    return np.asarray(samples.numbers[LABEL].filled(NO_LABEL))


def _empty_side(corpus: Corpus, name: str, rest: str, shares: Mapping[str, float]) -> UsageError:
    count = int(np.array([each in (rest, "") for each in corpus.splits])[corpus.split].sum())
    share = shares.get(name, 1 - sum(shares.values()))
    problem = f"--holdout would leave {one_line(name)} empty, with {share * 100:g}% of {count:,} samples."
    fields = main_fields([corpus.samples])
    if share * count >= 1 and fields:
        problem += f" Samples that are equal in {some_of(fields)} stay on one side."
    return UsageError(problem, f"Hold out a {'smaller' if name == rest else 'larger'} share, or pack more samples.")
