import pytest

from aiinfra_data import PackedDataset, ShardReader, stage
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
