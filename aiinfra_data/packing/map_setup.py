"""Decides how the workers of a pack run a user's function."""

import sys
from typing import Any

from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import Engine, LocalEngine
from aiinfra_data.sources.mapping.function import name_of
from aiinfra_data.sources.options import MapOptions

# Once one of these has computed, its threads or its GPU make it hang or fail in a forked process.
_UNSAFE_TO_FORK = ("torch", "tensorflow", "jax", "onnxruntime", "numba")


def engine_for_function(workers: int, *, are_chosen: bool) -> LocalEngine:
    """Returns the engine for `--map`. `are_chosen` says whether the user gave the number of workers.

    A function keeps its CPU busy and may hold a model, so by default each CPU gets only one worker.
    """
    count = workers if are_chosen else min(workers, usable_cpus())
    return LocalEngine(count, may_fork=not any(name in sys.modules for name in _UNSAFE_TO_FORK))


def map_options(function: Any, engine: Engine, workers: int, *, seed: int, dry_run: bool) -> MapOptions:
    return MapOptions(
        function=function,
        name=name_of(function),
        seed=seed,
        in_workers=not isinstance(engine, LocalEngine) or engine.has_workers,
        threads=max(1, usable_cpus() // workers),
        is_trial=dry_run,
    )
