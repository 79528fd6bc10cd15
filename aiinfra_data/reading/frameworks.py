"""What the reader must know of torch and Accelerate, without importing either."""

import sys
from typing import Any, NamedTuple

from aiinfra_data.errors import UsageError


class Worker(NamedTuple):
    number: int
    total: int


def current_worker() -> Worker | None:
    """None outside a DataLoader's worker process."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return Worker(worker.id, worker.num_workers) if worker else None


class IterableForTorch:
    """Counts as torch's IterableDataset, whether torch is imported before or after."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # `isinstance` asks for this attribute, which is the last moment to register.
        if dataset_class := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
            dataset_class.register(IterableForTorch)
        return type(self)


def refuse_second_sharding(world: int) -> None:
    """Accelerate's prepared loaders divide what they read among the ranks again, and the rest is silently lost."""
    frame: Any = sys._getframe() if world > 1 and "accelerate" in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            raise UsageError(
                f"Accelerate would shard this reader a second time, and train on 1/{world} of the data.",
                "Use aiinfra_data.torch.ShardLoader, which prepare() leaves alone, or do not prepare the loader.",
            )
        frame = frame.f_back
