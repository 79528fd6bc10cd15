"""python -m benchmarks [SUITE...] [--work DIR] [--repeats N]"""

import argparse
from pathlib import Path

from benchmarks import packing, probes, reading, scale, staging
from benchmarks.harness import Bench

SUITES = {
    suite.__name__: suite
    for suite in (
        *(packing.pack, packing.formats, packing.footprint, packing.zips, packing.hdf5),
        *(reading.read, reading.read_formats, reading.decode, reading.mixing, reading.traffic, reading.balance),
        *(staging.stage_local, staging.stage_s3, staging.stage_hdfs, staging.stream),
        *(scale.scale, scale.huge_manifest, probes.doctor),
    )
}

parser = argparse.ArgumentParser(description="Time aiinfra-data and its peers in turn, and print medians and ratios.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
parser.add_argument("--work", type=Path, default=Path("build/bench"), help="for the corpora, on the disk to measure")
parser.add_argument("--repeats", type=int, default=5)
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")
arguments.work.mkdir(parents=True, exist_ok=True)
for name in arguments.suites or SUITES:
    SUITES[name](Bench(arguments.work.absolute(), arguments.repeats))
