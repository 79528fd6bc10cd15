"""Holds the result of one check."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "fail", "warn", "info", "not run"]
    found: str
    """This text gives the figure and its threshold, or says why there is no figure."""
    remedy: str = ""
    value: float | None = None
    threshold: float | None = None


def judged(
    name: str,
    fit: bool,
    found: str,
    remedy: str,
    figures: tuple[float, float] | None = None,
    otherwise: Literal["fail", "warn"] = "fail",
) -> Check:
    """Returns a check that is ok if it is `fit`, and otherwise has the remedy. `figures` are value and threshold."""
    value, threshold = figures or (None, None)
    if fit:
        return Check(name, "ok", found, value=value, threshold=threshold)
    return Check(name, otherwise, found, remedy, value=value, threshold=threshold)
