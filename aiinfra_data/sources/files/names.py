"""Finds the names that an archive or a dataset can hold, but a file system cannot."""

from collections.abc import Iterable

from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.manifest import Skip, stays_inside

LONGEST_PART = 255
LONGEST_PATH = 3584  # Linux allows 4,095 bytes. The rest is left for the folder that is unpacked into.
MOST_FOLDERS = 256


def unwritable_names(names: Iterable[str]) -> list[Skip]:
    """Returns the names that cannot be written as files into one folder, each with its reason."""
    unwritable, plain = [], []
    for name in names:
        if reason := _fault_of(name):
            unwritable.append(Skip(name, reason))
        else:
            plain.append(name)
    folders = with_parents(name.rpartition("/")[0] for name in plain)
    return unwritable + [Skip(name, "its name is also that of a folder") for name in plain if name in folders]


def with_parents(folders: Iterable[str]) -> set[str]:
    """Returns these folders and all that lie above them. Each is visited once, however many lie below it."""
    found: set[str] = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found


def _fault_of(name: str) -> str | None:
    if not stays_inside(name):
        return "its name is no plain path"
    try:
        encoded = to_bytes(name)
    except UnicodeError:
        return "its name is no valid text"
    if len(encoded) <= LONGEST_PART:
        return None
    if len(encoded) > LONGEST_PATH:
        return f"its path has more than {LONGEST_PATH:,} bytes"
    if encoded.count(b"/") > MOST_FOLDERS:
        return f"it lies more than {MOST_FOLDERS} folders deep"
    if max(map(len, encoded.split(b"/"))) > LONGEST_PART:
        return f"a part of its name has more than {LONGEST_PART} bytes"
    return None
