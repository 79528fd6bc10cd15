"""Times a real all-reduce among the ranks of a job, and finds what differs between them."""

import json
import os
import platform
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import some_of
from aiinfra_data.host.launchers import Rank, local_rank, slurm_first_host
from aiinfra_data.host.machine import read_text
from aiinfra_data.tools.doctor.checks import Check, judged

_FIT_RATE = 100  # Gigabit Ethernet gives this many MB/s.
_MOST_CLOCK_GAP = 1.0
_TENSOR_BYTES, _ROUNDS = 16 * MB, 3
_UNREACHED = (
    "Check that every rank started and reaches MASTER_ADDR and MASTER_PORT, and name the network interface with "
    "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME."
)
_REMEDIES = {
    "MTU": "Give every node's interface the same: ip link set dev NAME mtu 9000.",
    "NCCL variables": "Export the same NCCL_ variables on every node.",
    "versions": "Run the same image or environment on every node.",
    "dataset": "Stage the same dataset to every node: aiinfra-stage SRC DST --overwrite.",
}


def check_network(rank: Rank, fingerprint: str | None, seconds: float) -> Iterator[Check]:
    """Runs the all-reduce in a process of its own, since a collective that hangs cannot be interrupted."""
    if rank.world == 1:
        yield Check("all-reduce", "not run", "run it under torchrun or srun")
        return
    if not find_spec("torch"):
        yield Check("all-reduce", "not run", "it needs torch")
        return
    meeting = {"MASTER_ADDR": slurm_first_host() or "127.0.0.1", "MASTER_PORT": "29500"}
    command = [sys.executable, "-m", __name__, json.dumps([rank, fingerprint])]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=meeting | dict(os.environ)
    ) as process:
        assert process.stdout
        process.stdout.readline()  # The time that torch takes to load says nothing of the network.
        try:
            printed, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            printed, errors = "", f"no answer from all {rank.world} ranks within {seconds:g} s"
        finally:
            process.kill()
    if not (lines := [line for line in printed.splitlines() if line.startswith('{"backend"')]):
        yield Check("all-reduce", "fail", "".join(errors.strip().splitlines()[-1:]), _UNREACHED)
        return
    result = json.loads(lines[0])
    rate = result["rate"] / MB
    found = f"{rate:,.0f} MB/s over {rank.world} ranks with {result['backend']} (fit from {_FIT_RATE} MB/s)"
    remedy = "Name the fast interface with NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME; NCCL_DEBUG=INFO shows the choice."
    yield judged("all-reduce", rate >= _FIT_RATE, found, remedy, (rate, _FIT_RATE))
    yield from compare_ranks(result["ranks"])


def compare_ranks(ranks: Sequence[dict[str, Any]]) -> Iterator[Check]:
    for name, remedy in _REMEDIES.items():
        holders = defaultdict(list)
        for number, facts in enumerate(ranks):
            holders[facts[name]].append(str(number))
        if list(holders) == [None]:
            yield Check(name, "not run", "no rank could tell")
        elif len(holders) == 1:
            yield Check(name, "ok", f"the same on all ranks: {next(iter(holders))}")
        else:
            found = some_of([f"rank {some_of(numbers, 3)}: {value}" for value, numbers in holders.items()], 4, "; ")
            yield Check(name, "fail", found, remedy)
    gap = max(facts["clock"] for facts in ranks) - min(facts["clock"] for facts in ranks)
    found = f"{gap:.3f} s apart (fit up to {_MOST_CLOCK_GAP:g} s)"
    yield judged("clocks", gap <= _MOST_CLOCK_GAP, found, "Run chrony or ntpd on every node.", (gap, _MOST_CLOCK_GAP))


def _all_reduce(rank: Rank, fingerprint: str | None) -> None:
    import torch
    from torch import distributed

    print("loaded", flush=True)
    gpus = torch.cuda.device_count()
    device = torch.device("cuda", local_rank() % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if gpus else "gloo", rank=rank.number, world_size=rank.world)
    times = []
    for _ in range(_ROUNDS + 1):  # The first round makes the connections.
        tensor = torch.ones(_TENSOR_BYTES // 4, device=device)
        started = time.perf_counter()
        distributed.all_reduce(tensor)
        if tensor[-1].item() != rank.world:
            sys.exit("the sum is wrong")
        times.append(time.perf_counter() - started)
    nccl_variables = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith("NCCL_"))
    facts = {
        "clock": time.time(),
        "MTU": _mtu(),
        "NCCL variables": " ".join(nccl_variables) or "none",
        "versions": ", ".join(
            [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in ("torch", "aiinfra-data"))]
        ),
        "dataset": fingerprint,
    }
    # The facts travel as JSON of a fixed length, because torch would pickle an object.
    own = torch.tensor(list(json.dumps(facts).encode().ljust(2**14)), dtype=torch.uint8, device=device)
    gathered = [torch.empty_like(own) for _ in range(rank.world)]
    distributed.all_gather(gathered, own)
    ranks = [json.loads(bytes(each.tolist())) for each in gathered]
    rate = _TENSOR_BYTES * 2 * (rank.world - 1) / rank.world / min(times[1:])  # Each link carries this much.
    print(json.dumps({"backend": distributed.get_backend(), "rate": rate, "ranks": ranks}), flush=True)
    distributed.destroy_process_group()


def _mtu() -> str | None:
    """Returns the MTUs of the hardware interfaces, if there are any. Containers add and remove the others."""
    interfaces = [Path("/sys/class/net", name) for _, name in socket.if_nameindex() if name != "lo"]
    active = [each for each in interfaces if read_text(each / "operstate") == "up"]
    chosen = [each for each in active if (each / "device").exists()] or active
    return ", ".join(sorted({read_text(each / "mtu") for each in chosen})) or None


if __name__ == "__main__":
    given_rank, given_fingerprint = json.loads(sys.argv[1])
    _all_reduce(Rank(*given_rank), given_fingerprint)
