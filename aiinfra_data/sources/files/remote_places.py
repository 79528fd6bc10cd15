"""Implements `Place` for values at URLs, which are read with no copy on disk."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.sample_table import Entries, Place
from aiinfra_data.errors import one_line
from aiinfra_data.host.threads import do_in_threads
from aiinfra_data.sources.files.lost import SourceGoneError
from aiinfra_data.sources.files.places import PackedShard, ZipMembers, members_of, stream_whole
from aiinfra_data.sources.files.read_ahead import VANISHED
from aiinfra_data.sources.files.remote_files import THREADS, ChangedFileError, RemoteFile, Window
from aiinfra_data.sources.files.shard_damage import require_same_shard
from aiinfra_data.sources.files.zip_members import DamagedMemberError, read_member, stream_member
from aiinfra_data.stores import Store

_USUAL_ZIP_HEADER = 160  # A member's own header is this long at most, without its name. A longer one costs a request.


@dataclass(frozen=True)
class Objects:
    """Holds each value as an object of its own in a store."""

    store: Store
    prefix_length: int = 0
    """This many bytes of a value's name come before its name in the store."""
    path: str = ""

    def file(self, entries: Entries, row: int) -> RemoteFile:
        name = to_text(entries.names[row][self.prefix_length :])
        return RemoteFile(self.store, name, int(entries.size[row]), int(entries.detail("version")[row]))

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        files, buffers = [self.file(entries, row) for row in range(len(entries))], list(targets)
        checksums, problems = [0] * len(files), {}

        def read(row: int) -> None:
            if problem := files[row].try_read(0, buffers[row]):
                problems[row] = problem
            checksums[row] = value_checksum(buffers[row])

        do_in_threads(read, range(len(files)), THREADS)
        self._require_folders_in_sight(files[row].name for row, why in problems.items() if why == VANISHED)
        return checksums, dict(sorted(problems.items()))

    def _require_folders_in_sight(self, vanished: Iterable[str]) -> None:
        """Fails if objects vanished along with all that lay beside them, by the rule that `lost.py` has for disks."""
        counts = Counter(name.rpartition("/")[0] for name in vanished)
        if not counts:
            return
        folders = sorted(folder for folder, count in counts.items() if folder and count > 1)
        for store in (self.store, *map(self.store.below, folders)):
            if not store.holds_files():
                raise SourceGoneError(
                    f"Nothing is left in {one_line(store.url)}.", "The source must stay until it is packed."
                )

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        file = self.file(entries, row)
        window = Window(file, file.size)
        try:
            for offset in range(0, file.size, MB):
                yield bytes(window.read(MB, offset))
        except ChangedFileError:
            raise DamagedMemberError("it changed or vanished after the scan") from None

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since no local file holds the value."""


class RemoteRanges(ABC):
    """Holds many values in one file at a URL. `holding.py` reads those of many such places at once."""

    file: RemoteFile
    path = ""

    @abstractmethod
    def stored_sizes(self, entries: Entries) -> Ints:
        """Returns how many bytes should be fetched for each value, from its offset on."""

    @abstractmethod
    def extract(self, window: Window, entries: Entries, targets: Iterator[memoryview]) -> dict[int, str]:
        """Fills the targets from the window, and says by row why any value is damaged."""

    @abstractmethod
    def in_copy(self, path: str, modified: int) -> Place:
        """Returns the place of the same values in a local copy of the file."""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        buffers = list(targets)
        problems = self.extract(self.window_for(entries), entries, iter(buffers))
        return list(map(value_checksum, buffers)), problems

    def locate(self, entries: Entries, row: int) -> None:  # noqa: B027
        """Gives no position, since no local file holds the value."""

    def window_for(self, entries: Entries) -> Window:
        return Window(self.file, int((entries.detail("offset") + self.stored_sizes(entries)).max()))


@dataclass(frozen=True)
class RemoteShard(RemoteRanges):
    """Is a `PackedShard` at a URL."""

    file: RemoteFile

    def stored_sizes(self, entries: Entries) -> Ints:
        return entries.size

    def extract(self, window: Window, entries: Entries, targets: Iterator[memoryview]) -> dict[int, str]:
        checksums = []
        for offset, target in zip(entries.detail("offset").tolist(), targets, strict=True):
            window.read_into(target, offset)
            checksums.append(value_checksum(target))
        damaged = np.flatnonzero(np.array(checksums, np.uint64) != entries.detail("checksum"))
        if len(damaged):
            require_same_shard(self.file)
        return dict.fromkeys(damaged.tolist(), f"its checksum does not match in {self.file.url}")

    def in_copy(self, path: str, modified: int) -> Place:
        return PackedShard(path, modified, self.file)

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return stream_whole(self, entries, row)


@dataclass(frozen=True)
class RemoteZipMembers(RemoteRanges):
    """Is `ZipMembers` at a URL."""

    file: RemoteFile
    method: int

    def stored_sizes(self, entries: Entries) -> Ints:
        return np.asarray(entries.detail("compressed_size") + entries.names.lengths + _USUAL_ZIP_HEADER)

    def extract(self, window: Window, entries: Entries, targets: Iterator[memoryview]) -> dict[int, str]:
        problems = {}
        for row, (member, target) in enumerate(zip(members_of(entries), targets, strict=True)):
            try:
                read_member(window, self.method, member, target)
            except DamagedMemberError as error:
                problems[row] = f"{error} in {self.file.url}"
        return problems

    def in_copy(self, path: str, modified: int) -> Place:
        return ZipMembers(path, self.method, modified, shown_as=self.file.url)

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        entry = entries.take(slice(row, row + 1))
        (member,) = members_of(entry)
        return stream_member(self.window_for(entry), self.method, member)
