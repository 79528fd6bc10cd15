"""A plan for wds says what Parquet would take, if the tars more than double the data's size."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data import pack
from aiinfra_data.base.sizes import format_size
from tests.support import SHAPES, cli, run


def sparse_rows():
    chance = random.Random(0).random
    return [{f"c{column}": n if chance() < 0.1 * column else None for column in range(1, 9)} for n in range(2000)]


SOURCES = {
    "pictures": lambda: SHAPES,
    "texts": lambda: [{"text": "word " * (n % 30), "label": n % 2, "ok": n % 3 == 0} for n in range(2000)],
    "arrays": lambda: [{"digit": np.zeros((28, 28), np.uint8), "label": n % 10} for n in range(500)],
    "gaps": sparse_rows,
    "lists": lambda: [{"frames": [bytes(40)] * (n % 6 + 1)} for n in range(500)],
}


@pytest.mark.parametrize("options", [{}, {"shard_size": "24KB"}], ids=str)
@pytest.mark.parametrize("source", SOURCES)
def test_the_figure_is_that_of_a_real_pack(source, options):
    planned = pack(SOURCES[source](), "tars", dry_run=True, workers=1, **options)
    pack(SOURCES[source](), "out", format="parquet", workers=1, **options)
    real = sum(path.stat().st_size for path in Path("out").rglob("*.parquet"))
    assert planned.parquet_bytes == pytest.approx(real, rel=0.06)


@pytest.mark.parametrize(("size", "is_said"), [(500, True), (512, True), (1100, False), (50_000, False)])
def test_it_is_said_only_if_the_size_more_than_doubles(size, is_said):
    report = pack([{"data": bytes(size)}] * 50, "out", workers=1)
    assert (Path("out/part-00000.tar").stat().st_size > 2 * 50 * size) == bool(report.parquet_bytes) == is_said


def test_other_formats_and_appends_have_no_such_figure():
    assert not pack([{"data": b"a"}], "other", format="lmdb", workers=1).parquet_bytes
    assert pack([{"__key__": "a", "data": b"a"}], "out", workers=1).parquet_bytes
    assert not pack([{"__key__": "b", "data": b"b"}], "out", append=True, workers=1).parquet_bytes


@pytest.mark.parametrize(("flags", "advice"), [([], "parquet"), (["--dry-run", "--pad"], "parquet without --pad")])
def test_the_command_prints_it(flags, advice):
    size = format_size(pack(SHAPES, "out", dry_run=True, workers=1).parquet_bytes)
    assert f"--format {advice} would take about {size}\n" in cli("pack", SHAPES, "-o", "out", *flags).stdout


def test_it_costs_no_import_of_pyarrow():
    code = f"import aiinfra_data, sys; print(aiinfra_data.pack({str(SHAPES)!r}, 'out', dry_run=True).parquet_bytes > 0)"
    assert run([sys.executable, "-c", f"{code}; print('pyarrow' in sys.modules)"]).stdout.split() == ["True", "False"]
