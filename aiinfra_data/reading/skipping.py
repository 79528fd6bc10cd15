"""Replaces bad samples by others, for `skip_bad`, and keeps count of them."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Purpose, order_hash
from aiinfra_data.dataset.fields import KEY, PADDING, SOURCE, Sample
from aiinfra_data.errors import ChangedError, DatasetError, UsageError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.reading.fetch.prefetch import DAMAGE
from aiinfra_data.reading.seeding import Transform, transform_seeded

log = logging.getLogger("aiinfra_data")
_MOST_TRIES = 100


class Skipped(NamedTuple):
    key: str
    source: int | None
    reason: str

    def __str__(self) -> str:
        where = "" if self.source is None else f" of source {self.source}"
        return f"{one_line(self.key)}{where}: {self.reason}"


class SkipCount:
    """Logs and limits the replacements of one pass. A sample that comes several times counts once towards the limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._samples: set[tuple[str, int | None]] = set()

    def add(self, skipped: Sequence[Skipped]) -> None:
        for each in skipped:
            self._samples.add((each.key, each.source))
            if len(self._samples) > self._limit:
                raise DatasetError(
                    f"More than skip_bad={self._limit} samples are bad. The last is {each}",
                    "The log names the others. Mend them, leave them out with without(), or raise skip_bad.",
                )
            log.warning("Replaced the sample %s", each)


class Replacer:
    """Transforms samples. Where one is bad it takes another, which its seed picks, so a resumed run takes the same."""

    def __init__(self, transform: Transform | None, stand_in: Callable[[Sample, int], Sample]) -> None:
        self._transform, self._stand_in = transform, stand_in

    def transformed(self, samples: Sequence[Sample], seeds: Sequence[int]) -> tuple[list[Any], list[Skipped]]:
        """Returns a result for each sample, and the samples that were replaced."""
        results, skipped = [], []
        for sample, seed in zip(samples, seeds, strict=True):
            # The transform may change the sample.
            origin = {KEY: sample[KEY], SOURCE: sample.get(SOURCE)}
            result, reason = self._try(sample, seed)
            if reason:
                skipped.append(Skipped(origin[KEY], origin[SOURCE], reason))
                result = self._replace(origin, seed, skipped[-1])
            results.append(result)
        return results, skipped

    def _replace(self, origin: Sample, seed: int, bad: Skipped) -> Any:
        for other_seed in order_hash(np.arange(_MOST_TRIES), Purpose.STAND_IN, seed).tolist():
            sample = self._stand_in(origin, other_seed)
            if PADDING in sample:  # It is a copy too, which an exact validation must not count.
                sample[PADDING] = True
            result, reason = self._try(sample, other_seed)
            if not reason:
                return result
        raise DatasetError(
            f"None of {_MOST_TRIES} other samples is good enough to replace {bad}",
            "The fault is likely in the transform. Run it without skip_bad to see its error.",
        )

    def _try(self, sample: Sample, seed: int) -> tuple[Any, str | None]:
        """Returns the result, or the reason why there is none."""
        if DAMAGE in sample:
            return None, sample[DAMAGE]
        if self._transform is None:
            return sample, None
        key = sample[KEY]
        try:
            (result,) = transform_seeded(self._transform, [sample], [seed])
        except (UsageError, ChangedError):  # The transform may read the dataset too.
            raise
        except Exception as error:
            stop_on_machine_trouble(error, one_line(key))
            return None, one_line(f"the transform raised {type(error).__name__}: {error}")
        return result, "the transform returned None." if result is None else None
