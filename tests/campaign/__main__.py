import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.campaign.changes import ChangeTrial
from tests.campaign.losses import LossTrial
from tests.campaign.trials import Trial
from tests.campaign.world import World
from tests.servers.hdfs import Hdfs
from tests.servers.minio import Minio

KINDS = [(kind, fault) for kind in (Trial, LossTrial, ChangeTrial) for fault in kind.FAULTS]

parser = argparse.ArgumentParser(description="Kill jobs, fill disks, cut connections and damage files at random.")
parser.add_argument("--trials", type=int, default=2000)
parser.add_argument("--first", type=int, default=0, help="the first trial's seed")
parser.add_argument("--jobs", type=int, default=1, help="how many trials run side by side")
parser.add_argument("--hdfs", help="the URL of a cluster to use (default: start one)")
parser.add_argument("--fault", choices=[fault for _, fault in KINDS], help="try only this kind of fault")
arguments = parser.parse_args()
KINDS = [(kind, fault) for kind, fault in KINDS if arguments.fault in (None, fault)]
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")


def run_trials(folder, seeds, results):
    world, outcomes = World(folder, minio, hdfs_url), Counter()
    trials = {}
    for seed in seeds:
        kind, fault = KINDS[seed % len(KINDS)]
        trials[seed] = kind(world, fault, seed)
    for seed, trial in sorted(trials.items(), key=lambda pair: pair[1].uses_loader):
        if trial.uses_loader:
            world.import_torch()
        try:
            outcomes[trial.fault, trial.run()] += 1
        except AssertionError as failure:
            outcomes[trial.fault, "FAILED"] += 1
            print(f"Trial {seed} ({trial}): {failure}", flush=True)
    results.put(outcomes)


with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    minio = stack.enter_context(closing(Minio(folder / "minio")))
    hdfs_url = arguments.hdfs or stack.enter_context(closing(Hdfs(folder / "hdfs", 1))).url
    os.environ.update(minio.environment)
    context = multiprocessing.get_context("fork")
    seeds, results = range(arguments.first, arguments.first + arguments.trials), context.SimpleQueue()
    jobs = [
        context.Process(target=run_trials, args=(folder / f"job{number}", seeds[number :: arguments.jobs], results))
        for number in range(arguments.jobs)
    ]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    outcomes = sum((results.get() for job in jobs if job.exitcode == 0), Counter())

for (fault, outcome), count in sorted(outcomes.items()):
    print(f"{count:5}  {fault:<16}{outcome}")
passed = sum(count for (_, outcome), count in outcomes.items() if outcome != "FAILED")
print(f"{arguments.trials} trials, {arguments.trials - passed} failed")
sys.exit(passed < arguments.trials)
