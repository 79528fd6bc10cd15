"""A part is one node's share of a split that is too large for its disk. The N parts have equal sample counts."""

import re
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.manifest import METADATA
from aiinfra_data.errors import UsageError
from aiinfra_data.host.launchers import Rank, detect_node, slurm_node, slurm_place_on_node

PART_FILE = f"{METADATA}/part.json"


class Part(NamedTuple):
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def pieces(self, first_ids: Ints) -> tuple[Ints, Ints]:
        """Returns two arrays: for each shard, the first id and the count of its samples that are in this part."""
        samples = int(first_ids[-1])
        bounds = np.clip(first_ids, samples * self.number // self.total, samples * (self.number + 1) // self.total)
        return bounds[:-1], np.diff(bounds)

    def unevenness(self, first_ids: Ints) -> tuple[int, int]:
        """Returns how many samples fewer than this one the smallest part has, and how many more the largest."""
        samples, own = int(first_ids[-1]), int(self.pieces(first_ids)[1].sum())
        return own - samples // self.total, ceil_div(samples, self.total) - own

    def rank_within(self, rank: Rank, url: str) -> Rank:
        """Returns the rank among those of this node. Refuses where two nodes might be reading one part."""
        ranks, spare = divmod(rank.world, self.total)
        on_own_node = slurm_node() == self
        place = slurm_place_on_node(rank) if on_own_node else None
        if spare or (place or 0) >= ranks:
            raise UsageError(
                f"{url} is part {self}, which needs the same number of ranks on {self.total} nodes; "
                f"the world size is {rank.world}.",
                "Stage with the --part that fits this job, or pass rank= and world_size=.",
            )
        if not on_own_node and rank.number // ranks != self.number:
            raise UsageError(
                f"Rank {rank.number} of {rank.world} must read part {rank.number // ranks}/{self.total}, "
                f"and {url} is part {self}.",
                "Stage with --part auto under the same launcher, or give torchrun this node's --node-rank.",
            )
        return Rank(rank.number % ranks if place is None else place, ranks)


WHOLE = Part(0, 1)


def parse_part(given: str | tuple[int, int] | None) -> Part:
    if given is None:
        return WHOLE
    if given == "auto":
        if not (node := detect_node()):
            raise UsageError("Neither torchrun nor SLURM says which node this is.", "Give --part as I/N.")
        given = node
    text = given if isinstance(given, str) else "/".join(map(str, given))
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--part is {text!r}.", "Write I/N with I from 0 to N-1, such as 0/4, or auto.")
    return Part(int(match[1]), int(match[2]))
