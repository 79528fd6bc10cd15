"""Defines `ShardTrainer`. This module alone imports transformers, and holds all the private names that we use of it."""

import copy
import math
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import recursively_apply
from transformers import Trainer, TrainerCallback, TrainerState
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

from aiinfra_data.dataset.fields import PADDING, Sample
from aiinfra_data.errors import ChangedError, UsageError, first_line
from aiinfra_data.reading.reader import ShardReader
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.torch.loader import ShardLoader

__all__ = ["ShardTrainer"]

_HOOKS = (
    "get_resumed_dataloader",
    "set_initial_training_values",
    "_init_training_state",
    "_get_collator_with_removed_columns",
)


class ShardTrainer(Trainer):
    """Is Hugging Face's `Trainer` for a `train_dataset` or an `eval_dataset` that is a `ShardReader`.

    It takes the same arguments. Its checkpoints hold the position in the data, and resume on any number of ranks.
    Datasets of other kinds are left to `Trainer`.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        if missing := [name for name in _HOOKS if not hasattr(Trainer, name)]:
            raise UsageError(
                f"This version of transformers lacks Trainer.{missing[0]}, which ShardTrainer needs.",
                "Install transformers 5.27.",
            )
        super().__init__(*arguments, **options)
        self._resumed_from: TrainerState | None = None
        self._first_epoch_and_batch: tuple[int, int] | None = None
        self.add_callback(ShardLoaderState())

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        """Trains from the start of epoch 0, or from the position in the checkpoint."""
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)  # type: ignore[no-untyped-call]
        self._resumed_from = TrainerState.load_from_json(str(Path(folder, "trainer_state.json"))) if folder else None
        return super().train(folder or resume_from_checkpoint, *arguments, **options)

    def get_train_dataloader(self) -> Any:
        """Returns a `ShardLoader` with the batch size and the `dataloader_` settings of the training arguments."""
        reader: Any = self.train_dataset
        if not _is_reader(reader):
            return super().get_train_dataloader()
        self._check_ranks(reader)
        if reader.world_size > 1 and reader.cursor().arrangement.remainder == "keep":
            raise UsageError(
                'With remainder="keep", some ranks could wait for a step that others never take.',
                'Train with remainder="drop" or "repeat".',
            )
        return ShardLoader(
            reader,
            self._train_batch_size,
            drop_last=self.args.dataloader_drop_last,
            collate_fn=self._get_collator_with_removed_columns(self.data_collator, description="training"),
            **self._loader_options(),
        )

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Moves the loader to where training starts, and counts the steps and the epochs that are left from there.

        `Trainer` works both out from its count of steps, which misleads if the ranks or the batch size have changed.
        """
        values = super().set_initial_training_values(args, dataloader)
        self._first_epoch_and_batch = None
        if not isinstance(dataloader, ShardLoader):
            return values
        _rewind(dataloader.reader)
        if self._resumed_from is None or args.ignore_data_skip:
            return values
        epochs, steps_in_epoch, *totals, max_steps = values
        batches_left = _resume(dataloader, self._resumed_from)
        epoch, group = dataloader.epoch, args.gradient_accumulation_steps
        # Trainer's groups of batches must start where it expects them, so it may be told of a few batches too many.
        self._first_epoch_and_batch = epoch, (len(dataloader) - batches_left) // group * group
        progress = (epoch + 1) * steps_in_epoch - math.ceil(batches_left / group)
        steps_taken = self._resumed_from.global_step
        steps_left = max_steps - (steps_taken if args.max_steps > 0 else progress)
        epochs = math.ceil((progress + steps_left) / steps_in_epoch) if steps_left > 0 else epoch
        return epochs, steps_in_epoch, *totals, steps_taken + steps_left

    def _init_training_state(self, *arguments: Any, **options: Any) -> tuple[int, int]:
        by_count = super()._init_training_state(*arguments, **options)
        return self._first_epoch_and_batch or by_count

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Skips nothing of a `ShardLoader`, which stands at the checkpoint's position already."""
        if isinstance(dataloader, ShardLoader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def num_examples(self, dataloader: Any) -> int:
        """Counts the samples of all ranks."""
        ranks = dataloader.reader.world_size if isinstance(dataloader, ShardLoader) else 1
        return super().num_examples(dataloader) * ranks

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """Returns a loader that gives each sample once, and the same batches in each evaluation."""
        datasets: Any = self.eval_dataset
        reader = datasets if eval_dataset is None else eval_dataset
        reader = datasets[reader] if isinstance(reader, str) else reader
        if not _is_reader(reader):
            return super().get_eval_dataloader(eval_dataset)
        self._check_ranks(reader)
        if reader.world_size > 1 and reader.cursor().arrangement.remainder != "pad":
            raise UsageError(
                "Trainer gathers in each step, so an exact evaluation needs equal steps and marked copies.",
                'Give remainder="pad" to the ShardReader for evaluation.',
            )
        for name in ("batch_eval_metrics", "eval_use_gather_object"):
            if getattr(self.args, name):
                raise UsageError(f"{name} does not work with a ShardReader.", "Leave it out, or use a PackedDataset.")
        reader = copy.copy(reader)  # Training may be under way on the same reader.
        reader.transform = partial(_with_padding_mark, reader.transform)
        collator = self._get_collator_with_removed_columns(self.data_collator, description="evaluation")
        collate_fn = partial(_collate_without_padding, collator)
        return _EvaluationLoader(reader, self.args.eval_batch_size, collate_fn=collate_fn, **self._loader_options())

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        """Evaluates as `Trainer` does, but padding counts neither in the metrics nor in the loss."""
        if not isinstance(dataloader, _EvaluationLoader):
            return super().evaluation_loop(dataloader, *arguments, **options)
        gather, averages = self.gather_function, self.args.average_tokens_across_devices
        self.gather_function = partial(self._gather_real_rows, dataloader)
        # Each rank's loss is weighted by its real samples, so it must be the mean over that rank's own batch.
        self.args.average_tokens_across_devices = False
        try:
            output = super().evaluation_loop(dataloader, *arguments, **options)
        finally:
            self.gather_function, self.args.average_tokens_across_devices = gather, averages
        return output._replace(num_samples=int(self._gather_counts(dataloader.real_in_pass).sum()))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Refuses a reader, since `predict` returns rows that only the dataset's order ties to their samples."""
        if _is_reader(test_dataset):
            raise UsageError(
                "predict() would return its rows in an order that does not say which sample each is for.",
                "Give it a PackedDataset, so that row i is for sample i.",
            )
        return super().get_test_dataloader(test_dataset)

    def _check_ranks(self, reader: ShardReader) -> None:
        if self.get_sp_size() > 1:
            raise UsageError("Sequence parallelism does not work with a ShardReader.", "Use a PackedDataset.")
        ranks = self.args.world_size // self.get_tp_size() // self.get_cp_size()
        if reader.world_size != ranks:
            raise UsageError(
                f"The reader divides the data among {reader.world_size} ranks, but Trainer has {ranks} for it.",
                "Give ShardReader the data-parallel rank and world_size, or neither if no ranks share a model.",
            )

    def _loader_options(self) -> dict[str, Any]:
        args = self.args
        return {
            "num_workers": args.dataloader_num_workers,
            "pin_memory": args.dataloader_pin_memory and torch.cuda.is_available(),
            "persistent_workers": args.dataloader_persistent_workers,
            "prefetch_factor": args.dataloader_prefetch_factor,
            "multiprocessing_context": args.dataloader_multiprocessing_context,
            # Starting workers would otherwise draw from the model's random numbers, at other times in a resumed run.
            "generator": torch.Generator().manual_seed(hash((args.seed, args.process_index, self._steps_resumed()))),
        }

    def _steps_resumed(self) -> int:
        return self._resumed_from.global_step if self._resumed_from else 0

    def _gather_counts(self, count: int) -> Any:
        return self.accelerator.gather(torch.tensor([count], device=self.args.device))

    def _gather_real_rows(self, loader: "_EvaluationLoader", tensors: Any) -> Any:
        counts = self._gather_counts(loader.real_in_batch).tolist()

        def real_rows(gathered: torch.Tensor) -> torch.Tensor:
            return torch.cat([rows[:count] for rows, count in zip(gathered.chunk(len(counts)), counts, strict=True)])

        return recursively_apply(real_rows, self.accelerator.gather(self.accelerator.pad_across_processes(tensors)))


class ShardLoaderState(TrainerCallback, ExportableState):
    """Puts the loader's state into a checkpoint's trainer_state.json, under the name of this class."""

    position: dict[str, Any] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        state.stateful_callbacks.setdefault(type(self).__name__, {})  # A checkpoint of a plain Trainer lacks it.
        self.on_step_end(args, state, control, **parts)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        loader = parts["train_dataloader"]
        self.position = loader.state_dict() if isinstance(loader, ShardLoader) else None

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"position": self.position}}


