"""Measures what an epoch cost."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.host.machine import available_memory, kernel_figures, read_text
from aiinfra_data.reading.skipping import SkipCount

_GPU_INTERVAL = 1.0


@dataclass(frozen=True)
class EpochStats:
    """Holds this rank's figures for the current or last pass. What cannot be read on this machine is None.

    Attributes:
        epoch: The epoch that the pass reads.
        samples: The samples that the pass has handed out.
        seconds: The time since the pass began.
        mb_per_second: The rate at which shard bytes were handed out, taken at the dataset's mean sample size.
        wait_share: The share of the time that training waited for a batch, from 0 to 1.
        dropped: The samples that no rank gets in this epoch. For a staged part, only this node's ranks count.
        repeated: The samples that come a second time in this epoch, counted in the same way.
        worker_memory: The bytes of resident heap in all of this rank's workers.
        worker_memory_growth: The bytes by which that grew since the last pass, or else since the first batches.
        available_memory: The bytes of memory that are still available.
        io_wait: The share of the machine's CPU time that was spent waiting for I/O, from 0 to 1.
        gpu_utilisation: The share of the time that the GPU was busy, from 0 to 1. It needs nvidia-ml-py.
        read_share: The share of the workers' busy time in which they waited for bytes and checked them, from 0 to 1.
        transform_share: The share of it that the transform took.
        collate_share: The share of it in which samples were made into batches.
        skipped: The bad samples that `skip_bad` has replaced by others.
    """

    epoch: int
    samples: int
    seconds: float
    mb_per_second: float
    wait_share: float
    dropped: int
    repeated: int
    worker_memory: int | None
    worker_memory_growth: int | None
    available_memory: int
    io_wait: float | None
    gpu_utilisation: float | None
    read_share: float = 0.0
    transform_share: float = 0.0
    collate_share: float = 0.0
    skipped: int = 0

    def __str__(self) -> str:
        parts = [
            f"epoch {self.epoch}: {self.samples:,} samples in {self.seconds:.1f} s",
            f"{self.mb_per_second:,.0f} MB/s",
            f"waited for data {self.wait_share:.0%}",
            f"workers' time: reading {self.read_share:.0%}, transform {self.transform_share:.0%}",
            f"collation {self.collate_share:.0%}",
            f"dropped {self.dropped:,}",
            f"repeated {self.repeated:,}",
        ]
        if self.skipped:
            parts.append(f"skipped {self.skipped:,}")
        if self.worker_memory is not None:
            parts.append(
                f"worker memory {format_size(self.worker_memory)} ({(self.worker_memory_growth or 0) / MB:+.0f} MB)"
            )
        parts.append(f"available {format_size(self.available_memory)}")
        shares = {"I/O wait": self.io_wait, "GPU": self.gpu_utilisation}
        return ", ".join(parts + [f"{name} {share:.0%}" for name, share in shares.items() if share is not None])


class Work(NamedTuple):
    """Holds the seconds that a worker spent on each step of making batches."""

    read: float
    transform: float
    collate: float


class Meter:
    """Gathers the figures of one pass."""

    def __init__(
        self, epoch: int, sample_bytes: float, dropped: int, repeated: int, before: EpochStats | None, skips: SkipCount
    ) -> None:
        self.skips = skips
        self._epoch, self._sample_bytes, self._dropped, self._repeated = epoch, sample_bytes, dropped, repeated
        self._memory_before = before.worker_memory if before else None
        self._started = self._gpu_read = time.perf_counter()
        self._ticks = _cpu_ticks()
        self._samples, self._skipped, self._waited = 0, 0, 0.0
        self._work = Work(0.0, 0.0, 0.0)
        self._first_memory: dict[int, int] = {}
        self._memory: dict[int, int] = {}
        self._gpu: list[float] = []

    def record(self, samples: int, waited: float, worker: int, memory: int, work: Work, skipped: int) -> None:
        self._samples += samples
        self._skipped += skipped
        self._work = Work(*(total + more for total, more in zip(self._work, work, strict=True)))
        self._waited += waited
        self._first_memory.setdefault(worker, memory)
        self._memory[worker] = memory
        if time.perf_counter() - self._gpu_read > _GPU_INTERVAL:
            self._gpu_read = time.perf_counter()
            self._gpu += _gpu_utilisation()

    def stats(self) -> EpochStats:
        seconds = time.perf_counter() - self._started
        (waiting, total), (waiting_before, total_before) = _cpu_ticks(), self._ticks
        memory = sum(self._memory.values())
        memory_before = self._memory_before or sum(self._first_memory.values())
        busy = sum(self._work) or 1.0
        return EpochStats(
            epoch=self._epoch,
            samples=self._samples,
            seconds=seconds,
            mb_per_second=self._samples * self._sample_bytes / MB / seconds,
            wait_share=self._waited / seconds,
            dropped=self._dropped,
            repeated=self._repeated,
            worker_memory=memory or None,
            worker_memory_growth=memory - memory_before if memory else None,
            available_memory=available_memory(),
            io_wait=max(0, waiting - waiting_before) / (total - total_before) if total > total_before else None,
            gpu_utilisation=sum(self._gpu) / len(self._gpu) if self._gpu else None,
            read_share=self._work.read / busy,
            transform_share=self._work.transform / busy,
            collate_share=self._work.collate / busy,
            skipped=self._skipped,
        )


def own_memory() -> int:
    """Returns this process's resident heap, or 0 where it cannot be read."""
    return kernel_figures(Path("/proc/self/status")).get("RssAnon", 0)


def _cpu_ticks() -> tuple[int, int]:
    """Returns the machine's CPU ticks that were spent waiting for I/O, and those spent in all."""
    ticks = [int(word) for word in read_text(Path("/proc/stat")).split(maxsplit=9)[1:9]]
    return (ticks[4], sum(ticks)) if ticks else (0, 0)


def _gpu_utilisation() -> list[float]:
    try:
        return [torch.cuda.utilization() / 100] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    except Exception:  # It needs nvidia-ml-py, whose errors share no class with anything imported here.
        return []
