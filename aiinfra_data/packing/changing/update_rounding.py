"""Knows a stored number again after a spreadsheet or a data frame has dropped its last digits."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.dataset.sample_table import Numbers

_KEPT_DIGITS = 6
_LONG = 10**11  # A spreadsheet writes a whole number with an exponent from 12 digits on.
_WITH_EXPONENT = re.compile(r"[-+]?\d(?:\.\d{1,18})?e\+?1[1-8]", re.ASCII | re.I)


class Shortened(int):
    """Is a whole number that was given without its last digits, as `1.7E+15` is. It must never be stored."""


def shortened_or_same(cell: Any) -> Any:
    """Marks a cell of a field of integers if its spelling or its type shows that digits may be lost."""
    if isinstance(cell, str) and _WITH_EXPONENT.fullmatch(cell.strip()):
        number = int(Decimal(cell))
    elif isinstance(cell, float) and cell.is_integer() and abs(cell) >= 2**53:
        number = int(cell)
    else:
        return cell
    return Shortened(number) if -(2**63) <= number < 2**63 else cell


def are_rounded(old: Numbers, new: Numbers) -> NDArray[np.bool_]:
    """Says which new numbers are the old ones with only six or more of their first digits kept."""
    before, after = (np.ma.filled(each.astype(np.float64), np.nan) for each in (old, new))
    if old.dtype.kind == "f":
        result, suspects, test = np.isclose(after, before, rtol=1e-6, atol=0), np.isfinite(before), _is_rounded_float
    else:
        result, suspects, test = np.zeros(len(old), bool), np.abs(before) >= _LONG, _is_rounded_integer
    rows = np.flatnonzero(suspects & ~result & np.isclose(after, before, rtol=1e-5, atol=0))
    result[rows] = list(map(test, old[rows].tolist(), new[rows].tolist()))
    return np.asarray(result)


def _is_rounded_float(old: Any, new: Any) -> bool:
    return bool(new == float(f"{old:.{_KEPT_DIGITS}g}"))


def _is_rounded_integer(old: Any, new: Any) -> bool:
    """Nearness is not enough here, since a time or an id that is one higher is a true edit."""
    if new in (int(float(old)), int(Decimal(repr(float(old))))):
        return True
    zeros = len(str(new)) - len(str(new).rstrip("0"))
    return bool(abs(new - old) < 10 ** min(zeros, len(str(abs(old))) - _KEPT_DIGITS))
