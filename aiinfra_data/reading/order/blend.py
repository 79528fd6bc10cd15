"""Says which source of a mix fills each place of an endless line. It is pure, and docs/format.md specifies it.

The sources are split into two groups, and so on within each. A split gives its first group its share of the places so
far, rounded. So any place can be asked about at once, and in any stretch a split errs by less than one place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate

import numpy as np

from aiinfra_data.base.hashing import Ints

_CUTS_TRIED = 5


@dataclass(frozen=True)
class Blend:
    """Is a group of sources, with the two halves that it is split into if it has several."""

    sources: tuple[int, ...]
    weight: int
    halves: tuple["Blend", ...] = ()
    errors: tuple[float, ...] = (0.0,)
    """Bounds each source's error in any stretch of the group's places. A source has its share of each split's."""

    def count(self, source: int, places: Ints) -> Ints:
        """Counts the places that a source fills before each of these."""
        if source not in self.sources:
            return np.zeros_like(places)
        if not self.halves:
            return places
        (first, second), in_first = self.halves, self._count_first(places)
        return first.count(source, in_first) if source in first.sources else second.count(source, places - in_first)

    def sources_of(self, start: int, stop: int) -> Ints:
        """Returns the source of each place of a stretch."""
        if not self.halves or start == stop:
            return np.repeat(self.sources[:1], stop - start)
        (first, second), in_first = self.halves, self._count_first(np.arange(start, stop + 1))
        before, after, is_first = int(in_first[0]), int(in_first[-1]), np.diff(in_first) > 0
        sources = np.empty(stop - start, np.int64)
        sources[is_first] = first.sources_of(before, after)
        sources[~is_first] = second.sources_of(start - before, stop - after)
        return sources

    def _count_first(self, places: Ints) -> Ints:
        part, whole = self.halves[0].weight, self.weight
        # The product may overflow. A float gets near the quotient, and then the small remainder is exact.
        near = (places * (part / whole)).astype(np.int64)
        return np.asarray(near + (places * part - near * whole + whole // 2) // whole)


@lru_cache(64)
def blend_of(weights: tuple[int, ...]) -> Blend:
    """Splits the sources, heaviest first, so that the greatest error is small. A source of no weight fills no place."""

    @cache
    def best(sources: tuple[int, ...]) -> Blend:
        ends = list(accumulate((weights[source] for source in sources), initial=0))
        if len(sources) < 2:
            return Blend(sources, ends[-1])
        cuts = sorted(range(1, len(sources)), key=lambda cut: abs(ends[-1] - 2 * ends[cut]))[:_CUTS_TRIED]
        tried = [_join([best(sources[:cut]), best(sources[cut:])], weights) for cut in cuts]
        return min(tried, key=lambda blend: max(_errors_as_half(blend, weights)))

    weighty = (source for source, weight in enumerate(weights) if weight)
    return best(tuple(sorted(weighty, key=lambda source: -weights[source])))


def _join(halves: Sequence[Blend], weights: Sequence[int]) -> Blend:
    first, second = halves
    errors = _errors_as_half(first, weights) + _errors_as_half(second, weights)
    return Blend(first.sources + second.sources, first.weight + second.weight, (first, second), errors)


def _errors_as_half(blend: Blend, weights: Sequence[int]) -> tuple[float, ...]:
    pairs = zip(blend.sources, blend.errors, strict=True)
    return tuple(error + weights[source] / blend.weight for source, error in pairs)
