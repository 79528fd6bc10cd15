"""Lends the global random generators to a user's function, with a seed for each call."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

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


@contextmanager
def borrowed_generators_with_late_torch() -> Iterator[Callable[[int], None]]:
    """Works like `borrowed_generators`, also for a function that is the first to import torch."""
    with borrowed_generators() as reseed:
        if "torch" in sys.modules:
            yield reseed
            return
        late = _LateTorch(reseed)
        sys.meta_path.insert(0, late)
        try:
            yield late.reseed
        finally:
            sys.meta_path.remove(late)
            if late.generator:
                late.generator.seed()  # A torch that was imported anywhere else would have a random seed too.


class _LateTorch:
    """Watches imports without taking part in them, and seeds torch as soon as it has made its generator."""

    def __init__(self, reseed_others: Callable[[int], None]) -> None:
        self._reseed_others, self._seed = reseed_others, 0
        self.generator: Any = None

    def reseed(self, seed: int) -> None:
        self._reseed_others(seed)
        self._seed = seed
        if self.generator:
            self.generator.manual_seed(seed)

    def find_spec(self, *_: Any, **__: Any) -> None:
        if not self.generator and "torch" in sys.modules:
            self.generator = vars(sys.modules["torch"]).get("default_generator")
            if self.generator:
                self.generator.manual_seed(self._seed)
