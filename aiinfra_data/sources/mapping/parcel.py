"""Brings a function to the workers, each of which loads it once."""

import inspect
import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from aiinfra_data.base.hashing import digest
from aiinfra_data.errors import UsageError
from aiinfra_data.sources.files.values import read_values
from aiinfra_data.sources.mapping.function import describe_error, name_of, ready_to_call
from aiinfra_data.sources.scratch import Scratch

# A worker keeps the function of its latest pack here, by the token of its parcel.
_loaded: dict[bytes, Callable[[Any], Any]] = {}


class Parcel:
    """Is small, whatever the function holds: the function itself waits in scratch space."""

    def __init__(self, function: Any, scratch: Scratch, *, travels: bool, threads: int) -> None:
        """If the parcel `travels` to other processes, each of them lets its libraries use this many `threads`."""
        self.name, self._token, self._threads = name_of(function), os.urandom(8), threads
        self._original = function
        self._ready: Callable[[Any], Any] | None = None
        try:
            self._stored = scratch.new_spool().add([_pickled(function)]) if travels else None
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"The function {self.name} cannot be sent to the workers: {error}.",
                "Give a class whose __init__ makes what cannot be sent, such as a model, or add --workers 1.",
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_original": None, "_ready": None}

    def function(self) -> Callable[[Any], Any]:
        if self._stored is None or self._original is not None:
            if self._ready is None:
                self._ready = self._load(lambda: self._original)
            return self._ready
        if self._token not in _loaded:
            _loaded.clear()
            # torch would otherwise start a thread for each CPU in every worker.
            os.environ.setdefault("OMP_NUM_THREADS", str(self._threads))
            os.dup2(2, 1)  # Compiled libraries print past sys.stdout.
            (data,) = read_values(self._stored)
            _loaded[self._token] = self._load(lambda: pickle.loads(data or b""))
        return _loaded[self._token]

    def _load(self, fetch: Callable[[], Any]) -> Callable[[Any], Any]:
        try:
            return ready_to_call(fetch())
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"Cannot load {self.name} for --map: {describe_error(error)}.",
                "Mend that. Every machine of the job must have the modules that the function imports.",
            ) from error


def fingerprint(function: Any) -> str:
    """Hashes the function's code, the values that it holds and the environment variables that it names."""
    file = io.BytesIO()
    try:
        _Describer(file).dump(function)
    except Exception:  # Pickling runs the user's code, and the cost is only that no earlier work is used.
        return os.urandom(8).hex()
    described = file.getvalue()
    # Other variables, such as a job's id, differ between two runs of one command.
    variables = sorted(item for item in os.environb.items() if len(item[0]) > 1 and item[0] in described)
    return digest(described, repr(variables).encode())


def _pickled(function: Any) -> bytes:
    file = io.BytesIO()
    _Sender(file).dump(function)
    return file.getvalue()


class _Sender(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A script's cached function, which often loads its model, would be looked for in the worker's script."""
        if type(value).__name__ == "_lru_cache_wrapper" and _is_of_no_module(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


class _Describer(_Sender):
    """Writes the same bytes in every run, which nothing can load."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._classes: set[type] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):  # The order of texts in a set differs between runs.
            return sorted(map(repr, value))
        if inspect.isclass(value) and _is_of_no_module(value):  # cloudpickle gives such a class a random id.
            is_new = value not in self._classes
            self._classes.add(value)
            own = [item for item in vars(value).items() if item[0] not in ("__dict__", "__weakref__", "_abc_impl")]
            return [value.__qualname__, value.__bases__, own] if is_new else value.__qualname__
        if (inspect.isfunction(value) or inspect.isclass(value)) and not _is_of_no_module(value):
            with suppress(OSError, TypeError):  # A pickle holds only the name of what a module defines.
                return [value.__module__, value.__qualname__, Path(inspect.getfile(value)).read_bytes()]
        return None


def _is_of_no_module(value: Any) -> bool:
    return bool(value.__module__ == "__main__" or "<" in value.__qualname__)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
