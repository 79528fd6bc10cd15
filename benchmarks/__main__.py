"""python -m benchmarks [SUITE...] [--work DIR] [--repeats N] [--baseline REV] [--no-peers] [--scale F] [--kind NAME]"""

import argparse
from pathlib import Path

from benchmarks import growth, packing, probes, reading, scale, staging
from benchmarks.baseline import unpack_baseline
from benchmarks.harness import Bench

SUITES = {
    suite.__name__: suite
    for suite in (
        *(packing.pack, packing.formats, packing.footprint, packing.zips, packing.hdf5),
        *(reading.read, reading.read_formats, reading.decode, reading.mixing, reading.traffic, reading.balance),
        *(staging.stage_local, staging.stage_s3, staging.stage_hdfs, staging.stream),
        *(scale.scale, scale.huge_manifest, growth.growth, probes.doctor),
    )
}

parser = argparse.ArgumentParser(description="Time aiinfra-data and its peers in turn, and print medians and ratios.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"Runs any of {', '.join(SUITES)} (default: all).")
parser.add_argument("--work", type=Path, default=Path("build/bench"), help="Holds the corpora, on the disk to time.")
parser.add_argument("--repeats", type=int, default=5, help="Runs each contender this many times (default: 5).")
parser.add_argument("--baseline", metavar="REV", help="Adds the code of this commit to every race.")
parser.add_argument("--no-peers", action="store_true", help="Leaves the other tools out of every race.")
parser.add_argument("--scale", type=float, default=1, help="Multiplies the sizes of the growth suite (default: 1).")
parser.add_argument("--kind", action="append", choices=growth.NAMES, help="Limits the growth suite to this kind.")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")
work = arguments.work.absolute()
work.mkdir(parents=True, exist_ok=True)
baseline = unpack_baseline(arguments.baseline, work) if arguments.baseline else None
bench = Bench(
    work,
    arguments.repeats,
    baseline=baseline,
    peers=not arguments.no_peers,
    scale=arguments.scale,
    kinds=arguments.kind or (),
)
for name in arguments.suites or SUITES:
    SUITES[name](bench)
