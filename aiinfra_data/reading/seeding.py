"""Gives each sample's transform its own random numbers, so that a resumed run repeats them."""

import random
import sys
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import KEY, PADDING, SOURCE, Sample

Transform = Callable[[Sample], Any]


def in_turn(first: Transform | None, second: Transform | None) -> Transform | None:
    """Returns a transform that calls both, unless the first returns None. The second gets the reader's marks too."""
    if first is None or second is None:
        return second if first is None else first

    def both(sample: Sample) -> Any:
        marks = {name: sample[name] for name in (SOURCE, PADDING) if name in sample}
        result = first(sample)
        if marks and isinstance(result, MutableMapping):
            result.update(marks)
        return None if result is None else second(result)

    return both


def transform_seeded(transform: Transform, samples: Sequence[Sample], seeds: Sequence[int]) -> list[Any]:
    """Seeds the global generators of `random`, numpy and torch's CPU, and puts them back as they were."""
    # torch.manual_seed would seed every GPU too, which takes a hundred times as long.
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = generator.get_state() if generator else None
    results = []
    try:
        for sample, seed in zip(samples, seeds, strict=True):
            random.seed(seed)
            np.random.seed(seed >> 32)
            if generator:
                generator.manual_seed(seed)
            key = sample[KEY]
            try:
                results.append(transform(sample))
            except StopIteration as error:  # The caller's loop would take it for the end of the epoch.
                raise RuntimeError(f"The transform raised StopIteration for the sample {key!r}.") from error
            except Exception as error:
                error.add_note(f"While transforming the sample {key!r}.")
                raise
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if generator:
            generator.set_state(torch_state)
    return results
