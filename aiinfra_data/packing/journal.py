"""What a pack leaves in its output so that the same command can finish it, and another cannot spoil it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, METADATA, Shard, Skip, stays_inside
from aiinfra_data.dataset.stored import index_file, shard_file
from aiinfra_data.errors import DatasetError, FileConflictError, MissingFileError, some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.packing.plan import Plan, ShardPath
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.base import FileInfo, list_beside
from aiinfra_data.stores.stream import is_intact

JOURNAL = f"{JOURNAL_FOLDER}/job.json"


class Receipt(NamedTuple):
    """Says that a planned shard is finished."""

    shard: Shard | None
    """This is None if every sample was skipped."""
    skipped: tuple[Skip, ...]
    unlabelled: int


@dataclass(frozen=True)
class Journal:
    """Says which job an output belongs to, and which files that job writes."""

    plan: str
    source: str
    """This hash covers the name, size and time of every source file."""
    options: dict[str, Any]
    files: list[str]

    @classmethod
    def of(cls, plan: Plan) -> "Journal":
        options = json.loads(json.dumps(plan.options.to_json() | plan.corpus.layout))
        return cls(plan.hash(), plan.corpus.stamp, options, plan.files())

    @property
    def job(self) -> str:
        return self.plan + self.source

    def encode(self) -> bytes:
        return seal({"plan": self.plan, "source": self.source, "options": self.options, "files": self.files})

    @classmethod
    def decode(cls, data: bytes) -> "Journal":
        stored = unseal(data)
        return cls(stored["plan"], stored["source"], stored["options"], stored["files"])


def read_journal(store: Store) -> Journal | None:
    try:
        journal = Journal.decode(store.read(JOURNAL))
        if not all(map(stays_inside, journal.files)):
            raise ValueError("a name leads outside the dataset")
    except MissingFileError:
        return None
    except (ValueError, TypeError, KeyError):
        raise DatasetError(
            f"The journal {join_url(store.url, JOURNAL)} is damaged, so it is not known which files pack wrote.",
            "Remove that output folder yourself, or choose another with -o.",
        ) from None
    return journal


def claim_output(store: Store, journal: Journal, overwrite: bool, before_removal: Callable[[], None]) -> None:
    """Makes the output this job's, or refuses. Removes only files that an earlier pack wrote."""
    earlier = read_journal(store)
    if earlier and not overwrite:
        _require_same_job(store, earlier, journal)
        return
    existing = list_beside(store, journal.files)
    foreign = sorted(set(journal.files).intersection(existing).difference(earlier.files if earlier else ()))
    if foreign:
        raise DatasetError(
            f"{store.url} holds files that pack did not write there: {some_of(foreign)}.",
            "Pack never replaces those. Choose another output with -o, or remove them yourself.",
        )
    if earlier:
        before_removal()
        receipts = [file.name for file in store.list(JOURNAL_FOLDER) if file.name != JOURNAL]
        for name in (*earlier.files, *receipts, JOURNAL):
            store.delete(name)
    try:
        store.write(JOURNAL, journal.encode(), exclusive=True)
    except FileConflictError:
        _require_same_job(store, read_journal(store) or journal, journal)


def write_receipt(store: Store, job: str, at: ShardPath, receipt: Receipt) -> None:
    found = [store.stat(name) for name in (at.path, at.index_path)] if receipt.shard else []
    store.write(
        _receipt_name(at.path),
        seal([job, [file and file.version for file in found], receipt.shard, receipt.skipped, receipt.unlabelled]),
    )


def finished_shards(
    store: Store, job: str, shards: Sequence[ShardPath], stat: Callable[[str], FileInfo | None]
) -> dict[str, Receipt]:
    """Returns the receipts of the shards that need no more work, by the shards' paths."""

    def valid_receipt(at: ShardPath) -> Receipt | None:
        try:
            own_job, versions, shard, skipped, unlabelled = unseal(store.read(_receipt_name(at.path)))
        except (MissingFileError, ValueError):
            return None
        shard = shard and Shard(*shard)
        files = (shard_file(shard), index_file(shard)) if shard else ()
        if own_job != job:
            return None
        for path, file, version in zip((at.path, at.index_path), files, versions, strict=False):
            if not is_intact(store, stat(path), file.size, file.checksum, version):
                return None
        return Receipt(shard, tuple(Skip(*skip) for skip in skipped), unlabelled)

    begun = [at for at in shards if stat(_receipt_name(at.path))]
    receipts = map_in_threads(valid_receipt, begun, 16)
    return {at.path: receipt for at, receipt in zip(begun, receipts, strict=True) if receipt}


def _require_same_job(store: Store, earlier: Journal, journal: Journal) -> None:
    if earlier.job == journal.job:
        return
    changes = [
        f"{name} was {earlier.options.get(name)!r} and is now {journal.options.get(name)!r}"
        for name in {**earlier.options, **journal.options}
        if earlier.options.get(name) != journal.options.get(name)
    ]
    cause = f"the options changed ({'; '.join(changes)})" if changes else "the source changed since, or is another one"
    raise DatasetError(
        f"{store.url} holds a different pack: {cause}.",
        "Add --overwrite to replace it, or choose another output with -o.",
    )


def _receipt_name(shard_path: str) -> str:
    return f"{JOURNAL_FOLDER}/{shard_path.removeprefix(METADATA + '/').replace('/', '-')}.done"
