import multiprocessing
from pathlib import Path

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem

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
        loader = ShardLoader(ShardReader(url), 8, num_workers=3, collate_fn=list, timeout=60)
        assert {sample["__key__"]: sample for batch in loader for sample in batch} == expected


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
