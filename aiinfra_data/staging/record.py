"""What stage leaves in its destination: which files are its own, and which it has checked."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.dataset.manifest import JOURNAL_FOLDER, stays_inside
from aiinfra_data.dataset.own_files import Written
from aiinfra_data.dataset.stored import StoredFile
from aiinfra_data.errors import MissingFileError
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo

RECORD = f"{JOURNAL_FOLDER}/stage.json"
_NOT_YET_SEEN = "?"  # No store gives a file this version.


@dataclass
class Record:
    fingerprint: str
    part: str
    own: list[str] = field(default_factory=list)
    """Only these files may be replaced or removed, so they are recorded before they are written."""
    checked: dict[str, str] = field(default_factory=dict)
    """Gives each file's checksum, size and version from when it was last read or written."""
    roots: dict[str, str] = field(default_factory=dict)
    """A copy of some splits has a root of its own. This gives the source's fingerprint for that root's."""

    @classmethod
    def read(cls, store: Store) -> "Record | None":
        """A damaged record counts as none: every file is then checked, and none is replaced."""
        try:
            stored = unseal(store.read(RECORD))
            record = cls(stored["fingerprint"], stored["part"], stored["own"], stored["checked"])
            record.roots = dict(stored.get("roots", {}))
        except (MissingFileError, ValueError, TypeError, KeyError):
            return None
        return record if all(map(stays_inside, record.own)) else None

    def write(self, store: Store, *, exclusive: bool = False) -> None:
        content = {"fingerprint": self.fingerprint, "part": self.part, "own": self.own, "checked": self.checked}
        store.write(RECORD, seal(content | {"roots": self.roots}), exclusive=exclusive)

    def is_same_job(self, other: "Record") -> bool:
        return (self.fingerprint, self.part) == (other.fingerprint, other.part)

    def vouches_for(self, file: StoredFile, found: FileInfo | None) -> bool:
        """Says whether the file had this checksum when it was last read or written, and has not changed since."""
        return found is not None and self.checked.get(file.name) == _mark(file, found)

    def expects(self, file: StoredFile) -> bool:
        """Says whether this content was written under the file's name, or was about to be."""
        return self.checked.get(file.name, "").startswith(f"{file.checksum} {file.size} ")

    def note_root(self, root: str, source: str) -> None:
        if root != source:
            self.roots = self.roots | {root: source}

    def take_over(self, files: Sequence[StoredFile]) -> None:
        """Makes the files stage's own. One that has no checksum here holds its own, as a manifest does."""
        self.own = sorted({*self.own, *(file.name for file in files)})
        for file in files:
            if file.checksum and not self.expects(file):
                self.announce(file)

    def keep_only(self, names: Container[str]) -> None:
        self.own = [name for name in self.own if name in names]
        self.checked = {name: mark for name, mark in self.checked.items() if name in names}

    def announce(self, file: StoredFile) -> None:
        """Records a file and its content before it is written, so that no file of stage is ever without proof."""
        self.checked[file.name] = f"{file.checksum} {file.size} {_NOT_YET_SEEN}"

    def written(self) -> dict[str, Written]:
        """Returns what stage wrote under each of its own names."""
        marks = {name: self.checked[name].split(" ", 2) for name in self.own if name in self.checked}
        return {name: Written(int(size), checksum, version) for name, (checksum, size, version) in marks.items()}

    def vouch_for(self, file: StoredFile, found: FileInfo) -> None:
        self.checked[file.name] = _mark(file, found)


def _mark(file: StoredFile, found: FileInfo) -> str:
    return f"{file.checksum} {found.size} {found.version}"
