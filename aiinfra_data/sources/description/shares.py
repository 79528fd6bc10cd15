"""Reads the shares of `--holdout`."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from aiinfra_data.dataset.manifest import stays_inside
from aiinfra_data.errors import UsageError
from aiinfra_data.sources.description.checks import wrong_type

REST = "train"
"""The samples that are not held out stay in this split."""
_EXAMPLE = "For example: --holdout val=10%"


def shares_of_options(options: Iterable[str]) -> dict[str, str]:
    """Takes words such as `val=10%`."""
    shares: dict[str, str] = {}
    for option in options:
        name, _, share = option.rpartition("=")
        if not name:
            raise UsageError("Each --holdout needs the name of a split and its share.", _EXAMPLE)
        if name in shares:
            raise UsageError(f"--holdout names the split {name!r} twice.", "Give it one share.")
        shares[name] = share
    return shares


def as_shares(given: object) -> dict[str, float]:
    """Returns each split's share as a fraction of 1. They are sorted by name, since their order means nothing."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise wrong_type("holdout", given, 'a share for each split, such as {val = "10%"}')
    shares = {_as_name(name): _as_share(name, given[name]) for name in sorted(given)}
    if (total := sum(shares.values(), Decimal())) >= 1:
        raise UsageError(
            f"The shares of --holdout add up to {float(total * 100):g}%, which leaves nothing for {REST}.",
            "Give less than 100% in all.",
        )
    return {name: float(share) for name, share in shares.items()}


def _as_name(name: str) -> str:
    if name == REST:
        raise UsageError(
            f"--holdout names {REST}, which is the split that keeps the rest.", f"Name only the others. {_EXAMPLE}"
        )
    if not name or "/" in name or name.startswith(".") or not name.isprintable() or not stays_inside(name):
        raise UsageError(f"In --holdout, {name!r} cannot be the name of a split's folder.", _EXAMPLE)
    return name


def _as_share(name: str, given: object) -> Decimal:
    """Decimals keep `7%` equal to `0.07`, and make `70%`, `20%` and `10%` add up to 1."""
    text = str(given).strip()
    try:
        share = Decimal(text.removesuffix("%")).scaleb(-2 if text.endswith("%") else 0)
        if share < 1 and float(share) > 0:
            return share
    except ArithmeticError:
        pass
    raise UsageError(
        f"--holdout gives {name!r} the share {text!r}.",
        "Give a percentage above 0% and below 100%, such as 10%, or a fraction of 1, such as 0.1.",
    )
