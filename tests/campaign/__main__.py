import argparse
import os
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.campaign.trials import Trial, World
from tests.servers.hdfs import Hdfs
from tests.servers.minio import Minio

parser = argparse.ArgumentParser(description="Kill jobs, fill disks, cut connections and damage files at random.")
parser.add_argument("--trials", type=int, default=600)
parser.add_argument("--first", type=int, default=0, help="the first trial's seed")
parser.add_argument("--hdfs", help="the URL of a cluster to use (default: start one)")
arguments = parser.parse_args()

with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    minio = stack.enter_context(closing(Minio(folder / "minio")))
    hdfs_url = arguments.hdfs or stack.enter_context(closing(Hdfs(folder / "hdfs", 1))).url
    os.environ.update(minio.environment)
    world, outcomes = World(folder, minio, hdfs_url), Counter()
    for seed in range(arguments.first, arguments.first + arguments.trials):
        trial = Trial(world, seed)
        try:
            outcomes[trial.fault, trial.run()] += 1
        except AssertionError as failure:
            outcomes[trial.fault, "FAILED"] += 1
            print(f"Trial {seed} ({trial}): {failure}", flush=True)

for (fault, outcome), count in sorted(outcomes.items()):
    print(f"{count:5}  {fault:<8}{outcome}")
failed = sum(count for (_, outcome), count in outcomes.items() if outcome == "FAILED")
print(f"{arguments.trials} trials, {failed} failed")
sys.exit(bool(failed))
