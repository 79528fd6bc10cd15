import io
import os
import shlex
import tempfile

import pytest

from aiinfra_data import ImageOptions, PackedDataset, ShardReader, pack
from aiinfra_data.tools.bench import sweep
from aiinfra_data.tools.bench.choice import choose, spread
from aiinfra_data.tools.bench.meter import take_turns
from aiinfra_data.tools.bench.runner import Runner
from aiinfra_data.tools.bench.trial import Figures, run_trial
from aiinfra_data.torch import ShardLoader
from tests.support import SHAPES, cli, cli_json, flip, numbered_dataset, picture, write_tree


def pretend_rates(monkeypatch, rate_of):
    """Replaces the trials' processes. Returns the list to which each trial is added."""
    trials = []

    def run(_, trial):
        trials.append(trial)
        return [Figures(samples=rate_of(trial), seconds=1, waited=0, shares={})]

    monkeypatch.setattr(Runner, "run", run)
    return trials


def pack_photos(**options):
    rows = [{"image": picture((400, 300), colour=(number, 0, 0)), "label": number % 2} for number in range(6)]
    pack(rows, "data", images=ImageOptions(**options), workers=1)


def test_every_measurement_ends_in_settings_that_can_be_pasted(monkeypatch):
    monkeypatch.setattr(sweep, "usable_cpus", lambda: 0.5)
    monkeypatch.setattr(sweep, "_PREFETCHES", ("32MB", "128MB"))
    pack(SHAPES, "data")
    result = cli("bench", "data", "--against", SHAPES, "--step-ms", 5, "--batch", 8, "--seconds", 0.2)
    rows, packs, settings = result.stdout.split("\n\n")
    assert [row[:16].strip() for row in rows.splitlines()] == [
        *("cold", "warm", "loose", "workers 0", "workers 1", "prefetch 32MB", "prefetch 128MB"),
        *("ranks 1", "ranks 2", "ranks 4", "step"),
    ]
    assert (rows.count("spread"), rows.count("transform")) == (4, 2)
    assert packs.count("times as fast") == 2
    assert "RandomResizedCrop" in result.stderr
    assert "mostly show how long it takes to start" in result.stderr
    names = {"ShardReader": ShardReader, "ShardLoader": ShardLoader}
    exec("\n".join(line.strip() for line in settings.splitlines() if "=" in line), names)
    assert len(names["loader"]) == 15


def test_without_torch_pictures_are_decoded_and_nothing_untried_is_recommended(monkeypatch):
    monkeypatch.setattr(sweep, "find_spec", lambda name: None)
    trials = pretend_rates(monkeypatch, lambda trial: 1)
    pack_photos()
    result = cli("bench", "data")
    assert "ShardReader(" in result.stdout
    assert "num_workers" not in result.stdout
    assert "--resize" not in result.stdout
    assert "to start" not in result.stderr
    assert all(trial.decode and not trial.pictures and not trial.workers for trial in trials)


@pytest.mark.parametrize(
    ("rates", "chosen"),
    [
        ({1: [100, 101, 102], 2: [190, 200, 205], 4: [195, 210, 215]}, 2),
        ({1: [100, 100, 100], 2: [105, 105, 105]}, 1),
        ({1: [100, 100, 100], 2: [120, 120, 120]}, 2),
        ({1: [80, 100, 130], 2: [139, 140, 141]}, 1),
        ({1: [99, 100, 101], 2: [95, 140, 150]}, 1),
        ({1: [100, 100, 100], 2: [95, 96, 900]}, 1),
        ({1: [100, 100, 100], 2: [108, 108, 108], 4: [116, 116, 116]}, 2),
        ({1: [100, 100, 100], 2: [50, 300, 400], 4: [200, 200, 200]}, 2),
    ],
)
def test_a_setting_is_kept_unless_another_leads_by_more_than_the_noise(rates, chosen):
    assert choose(rates) == chosen


def test_the_spread_is_a_share_of_the_median():
    assert spread([90, 130, 100]) == pytest.approx(0.4)


def test_settings_take_turns():
    order = []
    take_turns({name: name for name in "abc"}, order.append)
    assert "".join(order) == "abccbaabc"


