"""Finds the samples that `--keys` names, from the indexes."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.beside import options_beside
from aiinfra_data.dataset.manifest import Shard
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import UsageError, shell_command, some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.reading.choosing.sieve import KeySieve, stored_bytes
from aiinfra_data.sources.key_list import read_keys, spellings
from aiinfra_data.stores import Location, StorageOptions

Place = tuple[StoredDataset, Shard, int]
"""Names a sample by its split, its shard and its row."""
_THREADS = 8


def find_samples(
    url: str, splits: Sequence[StoredDataset], keys: Location | Iterable[str], options: StorageOptions | None
) -> list[Place]:
    """Returns all samples that have these keys, in the order of the keys. A key that finds none is an error."""
    given = {key: spellings(stored_bytes(key)) for key in read_keys(keys, options_beside(url, keys, options))}
    if not given:
        raise UsageError("The list of keys is empty.", "Give --keys a file with one key a line, or leave it out.")
    wanted = {spelling for all_spellings in given.values() for spelling in all_spellings}
    sieve = KeySieve(list(map(to_text, wanted)))

    def search(split: StoredDataset, shard: Shard) -> list[tuple[bytes, int]]:
        stored = split.read_index(shard).keys
        rows = sieve.candidates(stored)
        return [(key, row) for key, row in zip(stored.take(rows), rows.tolist(), strict=True) if key in wanted]

    places: dict[bytes, list[Place]] = {}
    for split in splits:
        results = map_in_threads(partial(search, split), split.shards, _THREADS)
        for shard, found in zip(split.shards, results, strict=True):
            for key, row in found:
                places.setdefault(key, []).append((split, shard, row))
    meant = {key: next(filter(places.__contains__, each), None) for key, each in given.items()}
    if unknown := [repr(key) for key, spelling in meant.items() if spelling is None]:
        raise UsageError(
            f"{len(unknown):,} of the {len(given):,} keys {'is' if len(unknown) == 1 else 'are'} not in {url}: "
            f"{some_of(unknown)}.",
            f"`{shell_command(['aiinfra', 'ls', url])}` lists the keys that there are.",
        )
    return [place for spelling in dict.fromkeys(meant.values()) if spelling is not None for place in places[spelling]]


def rows_by_shard(places: Iterable[Place]) -> dict[tuple[StoredDataset, Shard], Ints]:
    rows: dict[tuple[StoredDataset, Shard], list[int]] = {}
    for split, shard, row in places:
        rows.setdefault((split, shard), []).append(row)
    return {at: np.sort(each) for at, each in rows.items()}
