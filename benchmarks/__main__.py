"""Runs the suites that the command line names. See python -m benchmarks --help."""

import argparse
from pathlib import Path

from benchmarks import changes, cloud, decoding, growth, mapping, packing, probes, reading, scale, staging, views
from benchmarks.baseline import unpack_baseline
from benchmarks.harness import Bench

SUITES = {
    suite.__name__: suite
    for suite in (
        *(packing.pack, packing.formats, packing.footprint, packing.zips, packing.hdf5),
        mapping.map,
        *(reading.read, reading.read_formats, reading.mixing, reading.traffic, reading.balance),
        decoding.decode,
        views.views,
        changes.changes,
        *(staging.stage_local, staging.stage_s3, staging.stage_hdfs, staging.stream),
        cloud.cloud,
        *(scale.scale, scale.huge_manifest, growth.growth, probes.doctor),
    )
}

parser = argparse.ArgumentParser(description="Time aiinfra-data and its peers in turn, and print medians and ratios.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"Runs any of {', '.join(SUITES)} (default: all).")
parser.add_argument("--work", type=Path, default=Path("build/bench"), help="Holds the corpora, on the disk to time.")
parser.add_argument("--repeats", type=int, default=5, help="Runs each contender this many times (default: 5).")
parser.add_argument("--baseline", metavar="REV", help="Adds the code of this commit to every race.")
parser.add_argument("--no-peers", action="store_true", help="Leaves the other tools out of every race.")
parser.add_argument("--scale", type=float, default=1, help="Scales growth, decode, map and cloud (default: 1).")
parser.add_argument(
    "--kind",
    action="extend",
    nargs="+",
    choices=(*growth.NAMES, *decoding.NAMES),
    metavar="NAME",
    help=f"Limits growth to any of {', '.join(growth.NAMES)}; and decode to any of {', '.join(decoding.NAMES)}.",
)
parser.add_argument("--pictures", type=Path, metavar="DIR", help="Gives decode this class tree instead of drawn JPEGs.")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")
if arguments.pictures and not arguments.pictures.is_dir():
    parser.error(f"no such folder: {arguments.pictures}")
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
    pictures=arguments.pictures.resolve() if arguments.pictures else None,
)
for name in arguments.suites or SUITES:
    SUITES[name](bench)
