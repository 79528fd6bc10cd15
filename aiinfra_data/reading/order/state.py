"""Where a reader is in its epochs, and that position as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiinfra_data.errors import DatasetError, UsageError
from aiinfra_data.reading.order.v1 import ORDER_VERSION, RankLayout, Stage


class Position(NamedTuple):
    epoch: int = 0
    stages: tuple[Stage, ...] = ()
    """Each layout used so far in this epoch, with the steps that it delivered."""

    def under(self, layout: RankLayout) -> "Position":
        """The same position, with a last stage that has this layout."""
        stages = tuple(stage for stage in self.stages if stage.steps)
        return Position(self.epoch, stages if stages and stages[-1].layout == layout else (*stages, Stage(layout, 0)))

    def after(self, steps: int) -> "Position":
        if not steps:
            return self
        layout, done = self.stages[-1]
        return Position(self.epoch, (*self.stages[:-1], Stage(layout, done + steps)))

    def to_json(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "layouts": [{**layout._asdict(), "steps": steps} for layout, steps in self.stages]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Position":
        stages = tuple(
            Stage(RankLayout(*(entry[name] for name in RankLayout._fields)), entry["steps"])
            for entry in stored["layouts"]
        )
        least = [(stored["epoch"], 0), *((steps, 0) for _, steps in stages)]
        least += [(number, 1) for layout, _ in stages for number in layout[:4]]
        if not all(isinstance(number, int) and number >= bound for number, bound in least):
            raise ValueError("a count is out of range")
        return cls(stored["epoch"], stages)


@dataclass
class Pass:
    """One iteration: where it began, and how many steps it has handed out."""

    start: Position
    steps: int = 0


class Identity(NamedTuple):
    """What must be the same for a position to mean the same."""

    fingerprint: str
    seed: int
    shuffle: bool
    parts: int


def save_state(identity: Identity, position: Position) -> dict[str, Any]:
    return {"order_version": ORDER_VERSION, **identity._asdict(), **position.to_json()}


def load_state(state: Mapping[str, Any], identity: Identity, url: str) -> Position:
    try:
        if state["order_version"] > ORDER_VERSION:
            raise DatasetError(
                f"The state has order version {state['order_version']}; this aiinfra-data knows up to {ORDER_VERSION}.",
                "Upgrade aiinfra-data.",
            )
        saved, position = Identity(*(state[name] for name in Identity._fields)), Position.from_json(state)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"This is not a reader's state: {error!r}.", "Pass what state_dict() returned.") from None
    advice = "To start an epoch afresh instead, call set_epoch()."
    if saved.fingerprint != identity.fingerprint:
        raise DatasetError(
            f"The state is of another dataset (fingerprint {saved.fingerprint}) than {url} ({identity.fingerprint}).",
            f"Open the dataset and split that it was saved with. {advice}",
        )
    if saved.parts != identity.parts and any(stage.steps for stage in position.stages):
        raise UsageError(
            f"The state is from mid-epoch with the data in {saved.parts} parts, and {url} is one of {identity.parts}.",
            f"Finish the epoch on as many nodes as before. {advice}",
        )
    for name, was, now in (("seed", saved.seed, identity.seed), ("shuffle", saved.shuffle, identity.shuffle)):
        if was != now:
            raise UsageError(
                f"The state was saved with {name}={was}, and this reader has {name}={now}.", f"Use the same. {advice}"
            )
    return position
