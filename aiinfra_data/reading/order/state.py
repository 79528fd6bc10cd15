"""Writes and parses a saved state. docs/format.md fixes the keys, so they never follow the names of attributes."""

from collections.abc import Mapping
from typing import Any, get_args

from aiinfra_data.errors import ChangedError, DatasetError, UsageError
from aiinfra_data.reading.order.position import Identity, Position
from aiinfra_data.reading.order.v1 import ORDER_VERSION, Arrangement, Leg, Remainder

FINISHED = "finished"
"""Marks a state whose steps have used up its epoch. That could not be worked out once the dataset has changed."""
_AFRESH = "To start an epoch afresh instead, call set_epoch()."


def save_state(identity: Identity, position: Position, *, finished: bool = False) -> dict[str, Any]:
    """Returns a state of the lowest order version that can express it."""
    is_plain = not identity.selection and not any(_needs_version_2(leg.arrangement) for leg in position.legs)
    return {
        **({"order_version": 1} if is_plain else {"order_version": 2, "selection": identity.selection}),
        "fingerprint": identity.fingerprint,
        **({} if identity.packed_as == identity.fingerprint else {"packed_as": identity.packed_as}),
        "seed": identity.seed,
        "shuffle": identity.shuffle,
        "parts": identity.parts,
        **encode_position(position),
        **({FINISHED: True} if finished else {}),
    }


def _needs_version_2(arrangement: Arrangement) -> bool:
    return bool(arrangement.remainder == "pad" or arrangement.bucket_by or arrangement.source_windows)


def encode_position(position: Position) -> dict[str, Any]:
    layouts = [
        {
            "world": arrangement.world,
            "workers": arrangement.workers,
            "batch": arrangement.batch,
            "window": arrangement.window,
            "balance": arrangement.balance,
            "remainder": arrangement.remainder,
            "whole_shards": arrangement.whole_shards,
            "drop_last": arrangement.drop_last,
            **({"bucket_by": arrangement.bucket_by} if arrangement.bucket_by else {}),
            **({"source_windows": list(arrangement.source_windows)} if arrangement.source_windows else {}),
            "steps": steps,
        }
        for arrangement, steps in position.legs
    ]
    return {"epoch": position.epoch, "layouts": layouts}


def decode_position(stored: Mapping[str, Any]) -> Position:
    return Position(_count(stored, "epoch", least=0), tuple(map(_decode_leg, stored["layouts"])))


def _decode_leg(stored: Mapping[str, Any]) -> Leg:
    if stored["remainder"] not in get_args(Remainder):
        raise ValueError(f"remainder is {stored['remainder']!r}")
    arrangement = Arrangement(
        world=_count(stored, "world", least=1),
        workers=_count(stored, "workers", least=1),
        batch=_count(stored, "batch", least=1),
        window=_count(stored, "window", least=1),
        balance=stored["balance"],
        remainder=stored["remainder"],
        whole_shards=stored["whole_shards"],
        drop_last=stored["drop_last"],
        bucket_by=stored.get("bucket_by"),
        source_windows=tuple(stored.get("source_windows", ())),
    )
    return Leg(arrangement, _count(stored, "steps", least=0))


def _count(stored: Mapping[str, Any], key: str, least: int) -> int:
    number = stored[key]
    if not isinstance(number, int) or number < least:
        raise ValueError(f"{key} is {number!r}")
    return number


def _parse(state: Mapping[str, Any]) -> tuple[Identity, Position]:
    identity = Identity(
        fingerprint=state["fingerprint"],
        seed=state["seed"],
        shuffle=state["shuffle"],
        parts=state["parts"],
        selection=state["selection"] if state["order_version"] > 1 else None,
    )
    return identity, decode_position(state)


def load_state(state: Mapping[str, Any], identity: Identity, url: str) -> Position:
    """Returns the saved position, or fails if it would mean something else to this reader."""
    try:
        if state["order_version"] > ORDER_VERSION:
            raise DatasetError(
                f"The state has order version {state['order_version']}; this aiinfra-data knows up to {ORDER_VERSION}.",
                "Upgrade aiinfra-data.",
            )
        saved, position = _parse(state)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"This is not a reader's state: {error!r}.", "Pass what state_dict() returned.") from None
    if saved.fingerprint == identity.fingerprint:
        _require_same_samples(saved, identity, position, url)
    else:
        _require_earlier_dataset(state, saved, identity, url)
        _require_end_of_epoch(state, position, url)
    for name, old, new in (("seed", saved.seed, identity.seed), ("shuffle", saved.shuffle, identity.shuffle)):
        if old != new:
            raise UsageError(
                f"The state was saved with {name}={old}, and this reader has {name}={new}.", f"Use the same. {_AFRESH}"
            )
    return position


def _require_earlier_dataset(state: Mapping[str, Any], saved: Identity, identity: Identity, url: str) -> None:
    """A change gives every view and mix another checksum, so those cannot be compared across one."""
    if identity.descends_from(saved):
        return
    if state.get("packed_as") == identity.packed_as:
        raise DatasetError(
            f"The state was saved after the dataset was changed, and {_in_sentence(url)} lacks that change.",
            f"Stage the dataset again, or open the copy that the state was saved with. {_AFRESH}",
        )
    raise DatasetError(
        f"The state is of another dataset (fingerprint {saved.fingerprint}) than {url} ({identity.fingerprint}).",
        f"Open the dataset and split that it was saved with. {_AFRESH}",
    )


def _require_end_of_epoch(state: Mapping[str, Any], position: Position, url: str) -> None:
    # A StatefulDataLoader's worker counts its steps apart, and cannot know whether the other workers have begun.
    has_begun = "worker" in state or any(leg.steps for leg in position.legs)
    if has_begun and not state.get(FINISHED):
        raise ChangedError(
            f"The state is from the middle of epoch {position.epoch}, and the dataset was changed after it was saved. "
            f"So it cannot say which samples of {_in_sentence(url)} are left to read.",
            "Resume from a checkpoint of an epoch's end, or finish the epoch on a copy from before the change. "
            f"Or leave this state out, and call set_epoch({position.epoch}) to read that epoch from its start.",
        )


def _in_sentence(name: str) -> str:
    return name.replace("The ", "the ", 1) if name.startswith(("The mix", "The view")) else name


def _require_same_samples(saved: Identity, identity: Identity, position: Position, url: str) -> None:
    if saved.selection != identity.selection:
        was, now = (each.selection or "the whole dataset" for each in (saved, identity))
        raise DatasetError(
            f"The state is of {was}, and this reader has {now}.",
            f"Choose the same samples, weights, shares, classes and number of samples as when it was saved. {_AFRESH}",
        )
    if saved.parts != identity.parts and any(leg.steps for leg in position.legs):
        raise UsageError(
            f"The state is from mid-epoch with the data in {saved.parts} parts, and {url} is one of {identity.parts}.",
            f"Finish the epoch on as many nodes as before. {_AFRESH}",
        )
