"""Keeps the large downloads and the `--map` results of a stopped run, so that the next run can go on with them."""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

RESUMABLE = "pieces-to-resume"
"""A download whose folder holds a record of this name is worth keeping."""
_KEPT_SECONDS = 3 * 24 * 3600


class UnfinishedCopies:
    """Is a folder beside the scratch folders. A copy is moved out of it for use, so no two runs share one."""

    def __init__(self, above: Path) -> None:
        self._folder = above / f"aiinfra-downloads-{os.geteuid()}"

    def keep_from(self, scratch_folder: Path) -> None:
        with suppress(OSError):
            for record in list(scratch_folder.glob(f"*/{RESUMABLE}")):
                self._folder.mkdir(mode=0o700, exist_ok=True)
                if record.is_file() and self._is_ours():
                    kept = self._folder / record.parent.name
                    shutil.rmtree(kept, ignore_errors=True)
                    os.utime(record.parent.rename(kept))

    def move_to(self, folder: Path) -> None:
        """Gives the kept copy of this folder's name to a run, if there is one."""
        with suppress(OSError):
            if self._is_ours():
                (self._folder / folder.name).rename(folder)
                self._folder.rmdir()

    def size(self) -> int:
        with suppress(OSError):
            return sum(file.stat().st_blocks * 512 for file in self._folder.rglob("*"))
        return 0

    def remove_old(self) -> None:
        with suppress(OSError):
            if self._is_ours():
                for kept in self._folder.iterdir():
                    if (kept / RESUMABLE).is_file() and time.time() - kept.stat().st_mtime > _KEPT_SECONDS:
                        shutil.rmtree(kept, ignore_errors=True)
                self._folder.rmdir()

    def _is_ours(self) -> bool:
        """In a folder that all users share, another could have made one of this name."""
        status = self._folder.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
