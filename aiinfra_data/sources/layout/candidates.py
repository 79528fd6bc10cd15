"""Narrows a set of samples by something about their names, without looking at all of them each time."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

Describe = Callable[[int], Iterable[str]]
"""Gives the texts that a sample can be found by, such as its name or the folders above it."""
_LOW_BITS = 2**32 - 1
_FEW = 16  # Up to this many samples are quicker to go through than to index.


class Candidates:
    """Holds the numbers of some samples, in rising order."""

    def __init__(self, samples: Sequence[int]) -> None:
        self.samples = samples
        self._indexes: dict[Describe, _Index] = {}
        self._narrowed: dict[tuple[Describe, frozenset[str]], Candidates] = {}

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def identity(self) -> bytes:
        """Returns bytes that are equal for equal candidates. Python hashes them only once, however long they are."""
        return array("I", self.samples).tobytes()

    def having(self, describe: Describe, *texts: str) -> "Candidates":
        """Returns the candidates for which `describe` gives any of the texts."""
        wanted = frozenset(texts)
        suspects = self.samples
        if len(suspects) > _FEW:
            if (known := self._narrowed.get((describe, wanted))) is not None:
                return known
            if describe not in self._indexes:
                self._indexes[describe] = _Index(self.samples, describe)
            suspects = self._indexes[describe].suspects(wanted)
        found = [sample for sample in suspects if not wanted.isdisjoint(describe(sample))]
        if len(suspects) <= _FEW:
            return Candidates(found)
        # A costly answer is kept, and with it the indexes that later narrow it further.
        self._narrowed[describe, wanted] = Candidates(array("I", found))
        return self._narrowed[describe, wanted]


class _Index:
    """Sorts samples into buckets by the hashes of their texts. It takes a tenth of the memory of a dict of texts."""

    def __init__(self, samples: Sequence[int], describe: Describe) -> None:
        hashes, owners = array("I"), array("I")
        for sample in samples:
            for text in describe(sample):
                hashes.append(hash(text) & _LOW_BITS)
                owners.append(sample)
        self._bucket_count = len(owners) + 1
        buckets = np.asarray(hashes) % self._bucket_count
        self._samples = array("I", np.asarray(owners)[np.argsort(buckets)].tobytes())
        # Counting each sample one bucket later makes the running sum the start of each bucket.
        sizes = np.bincount(buckets + 1, minlength=self._bucket_count + 1)
        self._starts = array("I", np.cumsum(sizes, dtype=np.uintc).tobytes())

    def suspects(self, texts: Iterable[str]) -> list[int]:
        """Returns every sample that has one of the texts, and those that only share a bucket with one."""
        found: set[int] = set()
        for text in texts:
            bucket = (hash(text) & _LOW_BITS) % self._bucket_count
            found.update(self._samples[self._starts[bucket] : self._starts[bucket + 1]])
        return sorted(found)
