"""The result of one check."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "fail", "warn", "info", "not run"]
    found: str
    """The figure against its threshold, or why there is none."""
    remedy: str = ""
    value: float | None = None
    threshold: float | None = None


def judged(
    name: str,
    fit: bool,
    found: str,
    remedy: str,
    figures: tuple[float, float] | tuple[()] = (),
    otherwise: Literal["fail", "warn"] = "fail",
) -> Check:
    """`figures` are the value and its threshold."""
    return Check(name, "ok" if fit else otherwise, found, "" if fit else remedy, *figures)
