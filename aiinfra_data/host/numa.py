"""Keeps a worker's CPUs and memory on the NUMA node of its GPU."""

import ctypes
import os
import platform
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from aiinfra_data.host.machine import read_text

SYSFS = Path("/sys")
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "ppc64le": 261}
_PREFERRED = 1  # Under MPOL_BIND, a full node would have the worker killed instead of spilling over.
_LEAST_SHARE = 0.75


class Binding(NamedTuple):
    node: int
    cpus: frozenset[int]


def parse_cpu_list(text: str) -> frozenset[int]:
    ranges = (part.split("-") for part in text.split(",") if part)
    return frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))


def node_cpus(sysfs: Path = SYSFS) -> dict[int, frozenset[int]]:
    nodes = sorted((sysfs / "devices/system/node").glob("node[0-9]*"))
    return {int(node.name[4:]): parse_cpu_list(read_text(node / "cpulist")) for node in nodes}


def device_node(pci_address: str, sysfs: Path = SYSFS) -> int | None:
    text = read_text(sysfs / "bus/pci/devices" / pci_address.lower() / "numa_node")
    return int(text) if text.isdecimal() else None


def choose_binding(pci_address: str, allowed: Set[int], sysfs: Path = SYSFS, *, workers: int = 1) -> Binding | None:
    """Returns None where there is nothing to gain, or where too few of the allowed CPUs are near the GPU.

    Each worker needs a CPU. Other ranks may have the same CPUs, so the node must also hold about its share of them.
    """
    nodes, node = node_cpus(sysfs), device_node(pci_address, sysfs)
    if len(nodes) < 2 or node is None or not (cpus := nodes.get(node, frozenset()) & allowed):
        return None
    even_share = len(allowed) / sum(bool(each & allowed) for each in nodes.values())
    return Binding(node, frozenset(cpus)) if len(cpus) >= max(workers, _LEAST_SHARE * even_share) else None


def bind(binding: Binding) -> bool:
    """Binds this thread and those it starts. Says whether memory was bound too, which containers may forbid."""
    os.sched_setaffinity(0, binding.cpus)
    if platform.machine() not in _SET_MEMPOLICY:
        return False
    mask = (ctypes.c_ulong * (binding.node // 64 + 1))()
    mask[-1] = 1 << binding.node % 64
    arguments = (ctypes.c_long(_SET_MEMPOLICY[platform.machine()]), ctypes.c_long(_PREFERRED), mask)
    return bool(ctypes.CDLL(None).syscall(*arguments, ctypes.c_ulong(64 * len(mask) + 1)) == 0)
