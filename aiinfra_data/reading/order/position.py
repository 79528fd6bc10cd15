"""Says where a reader is in its epochs."""

from operator import contains
from typing import NamedTuple

from aiinfra_data.reading.order.v1 import Arrangement, Leg


class Position(NamedTuple):
    """An epoch, and each arrangement that was used in it so far with the steps that it delivered."""

    epoch: int = 0
    legs: tuple[Leg, ...] = ()

    def under(self, arrangement: Arrangement) -> "Position":
        """Returns the same position, with a last leg that has this arrangement."""
        legs = tuple(leg for leg in self.legs if leg.steps)
        if not legs or legs[-1].arrangement != arrangement:
            legs = (*legs, Leg(arrangement, 0))
        return Position(self.epoch, legs)

    def after(self, steps: int) -> "Position":
        """Returns the position that is this many steps further along the last leg."""
        if not steps:
            return self
        arrangement, done = self.legs[-1]
        return Position(self.epoch, (*self.legs[:-1], Leg(arrangement, done + steps)))


class Identity(NamedTuple):
    """Holds what must be the same in two readers for a position to mean the same in both."""

    fingerprint: str
    seed: int
    shuffle: bool
    parts: int
    selection: str | None = None
    """Names the view or the mix. It is None for a whole dataset."""
    lineages: tuple[tuple[str, ...], ...] = ()
    """Holds all fingerprints that each dataset has had, oldest first."""

    @property
    def packed_as(self) -> str:
        """Returns the fingerprint from before any change."""
        return "+".join(lineage[0] for lineage in self.lineages)

    def descends_from(self, saved: "Identity") -> bool:
        """Says whether each dataset is the saved one, or what changes have made of that."""
        fingerprints = str(saved.fingerprint).split("+")
        return len(fingerprints) == len(self.lineages) and all(map(contains, self.lineages, fingerprints))
