"""Checks the memory, the limits that DataLoader workers run into, and NUMA."""

import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.host.machine import cgroup_memory_limit, kernel_figures, read_text
from aiinfra_data.host.numa import device_node, node_cpus, parse_cpu_list
from aiinfra_data.tools.doctor.checks import Check, judged

_LEAST_AVAILABLE = 0.2
_MOST_SWAPPED = 0.01  # This is a share of the memory. A little idle swap does no harm.
_WORKER_MEMORY = 512 * MB  # It holds Python, torch, and a share of the default window and prefetch.
_WORKER_SHM = 2 * 256 * 3 * 224 * 224 * 4  # A worker runs two batches ahead, each of 256 float pictures.
_WORKER_FILES = 256  # Each tensor on its way holds a descriptor.
_GPU_CLASSES, _GPU_VENDORS = ("0x0300", "0x0302", "0x0380", "0x1200"), ("0x10de", "0x1002")


def check_memory(workers: int, root: Path = Path("/")) -> Iterator[Check]:
    """`workers` counts those of all ranks on this node."""
    figures = kernel_figures(root / "proc/meminfo")
    if "MemAvailable" in figures:
        yield from _memory_in_use(figures)
        limit, needed = cgroup_memory_limit(), (workers + 1) * _WORKER_MEMORY
        found = f"{format_size(limit) if limit else 'none'}; {workers} workers need about {format_size(needed)}"
        remedy = "Raise it (docker --memory, sbatch --mem, limits.memory), or lower num_workers and window."
        yield judged("cgroup limit", not limit or limit >= needed, found, remedy, (limit, needed) if limit else None)
    else:
        yield from (Check(name, "not run", "no /proc/meminfo") for name in ("available memory", "swap", "cgroup limit"))
    yield _shared_memory(workers, root / "dev/shm")
    files, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], workers * _WORKER_FILES
    found = f"the limit is {files:,}; {workers} workers may need {needed:,}"
    enough = files == resource.RLIM_INFINITY or files >= needed
    yield judged("open files", enough, found, "Run `ulimit -n 65536` before training.", (files, needed))
    yield from _numa(root)


def _memory_in_use(figures: dict[str, int]) -> Iterator[Check]:
    total, swapped = figures["MemTotal"], figures.get("SwapTotal", 0) - figures.get("SwapFree", 0)
    share = figures["MemAvailable"] / total
    yield judged(
        "available memory",
        share >= _LEAST_AVAILABLE,
        f"{share:.0%} of {format_size(total)} (fit from {_LEAST_AVAILABLE:.0%})",
        "Stop what holds it (`ps aux --sort=-rss | head`), or lower num_workers, window and prefetch.",
        (share, _LEAST_AVAILABLE),
    )
    yield judged(
        "swap",
        swapped <= _MOST_SWAPPED * total,
        f"{format_size(swapped)} in use (fit up to {format_size(_MOST_SWAPPED * total)})",
        "Free some memory, then run `sudo swapoff -a`: a swapped worker stalls every rank.",
        (swapped, _MOST_SWAPPED * total),
    )


def _shared_memory(workers: int, folder: Path) -> Check:
    if not folder.is_dir():
        return Check("/dev/shm", "not run", "this system has none")
    free, needed = shutil.disk_usage(folder).free, workers * _WORKER_SHM
    return judged(
        "/dev/shm",
        free >= needed,
        f"{format_size(free)} free; {workers} workers may need {format_size(needed)}",
        "Use `docker run --shm-size 8g`, or in Kubernetes an emptyDir with medium Memory; or lower num_workers.",
        (free, needed),
    )


def _numa(root: Path) -> Iterator[Check]:
    sysfs = root / "sys"
    nodes = node_cpus(sysfs)
    status = dict(line.split(":", 1) for line in read_text(root / "proc/self/status").splitlines() if ":" in line)
    if not nodes or "Cpus_allowed_list" not in status:
        yield Check("NUMA", "not run", "the system does not show its nodes")
        return
    cpus, memory = status["Cpus_allowed_list"].strip(), status.get("Mems_allowed_list", "0").strip()
    how_many = "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"
    yield Check("NUMA", "info", f"{how_many}; this process may use CPUs {cpus} and the memory of {memory}")
    gpus = [
        device.name
        for device in sorted(sysfs.glob("bus/pci/devices/*"))
        if read_text(device / "class").startswith(_GPU_CLASSES) and read_text(device / "vendor") in _GPU_VENDORS
    ]
    if not gpus:
        yield Check("GPU's node", "not run", "no GPU was found")
    for gpu in gpus:
        node = 0 if len(nodes) == 1 else device_node(gpu, sysfs)
        if node is None:
            yield Check("GPU's node", "not run", f"the firmware does not say where {gpu} is")
            continue
        usable = len(nodes.get(node, frozenset()) & parse_cpu_list(cpus))
        own_memory = node in parse_cpu_list(memory)
        found = f"{gpu} is on node {node}; this process may use {usable} of its CPUs"
        if not own_memory:
            found += ", not its memory"
        yield judged(
            "GPU's node",
            bool(usable) and own_memory,
            found,
            "If the job uses this GPU, give it that node (srun --gres-flags=enforce-binding, docker --cpuset-cpus).",
            otherwise="warn",  # It may be another job's GPU.
        )
