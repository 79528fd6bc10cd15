"""Tokenizes text corpora into blocks of uint16, and trains a small language model on a mix of them.

python pipelines/language_model.py books/ code.jsonl --weights 0.7 0.3 --tokenizer openai-community/gpt2

A corpus is any source whose samples have their document in the field that --field names.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn

from aiinfra_data import Mix, PackedDataset, ShardReader, pack
from aiinfra_data.torch import ShardLoader

PADDING = 65_535  # This is the largest uint16, and no token may have it as its id.

parser = argparse.ArgumentParser()
parser.add_argument("corpora", nargs="+")
parser.add_argument("--weights", type=float, nargs="+", help="each corpus's share of a batch (default: equal ones)")
parser.add_argument("--field", default="text")
parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name on the Hub, or a tokenizer.json")
parser.add_argument("--end", default="<|endoftext|>", help="the token that follows each document")
parser.add_argument("--block", type=int, default=128, help="tokens")
parser.add_argument("--batch", type=int, default=16)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--output", type=Path, default=Path("build/tokens"))


def load_tokenizer(name: str, end: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(name) if Path(name).is_file() else Tokenizer.from_pretrained(name)
    tokenizer.no_truncation()  # Some tokenizers are saved with a limit, and would cut long documents short.
    tokenizer.no_padding()
    if (largest := max(tokenizer.get_vocab().values())) >= PADDING:
        raise SystemExit(f"{name} has ids up to {largest:,}, and uint16 has room for those below {PADDING:,}.")
    if tokenizer.token_to_id(end) is None:
        raise SystemExit(f"{name} has no token {end}. Name the one that ends a document with --end.")
    return tokenizer


def pack_blocks(corpus: str, output: Path, tokenizer: Tokenizer, options: argparse.Namespace) -> PackedDataset:
    field, size, end = options.field, options.block, tokenizer.token_to_id(options.end)

    def blocks(sample: dict) -> list[dict]:
        """A document's last block is padded, so that no token is lost."""
        text = sample[field].decode() if isinstance(sample[field], bytes) else sample[field]
        tokens = [*tokenizer.encode(text, add_special_tokens=False).ids, end]
        tokens += [PADDING] * (-len(tokens) % size)
        return [{"tokens": block} for block in np.array(tokens, np.uint16).reshape(-1, size)]

    report = pack(corpus, output, map=blocks)
    print(f"{corpus}: {report.samples} blocks")
    return PackedDataset(output, split="train" if "train" in report.splits else None)


class SmallModel(nn.Module):
    def __init__(self, vocabulary: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.recur = nn.GRU(width, width, batch_first=True)
        self.predict = nn.Linear(width, vocabulary)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.predict(self.recur(self.embed(tokens))[0])


def main(options: argparse.Namespace) -> None:
    weights = options.weights or [1] * len(options.corpora)
    if len(weights) != len(options.corpora):
        parser.error("give one weight for each corpus")
    tokenizer = load_tokenizer(options.tokenizer, options.end)
    datasets = [
        pack_blocks(corpus, options.output / str(number), tokenizer, options)
        for number, corpus in enumerate(options.corpora)
    ]
    mix = Mix(list(zip(datasets, weights, strict=True)))
    loader = ShardLoader(ShardReader(mix), options.batch, num_workers=options.workers)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = SmallModel(max(tokenizer.get_vocab().values()) + 1).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
    for epoch in range(options.epochs):
        loader.set_epoch(epoch)
        total, targets_seen, sources = 0.0, 0, []
        for batch in loader:
            tokens = batch["tokens"].to(device).long()
            inputs, targets = tokens[:, :-1], tokens[:, 1:]
            scores = model(inputs.masked_fill(inputs == PADDING, 0))
            loss = nn.functional.cross_entropy(
                scores.flatten(0, 1), targets.flatten(), ignore_index=PADDING, reduction="sum"
            )
            count = int((targets != PADDING).sum())
            optimiser.zero_grad()
            (loss / max(count, 1)).backward()
            optimiser.step()
            total += loss.item()
            targets_seen += count
            sources += batch["__source__"].tolist()
        print(f"epoch {epoch}: loss {total / targets_seen:.3f}, blocks by corpus {np.bincount(sources).tolist()}")


if __name__ == "__main__":
    main(parser.parse_args())
