"""Finds shards of another state of a dataset that no manifest lists, such as a killed pack leaves.

A change gives a shard a new name. So the new shard does not replace such a file, and other tools would read both.
"""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress

from aiinfra_data.base.sealing import unseal
from aiinfra_data.dataset.manifest import JOURNAL, stays_inside
from aiinfra_data.errors import DatasetError, MissingFileError, some_of
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import list_beside

_SHARD_OR_INDEX = re.compile(r"(part|extras)-\d{5,}(?P<change>-r\d+)?(\.tar|\.parquet|\.lmdb|\.tfrecord)?(\.idx)?")


def find_strays(store: Store, unknown: Collection[str], known: Collection[str], *, is_changed: bool) -> list[str]:
    """Takes the `unknown` files in the copy's folders, and the names that are `known` to be planned or stage's own.

    Beside a dataset that was never changed, only a name that a change gave counts.
    """
    shards = {name: match for name in unknown if (match := _SHARD_OR_INDEX.fullmatch(posixpath.basename(name)))}
    if not is_changed:
        return sorted(name for name, match in shards.items() if match["change"])
    packed = _packed_names(store).difference(known)  # These may lie in a split that the source no longer has.
    return sorted({*shards, *(packed & list_beside(store, packed).keys())})


def strays_error(store: Store, names: list[str]) -> DatasetError:
    shards_first = sorted(names, key=lambda name: "/." in f"/{name}")
    return DatasetError(
        f"{store.url} holds shards that the source lacks and stage did not write: {some_of(shards_first)}.",
        "An interrupted pack may have left them, and they may hold removed samples. "
        "Remove them, choose another destination, or add --overwrite to set them aside.",
    )


def _packed_names(store: Store) -> set[str]:
    with suppress(MissingFileError, ValueError, TypeError, KeyError):
        return set(filter(stays_inside, unseal(store.read(JOURNAL))["files"]))
    return set()
