"""Reading outlasts a server that is down or throttles, and can be stopped while it waits."""

import logging
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from aiinfra_data import ShardReader, StoreError
from aiinfra_data.host import threads
from aiinfra_data.stores import patience
from aiinfra_data.torch import ShardLoader
from tests.support import AIINFRA, numbered_dataset, wait_until

pytestmark = pytest.mark.cluster
SAMPLES, SIZE, WORKERS = 200, 4000, 2
SMALL = {"window": "128KB", "prefetch": "128KB"}  # Most of an epoch is then fetched after its first batch.
UNTIL_INTERRUPTED = """
import sys
from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader
list(ShardLoader(ShardReader(sys.argv[1]), num_workers=int(sys.argv[2])))
"""


@pytest.fixture
def url(minio, proxy, monkeypatch):
    monkeypatch.setenv(patience.RETRY_VARIABLE, "60")
    return numbered_dataset(SAMPLES, minio.new_url(), shard="128KB", size=SIZE)


def log_waits(folder, worker):
    """A worker that took the outage for a first contact would give up at once."""
    patience.FIRST_CONTACT_SECONDS = 0
    logging.getLogger("aiinfra_data").addHandler(logging.FileHandler(folder / f"waits-{worker}"))


def waits(problem):
    """Counts the waits for this problem that each worker has logged."""
    logs = (Path(f"waits-{worker}") for worker in range(WORKERS))
    lines = (log.read_text().splitlines() if log.exists() else [] for log in logs)
    return [sum(problem in line and "Trying again" in line for line in each) for each in lines]


def fail_until_logged(proxy, fault, problem, *, in_all_workers):
    """Fails every request until two more waits were logged, so that the test does not depend on time."""
    before, enough = waits(problem), all if in_all_workers else any
    proxy.fault = lambda _: (
        None if enough(now >= earlier + 2 for now, earlier in zip(waits(problem), before, strict=True)) else fault
    )


def pairs(batches):
    return [pair for batch in batches for pair in zip(batch["__key__"], batch["data"], strict=True)]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_loader_outlasts_outages_and_throttling_with_the_right_samples(url, proxy, start_method, tmp_path):
    calm = ShardLoader(ShardReader(url, **SMALL), 8, num_workers=WORKERS)
    expected = [pairs(calm), pairs(calm)]
    assert sorted(expected[0]) == sorted((str(n), random.Random(n).randbytes(SIZE)) for n in range(SAMPLES))
    loader = ShardLoader(
        ShardReader(url, **SMALL),
        8,
        num_workers=WORKERS,
        multiprocessing_context=start_method,
        worker_init_fn=partial(log_waits, tmp_path),
    )
    # The first epoch's workers start during the outage. The second has the same ones.
    for epoch, (at_start, midway) in enumerate([(("lose", ""), (503, "503")), ((429, "429"), ("cut", ""))]):
        fail_until_logged(proxy, *at_start, in_all_workers=True)
        batches = iter(loader)
        first = [next(batches) for _ in range(WORKERS)]
        assert min(waits(at_start[1])) >= 2
        before = sum(waits(midway[1]))
        fail_until_logged(proxy, *midway, in_all_workers=False)
        assert pairs([*first, *batches]) == expected[epoch]
        assert sum(waits(midway[1])) >= before + 2


def test_a_reader_gives_up_when_its_patience_ends_and_then_goes_on_from_its_state(url, proxy):
    reader = ShardReader(url, storage_options={"retry_seconds": 0.2}, **SMALL)
    expected = [sample["__key__"] for sample in reader]
    samples = iter(reader)
    keys = [next(samples)["__key__"]]
    proxy.fault = lambda _: 503
    with pytest.raises(StoreError, match="retry_seconds"):
        keys.extend(sample["__key__"] for sample in samples)
    proxy.fault = lambda _: None
    reader.load_state_dict(reader.state_dict())
    assert keys + [sample["__key__"] for sample in reader] == expected


def test_closing_a_reader_ends_its_waits(url, proxy, monkeypatch, caplog):
    monkeypatch.setattr(patience, "FIRST_PAUSE", 100)
    monkeypatch.setattr(threads, "_PATIENCE", 60)  # Closing would otherwise leave a stuck thread behind.
    proxy.fault = lambda request: 503 if request.path.endswith("part-00002.tar") else None
    samples = iter(ShardReader(url, shuffle=False, window="128KB"))
    next(samples)
    wait_until(lambda: "Trying again" in caplog.text, 10)
    started = time.monotonic()
    samples.close()
    assert time.monotonic() - started < 20


def test_ctrl_c_ends_a_loader_that_waits(url, proxy):
    proxy.fault = lambda request: None if request.path.endswith("manifest.json") else 503
    assert interrupted([sys.executable, "-c", UNTIL_INTERRUPTED, url, str(WORKERS)]) == -signal.SIGINT


def test_the_clean_up_after_ctrl_c_waits_for_no_outage(url, proxy, minio):
    proxy.requests.clear()
    proxy.fault = lambda _: 503 if any(each.path.endswith(".tar") for each in proxy.requests) else None
    assert interrupted([*AIINFRA, "stage", url, minio.new_url()]) == 130


def interrupted(command):
    """Presses Ctrl-C when the command has logged some waits, and returns its status."""
    with open("log", "w") as log, subprocess.Popen(command, stderr=log, start_new_session=True) as process:
        try:
            wait_until(lambda: Path("log").read_text().count("Trying again") > 4)
            os.killpg(process.pid, signal.SIGINT)
            return process.wait(8)
        finally:
            process.kill()
