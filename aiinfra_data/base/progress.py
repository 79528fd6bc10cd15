"""A progress bar on stderr, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    title: str, total: int | None, shown: bool = True, unit: str = "B"
) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances the bar by an amount."""
    if not (shown and sys.stderr.isatty()):
        yield lambda _: None
        return
    from tqdm import tqdm

    divisor = 1024 if unit == "B" else 1000
    with tqdm(desc=title, total=total, unit=unit, unit_scale=True, unit_divisor=divisor, leave=False) as bar:
        yield bar.update
