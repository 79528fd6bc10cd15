"""Miniatures whose samples are texts."""

import gzip
import json

from tests.datasets.contents import each, json_lines, lines, others
from tests.datasets.miniature import Right, miniature


@miniature(Right({"train": 6, "test": 3}, holds={"train.json/4": ["Count to 4", "", "4"]}))
def json_array_corpus():
    rows = [{"instruction": f"Count to {n}", "input": "", "output": str(n)} for n in range(6)]
    return {"train.json": json.dumps(rows, indent=1), "test.json": json.dumps(rows[:3], indent=1)}


_MESSAGES = [
    "ham\tLunch at one",
    "spam\tClaim your prize",
    "ham\tOn my way",
    "ham\tRing me later",
    "spam\tFree tickets",
]


@miniature(Right({"": 5}, any_labels=True, holds={"messages.tsv/0": ["Lunch at one"]}))
def headerless_text_table():
    return {"messages.tsv": lines(_MESSAGES)}


@miniature(Right({"": 4}, each("neg pos", 2), label_of={"reviews.csv/1": "neg"}, holds={"reviews.csv/1": ["Dreary"]}))
def capital_label_header():
    return {"reviews.csv": lines("Text,Label", "A delight,pos", "Dreary,neg", "Well made,pos", "Far too slow,neg")}


@miniature(Right(refusal=["sst2", "mnli"]))
def two_tasks_in_one_folder():
    files = {}
    for split, count in {"train": 4, "validation": 2}.items():
        files[f"sst2/{split}.jsonl"] = json_lines({"sentence": f"text {n}", "label": n % 2} for n in range(count))
        pairs = ({"premise": "rain", "hypothesis": "wet", "label": n % 3} for n in range(count))
        files[f"mnli/{split}.jsonl"] = json_lines(pairs)
    return files


@miniature(Right({"train": 12, "test": 8}, {"neg": 8, "pos": 8, None: 4}, label_of={"test/neg/1_2.txt": "neg"}), "imdb")
def imdb():
    ratings = {"train/pos": 9, "train/neg": 2, "train/unsup": 0, "test/pos": 9, "test/neg": 2}
    files = others(f"{folder}/{n}_{rating}.txt" for folder, rating in ratings.items() for n in range(4))
    files |= {folder.replace("/", "/urls_") + ".txt": lines(["title/tt01/usercomments"] * 4) for folder in ratings}
    files |= each("train/labeledBow.feat train/unsupBow.feat test/labeledBow.feat", "9 0:1 1:2\n")
    return files | {"imdb.vocab": "the\nand\n", "imdbEr.txt": "0.04\n0.2\n", "README": "Reviews"}


@miniature(Right({"train": 6, "validation": 3}, holds={"c4-train.00001-of-00002.json.gz/2": ["page 2", "site/2"]}))
def c4_json_gz():
    data = gzip.compress(json_lines({"text": f"page {n}", "url": f"site/{n}"} for n in range(3)).encode())
    shards = ("train.00000-of-00002", "train.00001-of-00002", "validation.00000-of-00001")
    return {f"c4-{shard}.json.gz": data for shard in shards}
