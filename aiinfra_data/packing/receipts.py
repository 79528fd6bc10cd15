"""A receipt says what was written for a planned shard. It shows that the shard is finished, and that it is ours."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, METADATA, Shard, Skip
from aiinfra_data.dataset.own_files import Written, is_own, set_aside
from aiinfra_data.errors import MissingFileError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.plan import ShardPath
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo

_THREADS = 16


class Receipt(NamedTuple):
    shard: Shard | None
    """This is None if every sample was skipped."""
    skipped: tuple[Skip, ...]
    unlabelled: int


class _Stored(NamedTuple):
    job: str
    receipt: Receipt
    files: dict[str, Written]


def place_shard(store: Store, job: str, at: ShardPath, receipt: Receipt, put: Callable[[str], None]) -> None:
    """Calls `put` with the paths of the shard and of its index, and leaves the receipt.

    The receipt is written first too, so that no file of ours is ever without proof. It counts as finished only while
    the files match it.
    """
    files = _files_of(at.path, receipt, versions=[None, None])
    for found in filter(None, map(store.stat, files)):
        earlier = _read(store, at.path)
        if not is_own(store, found, earlier.files.get(found.name) if earlier else None, files[found.name]):
            set_aside(store, found.name)
    _write(store, job, at, receipt, versions=[None] * len(files))
    for path in files:
        put(path)
    _write(store, job, at, receipt, versions=[file.version if file else None for file in map(store.stat, files)])


def record_shard(store: Store, job: str, at: ShardPath, shard: Shard) -> None:
    """Leaves a receipt for a shard that a manifest lists, so that it can be proven ours when that has gone."""
    _write(store, job, at, Receipt(shard, skipped=(), unlabelled=0), versions=[None, None])


def finished_shards(
    store: Store, job: str, shards: Sequence[ShardPath], stat: Callable[[str], FileInfo | None]
) -> dict[str, Receipt]:
    """Returns the receipts of the shards that are there and whole, by the shards' paths."""

    def valid_receipt(at: ShardPath) -> Receipt | None:
        stored = _read(store, at.path)
        if stored is None or stored.job != job:
            return None
        for path, written in stored.files.items():
            found = stat(path)
            if found is None or not is_own(store, found, written):
                return None
        return stored.receipt

    begun = [at for at in shards if stat(receipt_name(at.path))]
    receipts = map_in_threads(valid_receipt, begun, _THREADS)
    return {at.path: receipt for at, receipt in zip(begun, receipts, strict=True) if receipt}


def written_files(store: Store, paths: Iterable[str]) -> dict[str, Written]:
    """Returns what the receipts of these shards say was written, by the files' paths."""
    receipts = filter(None, map_in_threads(lambda path: _read(store, path), paths, _THREADS))
    return {path: written for stored in receipts for path, written in stored.files.items()}


def receipt_name(shard_path: str) -> str:
    return f"{JOURNAL_FOLDER}/{shard_path.removeprefix(METADATA + '/').replace('/', '-')}.done"


def _write(store: Store, job: str, at: ShardPath, receipt: Receipt, versions: list[str | None]) -> None:
    store.write(receipt_name(at.path), seal([job, versions, receipt.shard, receipt.skipped, receipt.unlabelled]))


def _read(store: Store, shard_path: str) -> _Stored | None:
    try:
        job, versions, shard, skipped, unlabelled = unseal(store.read(receipt_name(shard_path)))
    except (MissingFileError, ValueError):
        return None
    receipt = Receipt(Shard(*shard) if shard else None, tuple(Skip(*skip) for skip in skipped), unlabelled)
    return _Stored(job, receipt, _files_of(shard_path, receipt, versions))


def _files_of(shard_path: str, receipt: Receipt, versions: Sequence[str | None]) -> dict[str, Written]:
    shard = receipt.shard
    if shard is None:
        return {}
    at = ShardPath(shard_path.removesuffix(shard.name).rstrip("/"), shard.name)
    return {
        at.path: Written(shard.bytes, shard.checksum, versions[0]),
        at.index_path: Written(shard.index_bytes, shard.index_checksum, versions[1]),
    }
