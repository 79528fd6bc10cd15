"""What the stores on a network share: options, retries, and clients that never cross a fork."""

import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import wraps
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeVar

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import StoreError
from aiinfra_data.host.environment import ParentVariables
from aiinfra_data.host.threads import interruptible
from aiinfra_data.stores.base import Store
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import RETRY_OPTION, Patience, TransientError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Remote = TypeVar("Remote", bound="RemoteStore")

CONNECT_TIMEOUT, SILENCE_TIMEOUT = 10.0, 20.0
CONNECTIONS = 64
_BODY_PIECE = MB // 4  # A piece of this size stays in the CPU's cache on its way to the buffer.
_clients: dict[tuple[int, Hashable], Any] = {}
_client_locks: dict[int, threading.Lock] = {}


class RemoteStore(Store):
    """A store on a network. `server` is the same for all stores that are reached by one address."""

    def __init__(self, server: str, options: StorageOptions | None) -> None:
        self._options = dict(options or {})
        """These may hold secrets. They travel to workers with the store, and are never written or printed."""
        self._variables = ParentVariables()
        self.patience = Patience(server, self._options.get(RETRY_OPTION))

    def _client_options(self) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name != RETRY_OPTION}


def retried(
    method: Callable[Concatenate[Remote, Arguments], Result],
) -> Callable[Concatenate[Remote, Arguments], Result]:
    """Calls a store's method again after a TransientError, for as long as the store's patience lasts."""

    @wraps(method)
    def with_retries(store: Remote, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return store.patience.call(lambda: method(store, *arguments, **options))

    return with_retries


def refused_for_now(problem: str, status: int, headers: Mapping[str, str]) -> TransientError:
    """Returns the error for an HTTP status that is worth another try, with the wait that the server asks for."""
    asked, seconds = {name.lower(): value for name, value in headers.items()}.get("retry-after", "").strip(), 0.0
    with suppress(ValueError):
        seconds = float(asked) if asked.isdecimal() else parsedate_to_datetime(asked).timestamp() - time.time()
    return TransientError(problem, throttled=status in (429, 503), retry_after=max(0, seconds))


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
