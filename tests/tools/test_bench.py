from aiinfra_data import ShardReader, pack
from aiinfra_data.tools.bench import sweep as bench
from aiinfra_data.tools.bench.trial import Figures
from aiinfra_data.torch import ShardLoader
from tests.support import SHAPES, cli, flip, numbered_dataset, write_tree


def test_every_measurement_ends_in_settings_that_can_be_pasted(monkeypatch):
    monkeypatch.setattr(bench, "usable_cpus", lambda: 0.5)
    monkeypatch.setattr(bench, "_PREFETCHES", ("32MB", "128MB"))
    pack(SHAPES, "data")
    result = cli("bench", "data", "--against", SHAPES, "--step-ms", 5, "--batch", 8, "--seconds", 1)
    rows, _, settings = result.stdout.partition("Settings to paste:")
    assert [row[:16].strip() for row in rows.strip().splitlines()] == [
        *("cold", "warm", "loose", "workers 0", "workers 1", "prefetch 32MB", "prefetch 128MB"),
        *("ranks 1", "ranks 2", "ranks 4", "step"),
    ]
    assert "are decoded" in result.stderr
    assert "mostly show how long it takes to start" in result.stderr
    names = {"ShardReader": ShardReader, "ShardLoader": ShardLoader}
    exec("\n".join(line.strip() for line in settings.splitlines() if "=" in line), names)
    assert len(names["loader"]) == 15


def test_workers_that_were_not_tried_are_not_recommended(monkeypatch):
    monkeypatch.setattr(bench, "find_spec", lambda name: None)
    monkeypatch.setattr(bench, "_run", lambda trials: [Figures(samples=1, seconds=1, waited=0)])
    result = cli("bench", numbered_dataset(70))
    assert ("ShardReader(" in result.stdout, "num_workers" in result.stdout) == (True, False)
    assert "to start" not in result.stderr


def test_the_cheapest_of_the_near_best_settings_is_chosen():
    rows = [{"workers": workers, "samples_per_second": rate} for workers, rate in enumerate([10, 80, 95, 100, 70])]
    assert bench._cheapest(rows)["workers"] == 2


def test_another_source_and_a_damaged_shard_are_named():
    pack(SHAPES, "shapes")
    assert "does not hold the files" in cli("bench", "shapes", "--against", write_tree("x", ["a"]), status=1).stderr
    flip(f"{numbered_dataset(70)}/part-00002.tar", 600)
    assert "part-00002.tar is damaged" in cli("bench", "data", status=1).stderr
