"""The journal says which job an output belongs to, so that the same command can finish it and no other spoils it."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import digest
from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL, stays_inside
from aiinfra_data.errors import DatasetError, MissingFileError
from aiinfra_data.packing.plan import Plan
from aiinfra_data.sources.options import MAP_KEY
from aiinfra_data.stores import Store, join_url


@dataclass(frozen=True)
class Journal:
    plan: str
    source: str
    """This hash covers the name, size and time of every source file."""
    options: dict[str, Any]
    files: list[str]
    missing_numbers: str | None
    """This hash says which numbers are missing, since the plan's takes them for 0. Older journals lack it."""
    checks_images: bool
    bad_files: list[str]
    """The scan skipped these files."""
    reads_urls: bool = False
    """It is true if a source was at a URL. Release 1 did not say so, and hashed a copy instead of the listing."""

    @classmethod
    def of(cls, plan: Plan, checks_images: bool, *, reads_urls: bool = False) -> "Journal":
        masks = (np.packbits(np.ma.getmaskarray(column)).tobytes() for column in plan.corpus.samples.numbers.values())
        return cls(
            plan=plan.hash(),
            source=plan.corpus.stamp,
            options=json.loads(json.dumps(plan.options.to_json() | plan.corpus.layout)),
            files=plan.files(),
            missing_numbers=digest(*masks),
            checks_images=checks_images,
            bad_files=[skip.name for skip in plan.corpus.bad_files],
            reads_urls=reads_urls,
        )

    @property
    def job(self) -> str:
        return self.plan + self.source

    def is_same_job(self, earlier: "Journal") -> bool:
        return earlier.job == self.job and earlier.missing_numbers in (None, self.missing_numbers)

    def mends(self, earlier: "Journal") -> bool:
        """Says whether this is the earlier command again, except that some files that it skipped can be read by now."""
        same_command = (self.options, self.checks_images) == (earlier.options, earlier.checks_images)
        return same_command and self.source == earlier.source and set(self.bad_files) < set(earlier.bad_files)

    def difference_from(self, earlier: "Journal") -> str:
        """Says why an earlier job is another one."""
        changes = [
            f"{name} was {earlier.options.get(name)!r} and is now {self.options.get(name)!r}"
            for name in earlier.options | self.options
            if earlier.options.get(name) != self.options.get(name)
        ]
        if changes:
            return f"the options changed ({'; '.join(changes)})"
        if MAP_KEY in self.options and self.source == earlier.source:
            return "the function of --map gave other results"
        return "the source changed since, is another one, or was read differently by another release"

    def encode(self) -> bytes:
        return seal(
            {
                "plan": self.plan,
                "source": self.source,
                "options": self.options,
                "files": self.files,
                "missing_numbers": self.missing_numbers,
                "checks_images": self.checks_images,
                "bad_files": self.bad_files,
                **({"reads_urls": True} if self.reads_urls else {}),
            }
        )

    @classmethod
    def decode(cls, data: bytes) -> "Journal":
        stored = unseal(data)
        return cls(
            plan=stored["plan"],
            source=stored["source"],
            options=stored["options"],
            files=stored["files"],
            missing_numbers=stored.get("missing_numbers"),
            checks_images=stored.get("checks_images", False),
            bad_files=stored.get("bad_files", []),
            reads_urls=stored.get("reads_urls", False),
        )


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
