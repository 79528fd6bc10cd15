"""Runs a pack's tasks on a Ray cluster. Only names, sizes and receipts pass through the driver."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from aiinfra_data.dataset.manifest import JOURNAL_FOLDER
from aiinfra_data.errors import AiinfraError, StoreError, first_line, some_of
from aiinfra_data.host.processes import Result, Task, outcome_of
from aiinfra_data.sources.files.source import Source
from aiinfra_data.stores import LocalStore, Store
from aiinfra_data.stores.temporary import marker

log = logging.getLogger("aiinfra_data")
_RETRIES = 5  # A task whose worker or node died is run again this many times.
_LIBRARIES = ("aiinfra-data", "numpy", "pyarrow", "pillow")  # They decide the bytes of a shard.
ANSWER_TIMEOUT = 120


class RayEngine:
    def __init__(self, ray: Any, workers: int | None, owns_connection: bool) -> None:
        self._ray, self._workers, self._owns_connection = ray, workers, owns_connection
        self._call = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(outcome_of)
        self._running: dict[Any, int] = {}

    @classmethod
    def connect(cls, address: str | None, workers: int | None) -> "RayEngine | None":
        """Returns None if no address is given and no cluster is running. One started here would only be slower."""
        try:
            import ray
        except ImportError:
            raise AiinfraError("Ray is not installed.", "Run `pip install ray` (the `ray` extra).") from None
        if ray.is_initialized():
            return cls(ray, workers, owns_connection=False)
        address = address or os.environ.get("RAY_ADDRESS") or "auto"
        try:
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if port.isdecimal():  # Ray would try for many minutes.
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError, RuntimeError) as error:
            if address == "auto" and isinstance(error, ConnectionError):
                return None
            raise AiinfraError(f"Cannot reach Ray at {address}: {error}.", "Check it with `ray status`.") from None
        return cls(ray, workers, owns_connection=True)

    def run(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[int, Result]]:
        most = self._workers or 2 * max(1, int(self._ray.cluster_resources().get("CPU", 1)))
        for number, task in enumerate(tasks):
            if len(self._running) >= most:
                yield self._collect()
            self._running[self._call.remote(function, task)] = number
        while self._running:
            yield self._collect()

    def close(self) -> None:
        for reference in self._running:
            with suppress(self._ray.exceptions.RayError):
                self._ray.cancel(reference, force=True)
        if self._running:  # No task may write after the clean-up.
            self._ray.wait(list(self._running), num_returns=len(self._running), timeout=10)
        self._running.clear()
        if self._owns_connection:
            self._owns_connection = False
            self._ray.shutdown()

    def require_same_view(self, sources: Sequence[Store], output: Store | None) -> None:
        """Every node must have the driver's libraries, and find the driver's files under the same names."""
        if not self._ray.cluster_resources().get("CPU"):
            log.warning("The Ray cluster has no CPUs yet, so the pack waits for nodes to join.")
        self._require(_libraries, None, "have other library versions than {seen}", "Install the same on every node.")
        advice = "Use a shared file system or a URL, and give each node the same mounts and credentials."
        for store in sources:
            self._require(_glance, store, f"cannot see the source {store.url}", advice)
        if output:
            with marker(output, JOURNAL_FOLDER) as name:
                self._require(_holds, (output, name), f"cannot see the output {output.url}", advice)

    def shares(self, folder: str) -> bool:
        """Says whether every node sees this folder of the driver."""
        store = LocalStore(folder)
        with suppress(StoreError), marker(store, JOURNAL_FOLDER) as name:
            return not self._nodes_that_differ(_holds, (store, name), True)
        return False

    def _require(self, look: Callable[[Any], Any], at: Any, problem: str, advice: str) -> None:
        seen = look(at)
        if nodes := self._nodes_that_differ(look, at, seen):
            raise AiinfraError(f"Ray nodes {problem.replace('{seen}', str(seen))}: {some_of(nodes, 3)}.", advice)

    def _nodes_that_differ(self, look: Callable[[Any], Any], at: Any, expected: Any) -> list[str]:
        """Calls `look(at)` on every node, and names those where it fails or does not give what is expected."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        asked = [
            self._call.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(look, at)
            for node in nodes
        ]
        _, silent = self._ray.wait(asked, num_returns=len(asked), timeout=ANSWER_TIMEOUT) if asked else ((), ())
        if silent:
            hosts = [node["NodeManagerHostname"] for node, each in zip(nodes, asked, strict=True) if each in silent]
            raise AiinfraError(
                f"Ray nodes gave no answer within {ANSWER_TIMEOUT} s: {some_of(hosts, 3)}.",
                "A mount may hang there. Mend or stop those nodes, then run the same command again.",
            )
        found = []
        for node, reference in zip(nodes, asked, strict=True):
            try:
                seen, error = self._ray.get(reference)
            except self._ray.exceptions.RayTaskError as failure:  # An import may have failed there.
                seen, error = None, AiinfraError(_last_line(failure))
            except self._ray.exceptions.RayError:  # The node has died, and will get no tasks.
                continue
            if error or seen != expected:
                found.append(node["NodeManagerHostname"] + (f" ({first_line(error)})" if error else ""))
        return found

    def _collect(self) -> tuple[int, Any]:
        (reference,), _ = self._ray.wait(list(self._running))
        number = self._running.pop(reference)
        try:
            result, error = self._ray.get(reference)
        except self._ray.exceptions.RayError as failure:
            raise AiinfraError(
                f"A Ray task failed: {_last_line(failure)}",
                "Run the same command again to go on. If memory ran out, lower --workers or --shard.",
            ) from None
        if error:
            raise error
        return number, result


def _last_line(failure: Exception) -> str:
    return str(failure).strip().rpartition("\n")[2]


def _holds(file: tuple[Store, str]) -> bool:
    store, name = file
    return store.stat(name) is not None


def _glance(store: Store) -> Any:
    """Returns enough to tell a source from an empty mount point, or from a URL that this node may not read."""
    if store.is_local and os.path.isdir(store.url):
        return _first_file(store.url)
    source = Source.at(store)
    if source.file or source.is_packed or store.is_local:
        return source.file and source.file.size, source.is_packed
    return store.holds_files()


def _first_file(path: str) -> tuple[str, int]:
    """Returns the path and time of one file. A folder's time would not do: a mounted bucket shows each node its own."""
    for folder, folders, files in os.walk(path):
        if files:
            first = os.path.join(folder, min(files))
            return first, os.lstat(first).st_mtime_ns
        folders.sort()
    return path, 0


def _libraries(_: None) -> str:
    from importlib.metadata import version

    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
