"""Times a pack with a function that costs 1 ms a sample, against a generator, LitData and Hugging Face."""

import json
import random
import statistics
import string
import sys
import time
from collections.abc import Callable
from pathlib import Path

from aiinfra_data import PackedDataset
from benchmarks.corpora import made, remove
from benchmarks.harness import Bench, Contender
from benchmarks.mappers import prepare
from benchmarks.shell import PYTHON, is_installed, peer_python, shell

_DOCUMENTS, _FILES, _WORDS = 24_000, 24, 300
# No contender should spend its time on asking a server for news, or on compiling the modules that it imports.
_SETTINGS = "HF_HUB_OFFLINE=1 LITDATA_DISABLE_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE="


def map(bench: Bench) -> None:
    per_file = max(1, int(_DOCUMENTS * bench.scale) // _FILES)
    documents = per_file * _FILES
    source = made(bench.work / f"documents-{documents}", lambda path: _write_documents(path, per_file))
    warm_up = made(bench.work / f"documents-{_FILES}", lambda path: _write_documents(path, 1))
    rounds = _rounds_in_a_millisecond()

    def contender(name: str, count: Callable[[Path], int], python: str = PYTHON) -> Contender:
        def check() -> None:
            if (found := count(bench.output / "dataset")) != documents:
                sys.exit(f"{name} wrote {found:,} samples in place of {documents:,}.")

        program = f"{_SETTINGS} PYTHONPYCACHEPREFIX={bench.work}/bytecode {python} -m benchmarks.mappers {name}"
        remove(bench.output)
        shell(f"{program} {warm_up} {bench.output} 1")
        command = f"{program} {source} {bench.output} {rounds}"
        return Contender(command, [source], ours=count is _count_ours, after=check)

    contenders = {
        "pack(map=)": contender("mapped", _count_ours),
        "a generator to pack()": contender("generator", _count_ours),
    }
    if bench.peers:
        contenders["Hugging Face"] = contender("huggingface", _count_huggingface)
    if bench.peers and is_installed("peers", "LitData"):
        contenders["LitData"] = contender("litdata", _count_litdata, peer_python("peers"))
    bench.race(f"Prepare {documents:,} documents at 1 ms each ({rounds:,} rounds)", contenders, cold=False)


def _write_documents(folder: Path, per_file: int) -> None:
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 9))) for _ in range(5000)]
    folder.mkdir()
    for number in range(_FILES):
        lengths = (generator.randint(_WORDS // 2, _WORDS * 3 // 2) for _ in range(per_file))
        lines = (json.dumps({"text": " ".join(generator.choices(words, k=length))}) + "\n" for length in lengths)
        (folder / f"part-{number:02d}.jsonl").write_text("".join(lines))


def _rounds_in_a_millisecond() -> int:
    """Sizes the work once, so that every contender does the same amount, however it is scheduled."""
    rounds, calls, rates = 3000, 100, []
    for _ in range(50):  # The machine's speed wavers from second to second.
        started = time.process_time()
        for _ in range(calls):
            prepare({"text": "a word " * _WORDS}, rounds)
        rates.append(rounds * calls / (time.process_time() - started))
    return round(statistics.median(rates) / 1000)


def _count_ours(dataset: Path) -> int:
    return len(PackedDataset(dataset))


def _count_huggingface(dataset: Path) -> int:
    from datasets import load_from_disk

    return len(load_from_disk(dataset))


def _count_litdata(dataset: Path) -> int:
    return sum(chunk["chunk_size"] for chunk in json.loads((dataset / "index.json").read_text())["chunks"])
