"""What stage leaves in its destination: which files are its own, and which it has checked."""

from dataclasses import asdict, dataclass, field

from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, stays_inside
from aiinfra_data.dataset.stored import StoredFile
from aiinfra_data.errors import MissingFileError
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo

RECORD = f"{JOURNAL_FOLDER}/stage.json"


@dataclass
class Record:
    fingerprint: str
    part: str
    own: list[str] = field(default_factory=list)
    """Written before the files are, since only these may ever be replaced or removed."""
    checked: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store) -> "Record | None":
        """A damaged record counts as none: every file is then checked, and none is replaced."""
        try:
            record = cls(**unseal(store.read(RECORD)))
        except (MissingFileError, ValueError, TypeError):
            return None
        return record if all(map(stays_inside, record.own)) else None

    def write(self, store: Store, *, exclusive: bool = False) -> None:
        store.write(RECORD, seal(asdict(self)), exclusive=exclusive)

    def is_same_job(self, other: "Record") -> bool:
        return (self.fingerprint, self.part) == (other.fingerprint, other.part)

    def vouches_for(self, file: StoredFile, found: FileInfo | None) -> bool:
        """Whether the file had this checksum when it was last read or written, and has not changed since."""
        return found is not None and self.checked.get(file.name) == _mark(file, found)

    def vouch_for(self, file: StoredFile, found: FileInfo) -> None:
        self.checked[file.name] = _mark(file, found)


def _mark(file: StoredFile, found: FileInfo) -> str:
    return f"{file.checksum} {found.size} {found.version}"
