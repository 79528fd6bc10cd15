"""Tells whether two names speak of different splits, however each spells its own."""

from functools import lru_cache

from aiinfra_data.sources.layout.split_words import around_split

Uses = frozenset[str]
"""Holds some of `train`, `val` and `test`."""
_BY_START = {
    "trainval": {"train", "val"},
    "tr": {"train"},
    "val": {"val"},
    "dev": {"val"},
    "eval": {"val", "test"},
    "t": {"test"},
}


@lru_cache(maxsize=4096)
def uses_in(name: str) -> Uses:
    """Returns `train` for `train2017/cats`, and `train` and `val` for `trainval.txt`."""
    uses: set[str] = set()
    while found := around_split(name):
        uses |= next((each for start, each in _BY_START.items() if found.word.lower().startswith(start)), set())
        name = found.after
    return frozenset(uses)


def are_at_odds(first: Uses, second: Uses) -> bool:
    return bool(first and second) and first.isdisjoint(second)
