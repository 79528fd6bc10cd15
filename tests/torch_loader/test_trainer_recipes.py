"""Kills the recipes for Hugging Face's Trainer and timm on two real ranks, and resumes them on two and on one.

Each sample is a class of its own, so the label that reaches the model says which sample it is.
"""

import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch

from aiinfra_data import PackedDataset, pack
from tests.support import ROOT, picture, run, torchrun, write_tree

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore")]
SAMPLES = 40
VALIDATION_SAMPLES = 9  # With two ranks and batches of 4, one rank's last batch is padding alone.


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    counts = {"train": SAMPLES, "val": VALIDATION_SAMPLES}
    files = {
        f"{split}/c{number:02}/0.jpg": picture((40, 36), colour=(6 * number, 255 - 5 * number, 90 * (number % 3)))
        for split, count in counts.items()
        for number in range(count)
    }
    pack(write_tree("src", files), "data", workers=1)


def launch(recipe, ranks, *options, killed_after=-1):
    """Returns each rank's batches of labels, and what was printed."""
    watcher = Path(__file__).with_name("watch_recipe.py")
    command = torchrun(ranks, watcher, killed_after, ROOT / "pipelines" / recipe, "data", "--save-every", 2, *options)
    done = run(command, status=int(killed_after >= 0))
    assert killed_after < 0 or "SIGKILL" in done.stderr, done.stderr
    return [json.loads(Path(f"seen-{rank}.json").read_text()) for rank in range(ranks)], done.stdout


def flat(ranks):
    return [label for batches in ranks for batch in batches for label in batch]


def check_resuming(recipe, option, *, saved_batches, killed_after):
    """Leaves the runs "whole", "resumed" and "alone" behind, and returns what the first of them printed."""
    whole, printed = launch(recipe, 2, option, "whole")
    for epoch in (slice(0, 5), slice(5, None)):
        assert sorted(flat(batches[epoch] for batches in whole)) == list(range(SAMPLES))
    assert whole[0][:5] != whole[0][5:]

    killed, _ = launch(recipe, 2, option, "resumed", killed_after=killed_after)
    kept = [batches[:saved_batches] for batches in killed]
    (shutil.copytree if Path("resumed").is_dir() else shutil.copy)("resumed", "alone")
    resumed, _ = launch(recipe, 2, option, "resumed")
    assert [before + after for before, after in zip(kept, resumed, strict=True)] == whole

    alone, _ = launch(recipe, 1, option, "alone")
    labels = flat(kept) + flat(alone)
    assert sorted(labels[:SAMPLES]) == sorted(labels[SAMPLES:]) == list(range(SAMPLES))
    return printed


def test_timm():
    printed = check_resuming("with_timm.py", "--checkpoint", saved_batches=2, killed_after=3)
    torch.testing.assert_close(torch.load("resumed")["model"], torch.load("whole")["model"], rtol=0, atol=0)
    assert re.findall(r"of (\d+) right", printed) == [str(VALIDATION_SAMPLES)] * 2


def test_hugging_face():
    from transformers import ConvNextForImageClassification  # At the top, it would slow the start of `make test`.

    check_resuming("with_huggingface.py", "--output", saved_batches=4, killed_after=4)
    whole, resumed = (
        ConvNextForImageClassification.from_pretrained(f"{name}/checkpoint-6") for name in ("whole", "resumed")
    )
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)

    recipe = runpy.run_path(str(ROOT / "pipelines/with_huggingface.py"))
    val = PackedDataset("data", split="val", transform=recipe["ModelInputs"](recipe["CenterCrop"](32)))
    inputs = torch.utils.data.default_collate([val[number] for number in range(len(val))])
    output = whole(**inputs)
    scores = json.loads(Path("whole/eval_results.json").read_text())
    assert scores["eval_samples"] == VALIDATION_SAMPLES
    assert scores["eval_loss"] == pytest.approx(output.loss.item(), rel=1e-5)
    assert scores["eval_accuracy"] == pytest.approx((output.logits.argmax(1) == inputs["labels"]).float().mean().item())
