"""Integer arithmetic that works on Python's integers and on numpy's arrays alike."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Divides and rounds up."""
    return -(-dividend // divisor)


def round_up(size: Any, unit: int) -> Any:
    """Returns the first multiple of `unit` that is not below `size`."""
    return size + -size % unit
