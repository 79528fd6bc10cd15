"""What a pack leaves in its output so that the same command can finish it, and another cannot spoil it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from aiinfra_data.errors import DatasetError, FileConflictError, MissingFileError, some_of
from aiinfra_data.hashing import seal, unseal
from aiinfra_data.manifest import JOURNAL_FOLDER, METADATA, Shard, Skip, stays_inside
from aiinfra_data.packing.plan import Plan, PlannedShard
from aiinfra_data.stores import Store, join_url
from aiinfra_data.stores.base import list_beside
from aiinfra_data.threads import map_in_threads

JOURNAL = f"{JOURNAL_FOLDER}/job.json"


class Receipt(NamedTuple):
    """Says that a planned shard is finished."""

    shard: Shard | None
    """None if every sample was skipped."""
    skipped: tuple[Skip, ...]
    unlabelled: int


@dataclass(frozen=True)
class Journal:
    plan: str
    source: str
    """A hash of the name, size and time of every source file."""
    options: dict[str, Any]
    files: list[str]

    @classmethod
    def of(cls, plan: Plan) -> "Journal":
        options = json.loads(json.dumps({**asdict(plan.options), **plan.corpus.layout}))
        return cls(plan.hash(), plan.corpus.stamp, options, plan.files())

    @property
    def job(self) -> str:
        return self.plan + self.source


def read_journal(store: Store) -> Journal | None:
    try:
        journal = Journal(**unseal(store.read(JOURNAL)))
        if not all(map(stays_inside, journal.files)):
            raise ValueError("a name leads outside the dataset")
    except MissingFileError:
        return None
    except (ValueError, TypeError):
        raise DatasetError(
            f"The journal {join_url(store.url, JOURNAL)} is damaged, so it is not known which files pack wrote.",
            "Remove that output folder yourself, or choose another with -o.",
        ) from None
    return journal


def claim_output(store: Store, journal: Journal, overwrite: bool) -> None:
    """Makes the output this job's, or refuses. Removes only files that an earlier pack wrote."""
    earlier = read_journal(store)
    if earlier and not overwrite:
        _require_same_job(store, earlier, journal)
        return
    existing = list_beside(store, journal.files)
    strangers = sorted(set(journal.files).intersection(existing).difference(earlier.files if earlier else ()))
    if strangers:
        raise DatasetError(
            f"{store.url} holds files that pack did not write there: {some_of(strangers)}.",
            "Pack never replaces those. Choose another output with -o, or remove them yourself.",
        )
    if earlier:
        receipts = [file.name for file in store.list(JOURNAL_FOLDER) if file.name != JOURNAL]
        for name in (*earlier.files, *receipts, JOURNAL):
            store.delete(name)
    try:
        store.write(JOURNAL, seal(asdict(journal)), exclusive=True)
    except FileConflictError:
        _require_same_job(store, read_journal(store) or journal, journal)


def write_receipt(store: Store, job: str, shard_path: str, receipt: Receipt) -> None:
    store.write(_receipt_name(shard_path), seal([job, *receipt]))


def finished_shards(store: Store, journal: Journal, shards: Sequence[PlannedShard]) -> dict[str, Receipt]:
    """The receipts of the shards that need no more work, by path."""
    sizes = {name: file.size for name, file in list_beside(store, [JOURNAL, *journal.files]).items()}

    def valid_receipt(planned: PlannedShard) -> Receipt | None:
        try:
            job, shard, skipped, unlabelled = unseal(store.read(_receipt_name(planned.path)))
        except (MissingFileError, ValueError):
            return None
        shard = shard and Shard(*shard)
        whole = not shard or (sizes.get(planned.path), sizes.get(planned.index_path)) == (
            shard.bytes,
            shard.index_bytes,
        )
        return (
            Receipt(shard, tuple(Skip(*skip) for skip in skipped), unlabelled) if whole and job == journal.job else None
        )

    begun = [shard for shard in shards if _receipt_name(shard.path) in sizes]
    receipts = map_in_threads(valid_receipt, begun, 16)
    return {shard.path: receipt for shard, receipt in zip(begun, receipts, strict=True) if receipt}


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
