"""Decides between settings that were each timed several times."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypeVar

LEAST_LEAD = 0.1
"""A few runs can agree by chance, so a lead below this share of the faster rate never counts."""

Setting = TypeVar("Setting")


def spread(rates: Sequence[float]) -> float:
    """Returns the distance from the slowest run to the fastest, as a share of the median."""
    return (max(rates) - min(rates)) / median(rates)


def is_ahead(rates: Sequence[float], others: Sequence[float]) -> bool:
    """Says whether the median of `rates` leads that of `others` by more than the runs of either differ."""
    noise = max(max(rates) - min(rates), max(others) - min(others), LEAST_LEAD * median(rates))
    return median(rates) - median(others) > noise


def choose(rates: Mapping[Setting, Sequence[float]]) -> Setting:
    """Returns the first setting that no other is ahead of. They come in the order in which they are preferred."""
    return next(setting for setting, own in rates.items() if not any(is_ahead(other, own) for other in rates.values()))
