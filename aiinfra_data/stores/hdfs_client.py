"""hdfs-native's client, with the deadline that it lacks and without its own long waits."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from aiinfra_data.host.threads import interruptible, pause
from aiinfra_data.stores.hdfs_settings import HdfsOptions
from aiinfra_data.stores.remote import SILENCE_TIMEOUT

Result = TypeVar("Result")

_IDLE_CONNECTION = 3.2
_NAMENODES = "dfs.ha.namenodes."
# hdfs-native would sleep for minutes between NameNodes and say nothing. This way it tries each, and Patience waits.
_NO_LONG_WAITS = {
    "dfs.client.failover.max.attempts": "7",
    "dfs.client.failover.sleep.base.millis": "0",
    "dfs.client.socket-timeout": str(int(1000 * SILENCE_TIMEOUT)),
}


class NoAnswerError(Exception):
    """A call has not returned in time. It cannot be stopped, so it may still take effect."""


def within(seconds: float, call: Callable[..., Result], *arguments: Any) -> Result:
    """Makes a call in a thread that is left behind if it hangs. So the call must not fill a buffer of the caller."""
    outcome: Future[Result] = Future()
    ended = threading.Event()

    def work() -> None:
        try:
            outcome.set_result(call(*arguments))
        except BaseException as error:  # A panic in Rust is no Exception.
            outcome.set_exception(error)
        ended.set()

    thread = threading.Thread(target=work, name="aiinfra-hdfs", daemon=True)
    with interruptible(ended.set):
        thread.start()
        ended.wait(seconds)
    if not outcome.done():
        pause()
        raise NoAnswerError(f"the cluster gave no answer in {seconds:g} s")
    thread.join()
    return outcome.result()


class Connection:
    """One process's way to a cluster. After a silence it makes a new client, which asks another NameNode first."""

    def __init__(self, url: str | None, options: HdfsOptions) -> None:
        self._url, self._options = url, options
        self._lock, self._turn = threading.Lock(), 0
        self._client: Any = None
        self._retired: Any = None

    def client(self, seconds: float) -> Any:
        """Returns the client. Each NameNode of a name service gets `seconds` to show that it is not frozen."""
        if (client := self._client) is not None:
            return client
        services = self._name_services()
        first, count = self._turn, max(map(len, services.values()), default=1)
        for turn in range(first, first + count):
            client = self._new_client(services, turn)
            if count == 1 or _answers(client, seconds):
                with self._lock:
                    if self._client is None:
                        self._client, self._turn = client, turn
                    return self._client
        raise NoAnswerError(f"no active NameNode gave an answer in {seconds:g} s")

    def give_up_on(self, client: Any) -> None:
        with self._lock:
            if client is self._client:
                # It is kept for now, since its idle connections to DataNodes serve the whole process.
                self._retired, self._client, self._turn = client, None, self._turn + 1

    def _name_services(self) -> dict[str, list[str]]:
        """Returns the NameNodes of the name services that the URL may lead to, by the setting that lists them."""
        settings = self._options.over_files()
        scheme, _, host = (self._url or settings.get("fs.defaultFS", "")).partition("://")
        wanted = (name for name in settings if name.startswith(_NAMENODES))
        return {
            name: settings[name].split(",")
            for name in wanted
            if scheme == "viewfs" or name == _NAMENODES + host.rstrip("/")
        }

    def _new_client(self, services: dict[str, list[str]], turn: int) -> Any:
        from hdfs_native import Client

        config = _NO_LONG_WAITS | dict(self._options.settings)
        for name, namenodes in services.items() if turn else ():
            first = turn % len(namenodes)
            config[name] = ",".join(namenodes[first:] + namenodes[:first])
            config[f"dfs.client.failover.random.order.{name.removeprefix(_NAMENODES)}"] = "false"
        return Client(self._url, config, **dict(self._options.arguments))


def _answers(client: Any, seconds: float) -> bool:
    try:
        with suppress(OSError, RuntimeError):  # The request itself will meet this failure, and report it.
            within(seconds, client.get_file_info, "/")
    except NoAnswerError:
        return False
    return True


class _ForkGuard:
    """Keeps both sides of a fork from reading until hdfs-native's idle DataNode connections have expired.

    It keeps them for 3 s, for the whole process, and a forked child that takes one hangs.
    """

    def __init__(self) -> None:
        self._expiry = self._quiet_until = 0.0
        os.register_at_fork(before=self._note_fork)

    def _note_fork(self) -> None:
        self._quiet_until = self._expiry = min(self._expiry, time.monotonic() + _IDLE_CONNECTION)

    @contextmanager
    def reading(self) -> Iterator[None]:
        pause(max(0, self._quiet_until - time.monotonic()))
        self._expiry = math.inf
        try:
            yield
        finally:
            self._expiry = time.monotonic() + _IDLE_CONNECTION


fork_guard = _ForkGuard()
