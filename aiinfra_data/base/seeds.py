"""Lends the global random generators to a user's function, with a seed for each call."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def borrowed_generators() -> Iterator[Callable[[int], None]]:
    """Gives a function that seeds `random`, numpy and torch's CPU, and in the end puts them back as they were."""
    # torch.manual_seed would seed every GPU too, which takes a hundred times as long.
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = generator.get_state() if generator else None

    def reseed(seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed >> 32)
        if generator:
            generator.manual_seed(seed)

    try:
        yield reseed
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if generator:
            generator.set_state(torch_state)
