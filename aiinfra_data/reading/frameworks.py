"""Holds all that the reader knows of torch and Accelerate. It imports neither, so a reader works without them."""

import inspect
import sys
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
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            raise UsageError(
                f"Accelerate would shard this reader a second time, and train on 1/{world} of the data.",
                "Use aiinfra_data.torch.ShardLoader, which prepare() leaves alone, or do not prepare the loader.",
            )
        frame = frame.f_back
