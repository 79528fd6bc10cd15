"""Expected failures, sorted by what the user should do about them. Any other exception is a bug."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@")
_QUERY = re.compile(r"(https?://[^\s?]*\?)[^\s'\"]*[^\s'\".,:]")


def without_secrets(text: str) -> str:
    """URLs may carry a password or a signature."""
    return _QUERY.sub(r"\1***", _LOGIN.sub("***@", text))


class AiinfraError(Exception):
    """What went wrong and where, then the next step."""

    exit_status = 1

    def __init__(self, problem: str, advice: str = "") -> None:
        # One argument in `args`, so that the error survives the trip out of a DataLoader worker.
        super().__init__(without_secrets(f"{problem}\n{advice}" if advice else problem))


def first_line(error: Exception) -> str:
    """The problem without the advice."""
    return str(error).partition("\n")[0]


class UsageError(AiinfraError, ValueError):
    """Change an argument."""

    exit_status = 2


class Reading(NamedTuple):
    """One way to understand a source, and the flags that choose it."""

    meaning: str
    flags: tuple[str, ...]


class AmbiguousSourceError(UsageError):
    """Choose one of several readings of a source."""

    def __init__(self, problem: str, readings: Sequence[Reading] = ()) -> None:
        self.problem = problem
        self.readings = tuple(readings)
        super().__init__(self.explain([]))

    def explain(self, command: Sequence[str]) -> str:
        choices = [f"  {meaning}:\n    {shlex.join([*command, *flags])}" for meaning, flags in self.readings]
        return without_secrets("\n".join([self.problem, *choices]))


class SourceError(AiinfraError):
    """Mend the source, or leave the named files out."""


class StoreError(AiinfraError):
    """Check the storage: its address, permissions, space or network."""


class MissingFileError(StoreError):
    """A store holds no file of that name."""


class FileConflictError(StoreError):
    """A file that may be created only once is already there."""


class DatasetError(AiinfraError):
    """The place does not hold the dataset that the call needs."""


class CorruptDataError(DatasetError):
    """Stored bytes differ from what was written: stage or pack the dataset again."""


def some_of(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join([*names[:most], *more])
