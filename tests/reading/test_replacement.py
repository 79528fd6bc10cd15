"""`stage --overwrite` meets a reader."""

import pickle

import pytest

from aiinfra_data import CorruptDataError, DatasetError, PackedDataset, ShardReader, stage
from tests.support import numbered_dataset


@pytest.fixture(autouse=True)
def datasets(in_empty_folder):
    numbered_dataset(90, "old")
    numbered_dataset(70, "new", size=1300)
    stage("old", "data")


def is_held():
    try:
        stage("new", "data", overwrite=True)
    except DatasetError as error:
        return "is reading the dataset" in str(error) or pytest.fail(str(error))
    return False


@pytest.mark.parametrize("end", [list, lambda samples: samples.close()], ids=["finished", "closed"])
def test_a_pass_holds_the_dataset_until_it_ends(end):
    samples = iter(ShardReader("data"))
    next(samples)
    assert is_held()
    end(samples)
    assert not is_held()


def test_a_packed_dataset_holds_it_from_its_first_read_and_still_pickles():
    data = PackedDataset("data")
    first = data[0]
    assert is_held()
    assert pickle.loads(pickle.dumps(data))[0] == first
    assert is_held()
    del data
    assert not is_held()


def assert_ends_as_replaced(samples):
    old = {sample["__key__"]: sample for sample in PackedDataset("old")}
    found = []
    with pytest.raises(DatasetError, match="was replaced or removed") as caught:
        found.extend(samples)
    assert all(sample == old[sample["__key__"]] for sample in found)
    assert not isinstance(caught.value, CorruptDataError)


@pytest.mark.parametrize("cache", [None, "cache"])
def test_a_reader_between_passes_says_that_the_dataset_was_replaced(cache):
    reader, data = ShardReader("data", cache=cache, shuffle=False, window=2000, prefetch=1), PackedDataset("data")
    next(iter(reader))
    assert not is_held()
    assert_ends_as_replaced(reader)
    assert_ends_as_replaced(data)


@pytest.mark.parametrize("cache", [None, "cache"])
@pytest.mark.parametrize("successor", ["new", "tiny"])
def test_a_pass_at_a_url_says_that_the_dataset_was_replaced(minio, cache, successor):
    numbered_dataset(2, "tiny", size=9)
    stage("old", url := minio.new_url())
    samples, data = iter(ShardReader(url, cache=cache, shuffle=False, window=4000, prefetch=1)), PackedDataset(url)
    assert next(samples) == data[0]
    stage(successor, url, overwrite=True)
    assert_ends_as_replaced(samples)
    assert_ends_as_replaced(data)
