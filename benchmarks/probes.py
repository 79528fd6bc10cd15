"""Compares the doctor's disk figures with fio's, on the same file."""

import json
import os
import statistics

from benchmarks.corpora import made
from benchmarks.harness import Bench
from benchmarks.shell import AIINFRA, shell


def doctor(bench: Bench) -> None:
    path = made(bench.work / "noise", lambda path: path.write_bytes(os.urandom(2**30)))
    os.sync()
    fio = f"fio --name probe --filename {path} --readonly --direct 1 --time_based --runtime 2 --output-format json"
    ours, theirs = [], []
    for _ in range(bench.repeats):
        checks = json.loads(shell(f"{AIINFRA} doctor {path} --json || true"))["checks"]
        ours.append([check["value"] for check in checks if check["name"] in ("sequential read", "random reads")])
        large, small = (
            json.loads(shell(f"{fio} {flags}"))["jobs"][0]["read"] for flags in ("--rw read --bs 8M", "--rw randread")
        )
        theirs.append([large["bw_bytes"] / 2**20, small["iops"]])
    print("\nThe doctor and fio")
    for column, name in enumerate(("MB/s in reads of 8 MB", "reads of 4 KB a second")):
        own, other = (statistics.median(row[column] for row in rows) for rows in (ours, theirs))
        print(f"  {name:<24}{own:,.0f} and {other:,.0f}: {own / other - 1:+.0%}")
