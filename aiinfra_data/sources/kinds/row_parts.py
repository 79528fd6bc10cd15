"""Notices the parts that a set of files with names like `train-00001-of-00004` lacks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from aiinfra_data.errors import one_line

_PART = re.compile(r"(?P<set>.*\D)(?P<number>\d+)-of-(?P<count>\d{1,9})\b.*", re.S)


def notes_on_missing_parts(names: Sequence[str]) -> Iterator[str]:
    """People often fetch a few parts on purpose, so this is no error."""
    sets: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for match in filter(None, map(_PART.fullmatch, names)):
        sets[match["set"], match["count"]].add(match["number"])
    for (start, count), numbers in sets.items():
        if len(numbers) < int(count):
            yield f"Only {len(numbers):,} of the {int(count):,} files {one_line(start)}*-of-{count} are in the source."