class _EvaluationLoader(ShardLoader):
    """Reads epoch 0 in each pass, and counts the samples that are no padding."""

    real_in_batch = real_in_pass = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        _rewind(self.reader)
        self.real_in_pass = 0
        for batch, real in super().__iter__():
            self.real_in_batch = real
            self.real_in_pass += real
            yield batch


def _is_reader(dataset: Any) -> bool:
    if isinstance(dataset, ShardLoader):
        raise UsageError("ShardTrainer makes its own loaders.", "Give it the ShardReader.")
    return isinstance(dataset, ShardReader)


def _rewind(reader: ShardReader) -> None:
    reader.set_epoch(1)  # Setting the current epoch would keep a loaded position.
    reader.set_epoch(0)


def _resume(loader: ShardLoader, saved: TrainerState) -> int:
    """Moves the loader to the checkpoint's position, and returns the number of batches that its epoch has left."""
    callbacks: Any = saved.stateful_callbacks
    position = callbacks.get(ShardLoaderState.__name__, {}).get("attributes", {}).get("position")
    if position is None:
        raise UsageError(
            "The checkpoint holds no position in the data, since no ShardTrainer saved it from a ShardReader.",
            "Set ignore_data_skip=True to begin its epoch again.",
        )
    try:
        loader.load_state_dict(position)
    except ChangedError as error:
        advice = "Resume from a checkpoint of an epoch's end, or set ignore_data_skip=True to begin an epoch afresh."
        raise ChangedError(first_line(error), advice) from None
    if not loader.cursor().steps_in_pass:  # Fewer samples are left than there are ranks.
        loader.set_epoch(loader.epoch + 1)
    batches_left = loader.cursor().steps_in_pass
    if batches_left > len(loader):
        raise UsageError(
            f"{batches_left} batches of the epoch are left, but Trainer would end it after {len(loader)}.",
            "Keep the checkpoint's batch size and number of ranks, or resume from one saved at an epoch's end.",
        )
    return batches_left


def _with_padding_mark(transform: Transform | None, sample: Sample) -> tuple[bool, Any] | None:
    """Keeps the mark apart from the sample, since a transform or Trainer's removal of columns may drop it."""
    if not isinstance(sample, MutableMapping):
        raise UsageError(
            f"The dataset's transform returned a {type(sample).__name__}, which cannot carry the mark of padding.",
            "Let it return a dict, or give it to the ShardReader instead.",
        )
    is_padding = bool(sample.pop(PADDING, False))
    result = transform(sample) if transform else sample
    return None if result is None else (is_padding, result)


def _collate_without_padding(collator: Callable[[list[Any]], Any], marked: list[tuple[bool, Any]]) -> tuple[Any, int]:
    """Returns the batch and its count of real samples. One of padding alone stays, since each rank must take a step."""
    real = [sample for is_padding, sample in marked if not is_padding]
    return collator(real or [sample for _, sample in marked]), len(real)
