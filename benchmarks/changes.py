"""Times an append and a mended label against a full pack, and `ls` of a million samples."""

import json
import random
from pathlib import Path

from aiinfra_data import pack
from benchmarks.corpora import corpus, made, remove
from benchmarks.harness import Bench, Contender
from benchmarks.shell import AIINFRA, PYTHON, peak_memory, shell

_LISTED = 1_000_000
_IMPORTS = "import os, time; from aiinfra_data import pack, update"


def changes(bench: Bench) -> None:
    photos = corpus(bench.work, "photos")
    packed, output = bench.packed(photos), bench.output
    week = made(bench.work / "photos-week", lambda path: _new_week(photos, path))
    fixes = bench.work / "fixes.csv"
    fixes.write_text("__key__,label\nn00000000/n00000000_0.JPEG,n00000001\n")

    def copy() -> None:
        shell(f"cp -r {packed} {output}")

    calls = {
        "append 1%": f"pack('{week}', '{output}', append=True)",
        "mend one label": f"update('{output}', '{fixes}')",
    }
    contenders = {"full pack": _timed(f"pack('{photos}', '{output}')")._replace(inputs=[photos])}
    contenders |= {name: _timed(call)._replace(inputs=[week], before=copy) for name, call in calls.items()}
    bench.race("Change photos, start-up apart", contenders, cold=False)

    staged = bench.work / "staged"
    remove(staged)
    copy()
    whole = _staged_bytes(output, staged)
    for name, call in calls.items():
        shell(_timed(call).command)
        copied = _staged_bytes(output, staged)
        print(f"  the stage after {name}: {copied / 2**20:.1f} MB, {copied / whole:.1%} of the first")
    remove(staged)
    remove(output)

    million = made(bench.work / "million", _pack_million)
    listings = {
        f"ls {flag}".strip(): Contender(f"{AIINFRA} ls {million} {flag} > {output}", [million / ".aiinfra"], ours=True)
        for flag in ("", "--json", "--equal")
    }
    bench.race(f"List {_LISTED:,} samples", listings, cold=False)
    print(f"  memory of ls: {peak_memory(f'{AIINFRA} ls {million} > /dev/null') >> 20} MB")


def _timed(call: str) -> Contender:
    script = f"{_IMPORTS}; started = time.perf_counter(); {call}; os.sync(); print(time.perf_counter() - started)"
    return Contender(f'{PYTHON} -c "{script}"', ours=True, times_itself=True)


def _staged_bytes(dataset: Path, staged: Path) -> int:
    return int(json.loads(shell(f"{AIINFRA} stage {dataset} {staged} --json"))["bytes_copied"])


def _new_week(photos: Path, week: Path) -> None:
    """Makes other files of the sizes of every hundredth photo."""
    for number, path in enumerate(sorted(photos.glob("*/*"))[::100]):
        new = week / path.parent.name / f"new_{number}.JPEG"
        new.parent.mkdir(parents=True, exist_ok=True)
        new.write_bytes(b"\xff\xd8\xff\xe0" + random.Random(number).randbytes(path.stat().st_size - 4))


def _pack_million(path: Path) -> None:
    """The values are tiny, since `ls` reads none. The keys are like ImageNet's."""
    rows = (
        {"__key__": f"n{n % 1000:08d}/n{n % 1000:08d}_{n}.JPEG", "image": b"\xff\xd8\xff%d" % n, "label": n % 1000}
        for n in range(_LISTED)
    )
    pack(rows, path, format="lmdb", shard_size="256KB", progress=False)
