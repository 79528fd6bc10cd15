"""Integer arithmetic that works on Python's integers and on numpy's arrays alike."""

from typing import Any

import numpy as np


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Divides and rounds up."""
    return -(-dividend // divisor)


def round_up(size: Any, unit: int) -> Any:
    """Returns the first multiple of `unit` that is not below `size`."""
    return size + -size % unit


def runs_from(starts: Any, lengths: Any) -> Any:
    """Counts up from each start, and joins the runs: the starts 7, 2 and the lengths 2, 3 give 7, 8, 2, 3, 4."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
