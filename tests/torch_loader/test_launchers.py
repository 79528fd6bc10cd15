"""Runs the loader under the real torchrun, Lightning and Accelerate."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from aiinfra_data import ShardReader, UsageError, pack
from tests.support import ROOT, SHAPES, numbered_dataset, run, torchrun

pytestmark = pytest.mark.cluster


def reports(done):
    return sorted(tuple(map(int, found)) for found in re.findall(r"rank (\d), epoch (\d): (\d+) samples", done.stdout))


def test_a_killed_run_goes_on_with_another_number_of_ranks():
    numbered_dataset(100)
    script = Path(__file__).with_name("train_until_killed.py")
    assert "SIGKILL" in run(torchrun(2, script, "spawn", 5), status=1).stderr
    assert len(torch.load("checkpoint.pt")["seen"]) == 40
    run(torchrun(3, script, "fork", -1))
    checkpoint = torch.load("checkpoint.pt")
    assert (sorted(checkpoint["seen"]), checkpoint["loader"]["epoch"]) == (list(range(100)), 1)


def test_lightning_trains_and_resumes():
    pack(SHAPES, "data")
    command = [sys.executable, ROOT / "pipelines/with_lightning.py", "data"]
    assert reports(run([*command, 2])) == [(0, 0, 60), (0, 1, 60), (1, 0, 60), (1, 1, 60)]
    (checkpoint,) = Path().rglob("*.ckpt")
    assert reports(run([*command, 3, checkpoint])) == [(0, 2, 60), (1, 2, 60)]


def test_fabric_resumes_and_lightning_predicts_on_ranks_with_unequal_steps():
    numbered_dataset(41)
    run(torchrun(2, Path(__file__).with_name("lightning_on_ranks.py")))
    first, second = (json.loads(Path(f"seen-{rank}.json").read_text()) for rank in (0, 1))
    for name in ("trained", "predicted"):
        assert sorted(first[name] + second[name]) == list(range(41))


def test_accelerate_leaves_a_shard_loader_alone():
    pack(SHAPES, "data")
    done = run(torchrun(2, ROOT / "pipelines/with_accelerate.py", "data"))
    assert reports(done) == [(0, 0, 60), (0, 1, 60), (1, 0, 60), (1, 1, 60)]


@pytest.mark.parametrize("workers", [0, 1])
def test_accelerate_may_not_shard_a_plain_loader_again(workers):
    from accelerate.data_loader import prepare_data_loader  # At the top, it would slow the start of `make test`.

    plain = DataLoader(ShardReader(numbered_dataset(40), rank=0, world_size=2), 4, num_workers=workers)
    with pytest.raises(UsageError, match="a second time"):
        list(prepare_data_loader(plain, num_processes=2, process_index=0, dispatch_batches=False))


def test_tensor_parallel_ranks_get_the_same_batches():
    pack(SHAPES, "data")
    printed = run(torchrun(4, ROOT / "pipelines/tensor_parallel.py", "data")).stdout
    firsts = dict(re.findall(r"rank (\d): 60 samples, starting with (\S+)", printed))
    assert firsts["0"] == firsts["1"] != firsts["2"] == firsts["3"]


KILLED_TRAINER = """
import os, signal
from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader

if __name__ == "__main__":
    for batch in ShardLoader(ShardReader("data", split="val"), num_workers=1, multiprocessing_context="forkserver"):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_workers_of_a_fork_server_end_with_a_killed_trainer():
    pack(SHAPES, "data")
    Path("train.py").write_text(KILLED_TRAINER)
    # The output ends only when every process that holds it has ended.
    run([sys.executable, "train.py"], status=-9, timeout=90)