@pytest.mark.parametrize(
    ("rate_of", "workers", "prefetch"),
    [
        (lambda trial: 100, 1, "128MB"),
        (lambda trial: 104 if trial.prefetch == "32MB" else 100, 1, "128MB"),
        (lambda trial: 150 if trial.prefetch == "512MB" else 100, 1, "512MB"),
        (lambda trial: 50 + 100 * min(trial.workers, 2), 2, "128MB"),
        (lambda trial: 100 if trial.workers else 200, 0, "128MB"),
    ],
)
def test_only_a_clear_lead_changes_the_settings(monkeypatch, rate_of, workers, prefetch):
    monkeypatch.setattr(sweep, "usable_cpus", lambda: 2)
    pretend_rates(monkeypatch, rate_of)
    result = cli_json("bench", numbered_dataset(70))
    assert result["settings"] == {"split": None, "prefetch": prefetch, "batch_size": 64, "num_workers": workers}
    assert result["packs"] == []


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({}, ["--resize 256", "--resize 256 --pixels"]),
        ({"resize": 280}, ["--resize 256", "--resize 256 --pixels"]),
        ({"resize": 200}, ["--resize 200 --pixels"]),
        ({"resize": 256, "pixels": True}, []),
    ],
    ids=str,
)
def test_the_offered_commands_give_packs_of_the_promised_size(monkeypatch, options, offered):
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    pack_photos(**options)
    trials = pretend_rates(monkeypatch, lambda trial: 100 if trial.url == "data" or trial.url.endswith("0") else 250)
    packs = cli_json("bench", "data")["packs"]
    assert all(trial.pictures == ["image"] for trial in trials)
    assert [each["options"] for each in packs] == offered
    assert os.listdir("temporary") == []
    for each in packs:
        arguments = shlex.split(each["command"])[1:]
        cli("pack", *arguments)
        output = arguments[arguments.index("-o") + 1]
        assert (each["gain"], each["ahead"]) == (2.5, True)
        assert each["bytes"] == pytest.approx(os.path.getsize(f"{output}/part-00000.tar"), rel=0.02)
        assert PackedDataset(output)[0]["original_width"] == 400


def test_a_pack_that_is_no_faster_is_not_recommended(monkeypatch):
    pack_photos()
    pretend_rates(monkeypatch, lambda trial: 100)
    printed = cli("bench", "data").stdout
    assert (printed.count("no gain beyond the noise"), printed.count("aiinfra-pack")) == (2, 0)
    assert cli_json("bench", "data", "--no-decode")["packs"] == []


@pytest.mark.parametrize("pixels", [False, True])
def test_pictures_may_differ_in_size_or_be_missing(monkeypatch, pixels):
    def run_here(_, trial):
        monkeypatch.setattr("sys.stdin", io.StringIO("start"))
        return [run_trial(trial._replace(workers=0))]

    rows = [{"image": picture((40, 30)), "small": picture((9, 9)) if number < 3 else None} for number in range(4)]
    pack(rows, "data", shuffle=False, images=ImageOptions(resize=20, pixels=pixels), workers=1)
    monkeypatch.setattr(Runner, "run", run_here)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    monkeypatch.setattr(sweep, "usable_cpus", lambda: 0)
    assert "transform" in cli("bench", "data", "--seconds", 0.01).stdout


def test_stored_pixels_are_compared_with_the_files_that_they_came_from(monkeypatch):
    pack(write_tree("photos", {"a.jpg": picture()}), "data", images=ImageOptions(resize=8, pixels=True), workers=1)
    trials = pretend_rates(monkeypatch, lambda trial: 100)
    cli("bench", "data", "--against", "photos")
    (loose,) = (trial.loose for trial in trials if trial.loose)
    assert os.path.samefile(loose[0]["image"], "photos/a.jpg")


def test_another_source_and_a_damaged_shard_are_named():
    pack(SHAPES, "shapes")
    assert "does not hold the files" in cli("bench", "shapes", "--against", write_tree("x", ["a"]), status=1).stderr
    flip(f"{numbered_dataset(70)}/part-00002.tar", 600)
    assert "part-00002.tar is damaged" in cli("bench", "data", status=1).stderr
