import os
import pty
import subprocess
import sys
from types import SimpleNamespace

import pytest

from aiinfra_data import ShardReader, UsageError
from aiinfra_data.host import launchers
from aiinfra_data.host.launchers import detect_rank
from aiinfra_data.host.numa import Binding, choose_binding
from tests.support import numbered_dataset, write_tree

SHELL = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_PTY_PORT=44263"


def variables(text):
    return dict(pair.split("=") for pair in text.split())


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("", (0, 1)),
        ("RANK=3 WORLD_SIZE=8 SLURM_PROCID=0 SLURM_NTASKS=2", (3, 8)),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4", (1, 4)),
        ("PMI_RANK=2 PMI_SIZE=3", (2, 3)),
        ("SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_NTASKS=8", (5, 8)),
        ("SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=8", (0, 1)),
        ("WORLD_SIZE=8 SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_NTASKS=8", (5, 8)),
        (SHELL, (0, 1)),
        (f"{SHELL} PMI_RANK=0 PMI_SIZE=8", (0, 1)),
        (f"{SHELL} PMI_RANK=0 PMI_SIZE=8 MPI_LOCALRANKID=0", (0, 8)),
        (f"{SHELL} RANK=0 WORLD_SIZE=2", (0, 2)),
        (f"{SHELL} SLURM_PROCID=3", (3, 8)),
        ("WORLD_SIZE=4 NODE_RANK=0 LOCAL_RANK=3", (3, 4)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4", (7, 8)),
    ],
)
def test_launchers(environment, expected):
    assert detect_rank(variables(environment)) == expected


@pytest.mark.parametrize(
    "environment",
    ["WORLD_SIZE=4", "RANK=2", "RANK=4 WORLD_SIZE=4", "RANK=a WORLD_SIZE=2", "WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=3"],
)
def test_a_rank_is_never_guessed(environment):
    with pytest.raises(UsageError, match="RANK"):
        detect_rank(variables(environment))


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM is Linux's")
@pytest.mark.parametrize(("connect", "world"), [(pty.openpty, 1), (os.pipe, 8)])
def test_an_srun_that_is_typed_in_slurms_terminal_has_all_its_ranks(connect, world):
    ends = connect()
    with subprocess.Popen(["sleep", "60"], stdin=ends[connect is pty.openpty]) as task:
        found = detect_rank(variables(f"{SHELL} SLURM_TASK_PID={task.pid}"))
        task.kill()
    for end in ends:
        os.close(end)
    assert found == (0, world)


def test_a_world_from_slurm_alone_is_noted_once(caplog):
    launchers._note_slurm_world.cache_clear()
    step = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_NTASKS=8"
    for quiet in (SHELL, f"{step} SLURM_PROCID=1", f"{step} SLURM_PROCID=0 RANK=0 WORLD_SIZE=8"):
        detect_rank(variables(quiet))
    assert not caplog.messages
    for _ in range(2):
        detect_rank(variables(f"{step} SLURM_PROCID=0"))
    assert ["rank 0 of 8" in message for message in caplog.messages] == [True]


def test_a_world_needs_a_rank():
    with pytest.raises(UsageError, match="Pass both"):
        ShardReader(numbered_dataset(9), world_size=2)


@pytest.mark.parametrize(
    ("nodes", "gpu_node", "allowed", "expected"),
    [
        (["0-3,8-11", "4-7,12-15"], "1", range(16), Binding(1, frozenset([4, 5, 6, 7, 12, 13, 14, 15]))),
        (["0-3", "4-7"], "1", [2, 3, 4, 5], Binding(1, frozenset([4, 5]))),
        (["0-3", "4-7"], "1", [3, 4], None),
        (["0-31", "32-63"], "1", range(17, 33), None),
        (["0-31", "32-63"], "1", range(20, 36), None),
        (["0-3", "4-7", "", ""], "1", range(1, 8), Binding(1, frozenset([4, 5, 6, 7]))),
        (["0-3", "4-7"], "1", [0, 1], None),
        (["0-3", "4-7"], "-1", range(8), None),
        (["0-7"], "0", range(8), None),
    ],
)
def test_a_worker_goes_to_the_node_of_its_gpu(nodes, gpu_node, allowed, expected):
    files = {f"devices/system/node/node{number}/cpulist": cpus for number, cpus in enumerate(nodes)}
    sysfs = write_tree("sys", files | {"bus/pci/devices/0000:af:00.0/numa_node": gpu_node})
    assert choose_binding("0000:AF:00.0", set(allowed), sysfs, workers=2) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="NUMA binding is Linux's")
@pytest.mark.parametrize(("rank", "device", "gpus", "bus"), [(0, 0, 8, 0), (3, 3, 8, 3), (3, 0, 1, 0), (3, 0, 8, None)])
def test_workers_are_bound_only_if_their_gpu_is_known(rank, device, gpus, bus, monkeypatch):
    from aiinfra_data.torch import loader

    cuda = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: device,
        device_count=lambda: gpus,
        get_device_properties=lambda number: SimpleNamespace(pci_domain_id=0, pci_bus_id=number, pci_device_id=0),
    )
    monkeypatch.setattr(loader, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(loader, "choose_binding", lambda address, allowed, workers: (address, workers))
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    assert loader._binding(4) == (None if bus is None else (f"0000:0{bus}:00.0", 4))


@pytest.mark.skipif(sys.platform != "linux", reason="NUMA binding is Linux's")
def test_the_kernel_sees_the_binding():
    cpu = min(os.sched_getaffinity(0))
    script = (
        f"import os; from aiinfra_data.host.numa import *; bound = bind(Binding(0, frozenset([{cpu}]))); "
        "print(*os.sched_getaffinity(0), bound and open('/proc/self/numa_maps').read().split()[1])"
    )
    # A container may forbid the memory call, which `bind` then says.
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() in (
        [str(cpu), "prefer:0"],
        [str(cpu), "False"],
    )
