import multiprocessing.forkserver
import pickle
from pathlib import Path

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem
from torch.utils.data import DataLoader

from aiinfra_data import PackedDataset, ShardReader, stage
from aiinfra_data.stores import open_store
from aiinfra_data.torch import ShardLoader
from tests.support import numbered_dataset


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_forked_just_after_the_parent_has_read(new_url):
    stage(numbered_dataset(200), url := new_url())
    expected = {sample["__key__"]: sample for sample in PackedDataset("data")}
    for _ in range(2):
        assert PackedDataset(url)[5] == PackedDataset("data")[5]
        loader = ShardLoader(
            ShardReader(url), 8, num_workers=3, collate_fn=list, timeout=60, multiprocessing_context="fork"
        )
        assert {sample["__key__"]: sample for batch in loader for sample in batch} == expected


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("loader_class", "dataset_class"), [(ShardLoader, ShardReader), (DataLoader, PackedDataset)], ids=["ours", "plain"]
)
def test_a_fork_servers_workers_use_an_endpoint_that_was_set_after_it_started(
    loader_class, dataset_class, minio, request
):
    stage(numbered_dataset(20), url := minio.new_url())
    multiprocessing.forkserver.ensure_running()
    proxy = request.getfixturevalue("proxy")
    loader = loader_class(dataset_class(url), 4, num_workers=1, collate_fn=list, multiprocessing_context="forkserver")
    assert sum(map(len, loader)) == 20
    assert any(each.path.endswith(".tar") for each in proxy.requests)


def test_a_pickled_reader_holds_no_variables(minio):
    stage(numbered_dataset(20), url := minio.new_url())
    assert minio.environment["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(ShardReader(url))


class AsynchronousDisk(AsyncFileSystem):
    """Like gcsfs and adlfs, it runs in fsspec's event loop, whose thread a fork leaves behind."""

    protocol = "asyncdisk"

    async def _cat_file(self, path, start=None, end=None):
        return Path(path).read_bytes()[start:end]


def test_an_asynchronous_file_system_works_after_a_fork():
    fsspec.register_implementation("asyncdisk", AsynchronousDisk, clobber=True)
    Path("file").write_bytes(b"data")
    store = open_store(f"asyncdisk://{Path.cwd()}")
    assert store.read("file") == b"data"
    worker = multiprocessing.get_context("fork").Process(target=lambda: Path("copy").write_bytes(store.read("file")))
    worker.start()
    worker.join(20)
    worker.kill()
    assert Path("copy").read_bytes() == b"data"
