"""Holds all that the reader knows of torch, Accelerate and Lightning. It imports none of them."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from aiinfra_data.errors import UsageError


class Worker(NamedTuple):
    number: int
    total: int


def current_worker() -> Worker | None:
    """Returns the DataLoader worker that this process is, or None if it is not one."""
    torch_data = sys.modules.get("torch.utils.data")
    worker = torch_data.get_worker_info() if torch_data else None
    return Worker(worker.id, worker.num_workers) if worker else None


class IterableForTorch:
    """Makes a DataLoader take a subclass for an IterableDataset, whether torch is imported before or after it.

    Inheriting from IterableDataset would import torch, which takes seconds. So the class registers as a virtual
    subclass instead. It does so when `isinstance` asks for `__class__`, since torch has been imported by then.
    """

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data and hasattr(torch_data, "IterableDataset"):  # It is missing while torch is being imported.
            torch_data.IterableDataset.register(IterableForTorch)
        return type(self)


class LeftAloneByAccelerate:
    """Makes Accelerate's `prepare` hand a DataLoader back as it is. Accelerate has no public way to ask for that."""

    _is_accelerate_prepared = True


def refuse_second_sharding(world: int) -> None:
    """Fails if the caller is a loader that Accelerate has prepared.

    Such a loader divides what it reads among the ranks again, and silently drops the rest. It leaves no mark on the
    dataset that it wraps, so only the call stack shows it.
    """
    if world == 1 or "accelerate" not in sys.modules:
        return
    if any(module == "accelerate.data_loader" for module, _ in _callers()):
        raise UsageError(
            f"Accelerate would shard this reader a second time, and train on 1/{world} of the data.",
            "Use aiinfra_data.torch.ShardLoader, which prepare() leaves alone, or do not prepare the loader.",
        )


def lightning_is_validating() -> bool:
    """Says whether the caller is Lightning's validation, which calls a loader just as its training does."""
    return any(module.endswith(".loops.evaluation_loop") for module, _ in _callers())


def refuse_early_end_by_lightning(*, steps_left: int, steps_in_epoch: int) -> None:
    """Fails if the caller is Lightning's training, and would end the epoch before these steps are taken.

    Lightning restores its own count of batches, and ends the epoch when that reaches the loader's length. It tells the
    loader nothing of this, so only the call stack shows the count.
    """
    loops = [(module, frame) for module, frame in _callers() if "lightning" in module and ".loops." in module]
    askers = [module for module, _ in loops if not module.endswith(".fetchers")]
    if not askers or not askers[0].endswith(".training_epoch_loop"):
        return
    fetcher = loops[0][1].f_locals.get("self")
    counted, length = getattr(fetcher, "fetched", 0), getattr(fetcher, "length", None)
    if length == steps_in_epoch and counted + steps_left > steps_in_epoch:
        raise UsageError(
            f"Lightning has counted {counted} of this epoch's {steps_in_epoch} batches, but {steps_left} are left, so "
            "it would end the epoch early.",
            "Keep the checkpoint's batch size and number of ranks, or resume from one saved at an epoch's end.",
        )


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Yields each frame of the call stack with its module's name, innermost first."""
    frame = inspect.currentframe()
    while frame:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back
