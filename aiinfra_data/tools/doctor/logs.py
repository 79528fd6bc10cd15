"""Finds the well-known errors in a training log, and gives their causes."""

import re
from collections.abc import Iterable

from aiinfra_data.tools.doctor.checks import Check

_KNOWN = {
    "out of memory": (
        r"cannot allocate memory|can't allocate memory|\bMemoryError|oom[-_]kill|out of memory: kill|OOMKilled",
        "The host's memory, or its cgroup's, ran out. Each worker holds its batches and, as Python touches them, "
        "a copy of the dataset's lists. Lower num_workers, window and prefetch, or raise the job's limit.",
    ),
    "worker's bus error": (
        r"bus error|SIGBUS|insufficient shared memory|unable to (?:write to file|allocate shared memory).*torch_",
        "/dev/shm, through which workers hand batches over, is full. "
        "Use `docker run --shm-size 8g`, or in Kubernetes an emptyDir with medium Memory; or lower num_workers.",
    ),
    "worker killed": (
        r"worker \(pid.*killed by signal: Killed|worker \(pid\(s\).*exited unexpectedly|Signal 9 \(SIGKILL\)",
        "Most often the kernel ended it for lack of memory: `dmesg -T | grep -i oom` shows. Lower num_workers and "
        "window, or raise the job's limit. With num_workers=0, any other cause shows its own error.",
    ),
    "too many open files": (
        r"too many open files|received 0 items of ancdata",
        "Each tensor from a worker holds a descriptor until it is freed. Run `ulimit -n 65536`, and clone any "
        "batch that you keep.",
    ),
    "NCCL refused": (
        r"(?:nccl|c10d|gloo|socket\w*connect|TCPStore).*(?:connection refused|no route to host|unreachable)",
        "A rank cannot reach another. Check MASTER_ADDR, MASTER_PORT and the firewall, and name the interface with "
        "NCCL_SOCKET_IFNAME. `aiinfra doctor` under the same launcher tries it in seconds.",
    ),
    "NCCL timed out": (
        r"collective operation timeout|(?:nccl|gloo).*(?:timed out|timeout (?:at|in|on)\b)",
        "A rank never reached a collective: it had fewer batches, was waiting for data, or died. Look for an earlier "
        "error on any rank. ShardLoader gives all ranks equal steps, unless remainder is 'keep'.",
    ),
    "HDF5": (
        r"HDF5-DIAG",
        "An HDF5 file was opened before workers forked, is locked, or is cut short. Open it in each worker, and on "
        "NFS set HDF5_USE_FILE_LOCKING=FALSE; or pack it once: aiinfra-pack FILE.h5",
    ),
}
_SHOWN, _SHOWN_AFTER_MATCH = 160, 20  # These count characters.


def explain_log(lines: Iterable[str]) -> list[Check]:
    """Returns the errors in the order of their first appearance, since later ones tend to follow from the first."""
    patterns = {name: re.compile(pattern, re.I) for name, (pattern, _) in _KNOWN.items()}
    found: dict[str, Check] = {}
    for number, line in enumerate(lines, 1):
        for name, pattern in patterns.items():
            if name not in found and (match := pattern.search(line[:4000])):
                start = max(0, match.end() + _SHOWN_AFTER_MATCH - _SHOWN)
                excerpt = line[start : start + _SHOWN].strip()
                _, remedy = _KNOWN[name]
                found[name] = Check(name, "fail", f"line {number:,}: {excerpt}", remedy)
    return list(found.values())
