"""Finds out which rank this process is. This is the one place that reads the launchers' variables."""

import logging
import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from aiinfra_data.errors import UsageError

log = logging.getLogger("aiinfra_data")
_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # From here on, SLURM's ids stand for the batch script and the interactive shell.


class Rank(NamedTuple):
    number: int
    world: int


def checked_rank(number: int | None, world: int | None, origin: str) -> Rank:
    if world == 1 and number is None:
        return Rank(0, 1)
    if number is None or world is None or not 0 <= number < world:
        raise UsageError(
            f"{origin} give rank {number} in a world of {world}.",
            "Pass both rank= and world_size=, or call torch.distributed.init_process_group before reading.",
        )
    return Rank(number, world)


def detect_rank(environment: Mapping[str, str] = os.environ) -> Rank:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    for rank_name, world_name in _LAUNCHERS:
        # srun may set PMI's variables too, also for a shell. An mpirun in that shell adds a variable of its own.
        if rank_name == "PMI_RANK" and "MPI_LOCALRANKID" not in environment and _is_slurm_shell(environment):
            continue
        number, world = _integer(environment, rank_name), _integer(environment, world_name)
        if number is None and rank_name == "RANK":
            number = _lightning_rank(environment)
        if world is not None or number:
            # Scripts often export WORLD_SIZE and leave the rank to srun or mpirun.
            other = _other_launcher(environment, rank_name) if number is None else None
            if other and other.world == world:
                return other
            return checked_rank(number, world, f"{rank_name} and {world_name}")
    rank = _slurm_rank(environment) or Rank(0, 1)
    if rank.number == 0 and rank.world > 1:
        _note_slurm_world(rank.world)
    return rank


def detect_node(environment: Mapping[str, str] = os.environ) -> tuple[int, int] | None:
    """Returns this node's number, and how many nodes the job has."""
    number, nodes = _integer(environment, "GROUP_RANK"), _integer(environment, "GROUP_WORLD_SIZE")
    world, per_node = _integer(environment, "WORLD_SIZE"), _integer(environment, "LOCAL_WORLD_SIZE")
    if not nodes and world and per_node:
        nodes = world // per_node
    return (number, nodes) if number is not None and nodes else slurm_node(environment)


def local_rank(environment: Mapping[str, str] = os.environ) -> int:
    names = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    return next((number for name in names if (number := _integer(environment, name)) is not None), 0)


def ranks_on_node(environment: Mapping[str, str] = os.environ) -> int:
    names = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")
    return next(filter(None, (_integer(environment, name) for name in names)), 1)


def slurm_first_host(environment: Mapping[str, str] = os.environ) -> str | None:
    """Returns the job's first host, such as `gpu03` for `gpu[03-08,11],big1`."""
    hosts = environment.get("SLURM_STEP_NODELIST") or environment.get("SLURM_JOB_NODELIST", "")
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0] or None


def slurm_node(environment: Mapping[str, str] = os.environ) -> tuple[int, int] | None:
    number = _integer(environment, "SLURM_NODEID")
    counts = (_integer(environment, name) for name in ("SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"))
    nodes = next(filter(None, counts), None)
    return (number, nodes) if number is not None and nodes else None


def slurm_place_on_node(rank: Rank, environment: Mapping[str, str] = os.environ) -> int | None:
    """Returns the rank's number on its node, if SLURM started it. SLURM may deal ranks out to the nodes in turn."""
    return _integer(environment, "SLURM_LOCALID") if _slurm_rank(environment) == rank else None


def slurm_array_task(environment: Mapping[str, str] = os.environ) -> int | None:
    return _integer(environment, "SLURM_ARRAY_TASK_ID")


def _other_launcher(environment: Mapping[str, str], tried: str) -> Rank | None:
    """Detects the rank as if the variables of the launcher that was tried were not set."""
    names = next(pair for pair in _LAUNCHERS if pair[0] == tried)
    return detect_rank({name: value for name, value in environment.items() if name not in (*names, "LOCAL_RANK")})


def _lightning_rank(environment: Mapping[str, str]) -> int | None:
    """Works out the rank under Lightning's launcher, which sets no RANK."""
    local, node, per_node = (_integer(environment, name) for name in ("LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE"))
    if local is None or node is None or (node and per_node is None):
        return None
    return node * (per_node or 0) + local


def _slurm_rank(environment: Mapping[str, str]) -> Rank | None:
    number = _integer(environment, "SLURM_PROCID")
    step = environment.get("SLURM_STEP_ID", environment.get("SLURM_STEPID", ""))
    # A batch script that never calls srun is one process, whatever SLURM_NTASKS says.
    in_script = "SLURM_JOB_ID" in environment and not (step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP)
    if number is None or (in_script and not number) or _is_slurm_shell(environment):
        return None
    world = _integer(environment, "SLURM_STEP_NUM_TASKS") or _integer(environment, "SLURM_NTASKS") or 1
    return checked_rank(number, world, "SLURM_PROCID and SLURM_NTASKS")


def _is_slurm_shell(environment: Mapping[str, str]) -> bool:
    """Says whether this runs in the terminal of `srun --pty`, which only task 0 has. The other tasks run nothing."""
    if "SLURM_PTY_PORT" not in environment or _integer(environment, "SLURM_PROCID") != 0:
        return False
    # The tasks of an srun that was typed in that terminal inherit its variables, but read from a pipe.
    try:
        return os.readlink(f"/proc/{environment['SLURM_TASK_PID']}/fd/0").startswith("/dev/pts/")
    except KeyError:
        return True
    except OSError:  # A container may hide the task.
        return os.isatty(0)


@cache  # The rank is looked up at each use, and once is enough to say this.
def _note_slurm_world(world: int) -> None:
    log.warning(
        f"SLURM has started {world:,} tasks, so this process is rank 0 of {world:,} and reads only its share. "
        "If it is meant to read everything, give the reader world_size=1."
    )


def _integer(environment: Mapping[str, str], name: str) -> int | None:
    try:
        return int(environment[name]) if environment.get(name) else None
    except ValueError:
        raise UsageError(f"{name} is {environment[name]!r}, not a number.", "Correct or unset it.") from None
