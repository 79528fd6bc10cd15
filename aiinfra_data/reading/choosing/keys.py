"""Finds samples by their keys. A key may occur several times, as in adopted tars, and need not be UTF-8."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Hashes, value_checksum
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.reading.choosing.sieve import KeySieve, stored_bytes
from aiinfra_data.reading.fetch.sweep import Piece, gather, sweep
from aiinfra_data.reading.rows import Mask, RowMap
from aiinfra_data.reading.view import View

Key = str | bytes | os.PathLike[str]
KEY_TYPES = (str, bytes, os.PathLike)
_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")


def key_text(key: Any) -> str:
    if not isinstance(key, KEY_TYPES):
        raise UsageError(
            f"A key is text, but one of these is {key!r:.60}, of the type {type(key).__name__}.",
            "Give keys as `__key__` has them, such as '12'. To choose by position, give `where` a boolean array.",
        )
    name = os.fspath(key)
    return to_text(name) if isinstance(name, bytes) else name


def key_set(keys: Key | Iterable[Key]) -> set[str]:
    if isinstance(keys, KEY_TYPES) or not isinstance(keys, Iterable):
        return {key_text(keys)}
    listed = keys.to_pylist() if hasattr(keys, "to_pylist") else keys  # The items of a pyarrow array are not text.
    return {key if type(key) is str else key_text(key) for key in listed}


def mask_of_keys(view: View, keys: Set[str], *, may_lie_outside: bool) -> Mask:
    """Says of each sample whether it has one of the keys. A key that finds no sample is an error."""
    mask, unknown = _match(view.dataset, view.rows, keys)
    if unknown and may_lie_outside and not view.rows.is_whole:
        _, unknown = _match(view.dataset, RowMap(view.dataset), unknown)
    if unknown:
        place = view.dataset.url if may_lie_outside or view.rows.is_whole else f"this view of {view.dataset.url}"
        raise UsageError(
            f"{len(unknown):,} of the {len(keys):,} keys {'is' if len(unknown) == 1 else 'are'} not in {place}: "
            f"{some_of(sorted(map(repr, unknown)))}.",
            "Check their spelling and their split. `table()['__key__']` lists the keys that there are.",
        )
    return mask


def _match(dataset: StoredDataset, row_map: RowMap, keys: Set[str]) -> tuple[Mask, set[str]]:
    """Returns the samples that have these keys, and the keys that no sample has."""
    mask, unknown = _match_exactly(dataset, row_map, keys)
    if escaped := {_unescaped(key): key for key in unknown if _ESCAPED_BYTE.search(key)}:
        more, still_unknown = _match_exactly(dataset, row_map, escaped.keys())
        mask |= more
        unknown -= {key for exact, key in escaped.items() if exact not in still_unknown}
    return mask, unknown


def _match_exactly(dataset: StoredDataset, row_map: RowMap, keys: Set[str]) -> tuple[Mask, set[str]]:
    unknown = set(keys)
    if not keys:
        return np.zeros(row_map.size, bool), unknown
    sieve = KeySieve(keys)

    def match(piece: Piece) -> Mask:
        mask, rows = np.zeros(len(piece.rows), bool), sieve.candidates(piece.keys)
        texts = piece.keys.take(rows).texts()
        mask[rows] = list(map(keys.__contains__, texts))
        unknown.difference_update(texts)
        return mask

    return gather(sweep(dataset, row_map, match), row_map.size, bool), unknown


def _unescaped(key: str) -> str:
    """Undoes the escapes with which a table shows bytes that are not UTF-8."""
    return _ESCAPED_BYTE.sub(lambda match: to_text(bytes.fromhex(match[1])), key)


class KeyFinder:
    """Holds a hash of each key of a view. `key_of` gives the true key of an id, since two keys may share a hash."""

    def __init__(self, view: View) -> None:
        hashes: Hashes = gather(sweep(view.dataset, view.rows, _hashes), view.rows.size, np.uint64)
        self._ids = np.argsort(hashes)
        hashes.sort()
        self._hashes = hashes

    def ids(self, key: str, key_of: Callable[[int], str]) -> list[int]:
        for spelling in dict.fromkeys([key, _unescaped(key)]):
            if found := [sample_id for sample_id in self._candidates(spelling) if key_of(sample_id) == spelling]:
                return sorted(found)
        return []

    def _candidates(self, key: str) -> Iterator[int]:
        wanted = np.uint64(value_checksum(stored_bytes(key)))
        return map(int, self._ids[self._hashes.searchsorted(wanted) : self._hashes.searchsorted(wanted, "right")])


def _hashes(piece: Piece) -> Hashes:
    return np.fromiter(map(value_checksum, piece.keys), np.uint64, len(piece.rows))
