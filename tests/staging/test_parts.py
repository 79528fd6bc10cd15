import os
from itertools import islice

import pytest

from aiinfra_data import DatasetError, PackedDataset, ShardReader, UsageError, pack, stage
from aiinfra_data.torch import ShardLoader
from tests.support import cli, cli_json, dataset_bytes, labels, numbered_dataset


def staged_parts(nodes):
    for node in range(nodes):
        stage("data", f"{node}of{nodes}", part=f"{node}/{nodes}")


def readers(nodes, each, **options):
    world = nodes * each
    return [ShardReader(f"{rank // each}of{nodes}", rank=rank, world_size=world, **options) for rank in range(world)]


@pytest.mark.parametrize(("samples", "nodes", "each"), [(101, 3, 2), (47, 4, 3), (5, 5, 1)])
def test_ranks_get_disjoint_samples_and_equal_steps(samples, nodes, each):
    numbered_dataset(samples)
    staged_parts(nodes)
    dropped, repeated, kept = (
        [labels(reader) for reader in readers(nodes, each, remainder=mode)] for mode in ("drop", "repeat", "keep")
    )
    assert sorted(sum(kept, [])) == list(range(samples))
    assert set(map(len, dropped)) == {samples // (nodes * each)}
    assert len(set(sum(dropped, []))) == len(sum(dropped, []))
    assert set(sum(repeated, [])) == set(range(samples))
    assert set(map(len, repeated)) == {-(-samples // (nodes * each))}


def test_a_node_gets_its_own_shards_and_those_on_a_cut():
    numbered_dataset(70)  # 15 a shard.
    staged_parts(2)
    held = [sorted(name[9] for name in os.listdir(folder) if name.endswith(".tar")) for folder in ("0of2", "1of2")]
    assert held == [["0", "1", "2"], ["2", "3", "4"]]
    assert cli_json("info", "1of2")["part"] == "1/2"
    assert "Only part 1/2" in cli("verify", "1of2").stderr
    reader = readers(2, 1)[1]
    first = labels(reader)
    reader.set_epoch(1)
    assert labels(reader) != first
    assert sorted(labels(reader)) == sorted(first)


def test_a_state_is_the_same_on_all_nodes_and_holds_only_for_their_number():
    pack(({"data": bytes(n * 20), "label": n} for n in range(101)), "data", shard_size="32KB", shuffle=False)
    for nodes in (2, 3):
        staged_parts(nodes)
    loaders = [ShardLoader(reader, 4, num_workers=0) for reader in readers(2, 2, window="64KB")]
    seen = [label for loader in loaders for batch in islice(loader, 2) for label in batch["label"].tolist()]
    state = loaders[0].state_dict()
    assert all(loader.state_dict() == state for loader in loaders)
    rests = []
    for reader in readers(2, 3):
        reader.load_state_dict(state)
        rests.append(labels(reader))
    assert set(map(len, rests)) == {11}
    assert len(set(seen + sum(rests, []))) == 32 + 66
    for other in (readers(3, 1)[0], ShardReader("data")):
        with pytest.raises(UsageError, match="in 2 parts"):
            other.load_state_dict(state)
        other.load_state_dict({**state, "epoch": 4, "layouts": []})
        assert other.epoch == 4


@pytest.mark.parametrize(
    "environment",
    [
        {"GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2", "RANK": "3", "WORLD_SIZE": "4"},
        # SLURM deals ranks out in turn.
        {"SLURM_NODEID": "1", "SLURM_NNODES": "2", "SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_LOCALID": "1"},
        # torchrun numbers the nodes in another order than SLURM.
        {"SLURM_NODEID": "1", "SLURM_NNODES": "2", "RANK": "1", "WORLD_SIZE": "4"},
    ],
)
def test_the_launcher_gives_the_part_and_the_place_in_it(monkeypatch, environment):
    numbered_dataset(70)
    staged_parts(2)
    expected = labels(readers(2, 2)[3])
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert stage("data", "mine", part="auto").part == "1/2"
    assert labels(ShardReader("mine")) == expected


def test_what_would_silently_lose_data_is_refused():
    numbered_dataset(70)
    staged_parts(2)
    for options, words in [({}, "2 nodes"), ({"rank": 3, "world_size": 4}, "must read part 1/2")]:
        with pytest.raises(UsageError, match=words):
            list(ShardReader("0of2", **options))
    for use in (PackedDataset, lambda part: pack(part, "out"), lambda part: stage(part, "out")):
        with pytest.raises(DatasetError, match="only part 0/2"):
            use("0of2")
    for part in ("2/2", "auto", "1", "0/71"):
        cli("stage", "data", "out", "--part", part, status=2)
    assert "did not write" in cli("stage", "data", "data", "--part", "0/2", status=1).stderr


def test_another_part_needs_overwrite_and_reuses_shared_shards():
    numbered_dataset(70)
    staged_parts(2)
    assert "holds part 0/2" in cli("stage", "data", "0of2", "--part", "1/2", status=1).stderr
    report = stage("data", "0of2", part=(1, 2), overwrite=True)
    assert report.bytes_kept > 0
    assert report.bytes_kept + report.bytes_copied == sum(map(len, dataset_bytes("1of2").values()))
    assert report.bytes == cli_json("verify", "0of2")["bytes"]
    assert dataset_bytes("0of2") == dataset_bytes("1of2")
    stage("data", "0of2", overwrite=True)
    assert dataset_bytes("0of2") == dataset_bytes("data")
