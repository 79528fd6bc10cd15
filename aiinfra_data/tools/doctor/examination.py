"""Runs all of the doctor's checks: those of the memory, the storage and the network."""

import os
from collections.abc import Iterator

from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import AiinfraError, StoreError
from aiinfra_data.host.launchers import detect_rank, local_rank, ranks_on_node
from aiinfra_data.stores import StorageOptions, Store, open_store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.hdfs_settings import hadoop_settings
from aiinfra_data.tools.doctor.checks import Check
from aiinfra_data.tools.doctor.contents import check_dataset, check_loose_files, check_short_circuit, list_briefly
from aiinfra_data.tools.doctor.memory import check_memory
from aiinfra_data.tools.doctor.network import check_network
from aiinfra_data.tools.doctor.storage import check_storage


def examine(
    path: str | None, workers: int, ranks: int | None, seconds: float, options: StorageOptions | None = None
) -> dict[str, list[Check]]:
    rank, store = detect_rank(), open_store(path or ".", options)
    dataset, storage = None, []
    try:  # A rank that gave up here would leave the others waiting.
        dataset = StoredDataset.at(store) if store.size(MANIFEST) else None
    except AiinfraError as error:
        storage = [_no_access(error)]
    memory = list(check_memory(workers * ranks_on_node()))
    # The network comes before the storage, whose probes would make some ranks late for the all-reduce.
    network = list(check_network(rank, dataset.fingerprint if dataset else None, seconds))
    try:
        storage = storage or list(_storage(store, dataset, ranks or rank.world, look_inside=path is not None))
    except AiinfraError as error:
        storage = [_no_access(error)]
    return {"memory": memory, "storage": storage, "network": network}


def _no_access(error: AiinfraError) -> Check:
    problem, _, advice = error.text.partition("\n")
    return Check("access", "fail", problem, advice)


def _storage(store: Store, dataset: StoredDataset | None, ranks: int, look_inside: bool) -> Iterator[Check]:
    if store.is_local and not os.path.exists(store.url):
        raise StoreError(f"{store.url} does not exist.", "Check the path.")
    if local_rank():
        yield Check("speed", "not run", "this node's first rank measures it")
    elif dataset:
        splits = dataset.splits()
        largest = dataset.split_or_largest(None)
        yield from check_storage(largest.store, [FileInfo(shard.name, shard.bytes, "") for shard in largest.shards])
        yield from check_dataset(splits, ranks)
    elif look_inside:
        found = list_briefly(store)
        yield from check_storage(store, found.files)
        yield from check_loose_files(store, found)
    else:
        yield from check_storage(store, [])
    if hadoop_settings():
        yield check_short_circuit()
