"""Holds all that the reader knows of torch, Accelerate, Lightning and timm. It imports none of them."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from aiinfra_data.errors import UsageError

_USE_SHARD_TRAINER = "In place of Hugging Face's Trainer, use aiinfra_data.torch.huggingface.ShardTrainer."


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
    """Fails if the caller is a loader that Accelerate has prepared, and samples would be lost.

    Such a loader divides what it reads among the ranks again, and silently drops the rest. It leaves no mark on the
    dataset that it wraps, so only the call stack shows it. On one rank it is sound, unless Hugging Face's Trainer
    relies on its length, which is too low with several workers.
    """
    if "accelerate" not in sys.modules:
        return
    loaders = [frame.f_locals.get("self") for module, frame in _callers() if module == "accelerate.data_loader"]
    is_trainer = bool(loaders) and any(module == "transformers.trainer" for module, _ in _callers())
    if loaders and world > 1:
        raise UsageError(
            f"Accelerate would shard this reader a second time, and train on 1/{world} of the data.",
            _USE_SHARD_TRAINER
            if is_trainer
            else "Use aiinfra_data.torch.ShardLoader, which prepare() leaves alone, or do not prepare the loader.",
        )
    if is_trainer and getattr(loaders[0], "num_workers", 0) > 1 and not _trainer_is_evaluating():
        raise UsageError(
            "Each worker would end with a short batch, so Trainer would end the epoch before the last samples.",
            _USE_SHARD_TRAINER,
        )


def _trainer_is_evaluating() -> bool:
    return any(frame.f_code.co_name == "evaluation_loop" for _, frame in _callers())


def refuse_skipping_by_accelerate() -> None:
    """Fails if the caller is `skip_first_batches`, which is about to put a plain DataLoader in a ShardLoader's place.

    That one would divide the epoch in another way, so the batches that it skips are not those that were trained on.
    """
    if "accelerate" in sys.modules and any(
        module == "accelerate.data_loader" and frame.f_code.co_name == "skip_first_batches"
        for module, frame in _callers()
    ):
        raise UsageError(
            "Accelerate's skip_first_batches would repeat some of a ShardLoader's samples, and lose others.",
            "Call accelerator.register_for_checkpointing(loader), so that load_state() resumes it, and skip nothing. "
            + _USE_SHARD_TRAINER,
        )


def timm_is_prefetching() -> bool:
    """Says whether the caller is timm's PrefetchLoader, which hands a batch on only when it has asked for the next."""
    return any(module == "timm.data.loader" for module, _ in _callers())


def fabric_is_counting() -> bool:
    """Says whether the caller is Fabric's wrapper of a loader, which announces its count of passes as the epoch."""
    return any(
        module.endswith("fabric.wrappers") and frame.f_code.co_name == "__iter__" for module, frame in _callers()
    )


def lightning_is_fitting() -> bool:
    """Says whether the caller is Lightning's `fit`."""
    return any(module.endswith(".loops.fit_loop") for module, _ in _callers())


def lightning_is_predicting() -> bool:
    """Says whether the caller is Lightning's `predict`."""
    return any(module.endswith(".loops.prediction_loop") for module, _ in _callers())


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
            "Keep the checkpoint's batch size and number of ranks, or resume from one saved at an epoch's end. "
            "If the dataset has grown, that must be from on_train_epoch_end or on_validation_end.",
        )


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Yields each frame of the call stack with its module's name, innermost first."""
    frame = inspect.currentframe()
    while frame:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back
