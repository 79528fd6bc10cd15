"""Calls one function on each line of some JSONL files and stores the results, in the way that each tool advises.

python -m benchmarks.mappers NAME SOURCE OUTPUT ROUNDS
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

WORKERS = 2
Sample = dict[str, Any]


def prepare(sample: Sample, rounds: int) -> Sample:
    """Stands for a tokenizer. Its cost is a fixed number of rounds of a hash, whose result is stored."""
    text = sample["text"].encode()
    digest = hashlib.pbkdf2_hmac("sha256", text, b"salt", rounds)
    return {"tokens": np.frombuffer(text[: len(text) // 2 * 2], np.uint16), "digest": digest.hex()}


def prepare_file(path: str, rounds: int) -> Iterator[Sample]:
    with open(path) as lines:
        for line in lines:
            yield prepare(json.loads(line), rounds)


def prepare_batch(batch: dict[str, list[str]], rounds: int) -> dict[str, list[Any]]:
    results = [prepare({"text": text}, rounds) for text in batch["text"]]
    return {name: [result[name] for result in results] for name in results[0]}


def files_in(source: str) -> list[str]:
    return sorted(map(str, Path(source).glob("*.jsonl")))


def mapped(source: str, output: str, rounds: int) -> None:
    from aiinfra_data import pack

    pack(source, f"{output}/dataset", map=partial(prepare, rounds=rounds), workers=WORKERS, scratch=output)


def generator(source: str, output: str, rounds: int) -> None:
    from aiinfra_data import pack

    samples = (sample for path in files_in(source) for sample in prepare_file(path, rounds))
    pack(samples, f"{output}/dataset", workers=WORKERS, scratch=output)


def huggingface(source: str, output: str, rounds: int) -> None:
    from datasets import load_dataset

    texts = load_dataset("json", data_files=files_in(source), split="train", cache_dir=f"{output}/cache")
    results = texts.map(
        prepare_batch, fn_kwargs={"rounds": rounds}, batched=True, remove_columns=["text"], num_proc=WORKERS
    )
    results.save_to_disk(f"{output}/dataset", max_shard_size="128MB")


def litdata(source: str, output: str, rounds: int) -> None:
    from litdata import optimize

    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{output}/cache"
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{output}/data-cache"
    function = partial(prepare_file, rounds=rounds)
    optimize(function, files_in(source), f"{output}/dataset", chunk_bytes="128MB", num_workers=WORKERS)


if __name__ == "__main__":
    name, source, output, rounds = sys.argv[1:]
    Path(output).mkdir(parents=True)
    {each.__name__: each for each in (mapped, generator, huggingface, litdata)}[name](source, output, int(rounds))
    os.sync()
