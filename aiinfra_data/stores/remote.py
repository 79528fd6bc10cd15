"""What the stores on a network share: retries, and clients that never cross a fork."""

import os
import random
import threading
from collections.abc import Callable, Hashable
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import StoreError
from aiinfra_data.host.threads import interruptible, pause

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# These are the longest pauses between tries, in seconds. Together they outlast throttling or a failover.
PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
CONNECT_TIMEOUT, SILENCE_TIMEOUT = 10.0, 20.0
CONNECTIONS = 64
_BODY_PIECE = MB // 4  # A piece of this size stays in the CPU's cache on its way to the buffer.
_jitter = random.SystemRandom()  # The user's seeds do not reach it, and forked workers do not share it.
_clients: dict[tuple[int, Hashable], Any] = {}
_client_locks: dict[int, threading.Lock] = {}


class TransientError(Exception):
    """A failure that is worth another try. Its text is like "Cannot read X: the connection was reset"."""


def retried(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Calls the function again after a TransientError, and raises StoreError when the tries run out."""

    @wraps(function)
    def with_retries(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for longest in (*PAUSES, 0):
            try:
                return function(*arguments, **options)
            except TransientError as error:
                problem = str(error).rstrip(".")
            pause(_jitter.uniform(longest / 4, longest))
        raise StoreError(
            f"{problem} (tried {len(PAUSES) + 1} times).",
            "Check the address, the server and the network, then run the same command again.",
        )

    return with_retries


def own_client(key: Hashable, make: Callable[[], Any]) -> Any:
    """Returns this process's client for the key, and makes it on first use.

    A client from before a fork gives wrong bytes or hangs. It is kept all the same, since closing it may hang too.
    """
    pid = os.getpid()
    with _client_locks.setdefault(pid, threading.Lock()):
        if (pid, key) not in _clients:
            _clients[pid, key] = make()
        return _clients[pid, key]


def require_extra(module: str, extra: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise StoreError(
            f"{extra}:// needs {package}, which is not installed.",
            f"Run `pip install {package}` (the `{extra}` extra).",
        ) from None


def require_size(url: str, stored: int | None, sent: int) -> None:
    if stored != sent:
        raise TransientError(f"Cannot write {url}: the server kept {stored or 0:,} of {sent:,} bytes")


def read_body(response: Any, buffer: memoryview) -> int:
    """Fills the buffer from a urllib3 response, in a way that closing the thread's pool can interrupt."""
    done = 0
    with interruptible(response.shutdown):
        while done < len(buffer) and (piece := response.read(min(_BODY_PIECE, len(buffer) - done))):
            buffer[done : done + len(piece)] = piece
            done += len(piece)
    if done < len(buffer) and response.length_remaining:
        raise OSError(f"the answer was cut after {done:,} bytes")
    return done
