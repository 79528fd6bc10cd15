"""Gives each sample's transform its own random numbers, so that a resumed run repeats them."""

from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from aiinfra_data.base.seeds import borrowed_generators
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
    results = []
    with borrowed_generators() as reseed:
        for sample, seed in zip(samples, seeds, strict=True):
            reseed(seed)
            key = sample[KEY]
            try:
                results.append(transform(sample))
            except StopIteration as error:  # The caller's loop would take it for the end of the epoch.
                raise RuntimeError(f"The transform raised StopIteration for the sample {key!r}.") from error
            except Exception as error:
                error.add_note(f"While transforming the sample {key!r}.")
                raise
    return results
