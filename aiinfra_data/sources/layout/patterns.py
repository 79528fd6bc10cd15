"""Matches names against `--field NAME=PATTERN`. Names with equal captures form a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import SourceError, UsageError, some_of
from aiinfra_data.sources.layout.wildcards import ABOVE, Captures, Pattern

UNSTORED_CAPTURES = ("id", "path", "split", "label", ABOVE)


@dataclass(frozen=True, eq=False)
class Matches:
    rows: dict[str, Ints]
    """Holds for each field the index of each sample's name, or -1 where the sample lacks the field."""
    captures: dict[str, list[str | None]]

    @property
    def first_rows(self) -> Ints:
        """Returns for each sample the index of its name in the first field that it has."""
        table = np.stack(list(self.rows.values()))
        return np.asarray(table[(table >= 0).argmax(axis=0), np.arange(table.shape[1])])


def match_patterns(names: Sequence[str], patterns: Mapping[str, str]) -> Matches:
    if KEY in patterns or "" in patterns:
        raise UsageError("A field needs a name of its own.", "Write --field NAME=PATTERN.")
    found = _match(names, patterns, anywhere=False)
    if not all(found.values()):
        found = _match(names, patterns, anywhere=True)
    for field, matches in found.items():
        if not matches:
            raise UsageError(
                f"The pattern {patterns[field]!r} of --field {field} matches nothing.",
                f"Names in the source look like this: {some_of(names[:: max(1, len(names) // 3)], 3)}.",
            )
    capture_names = [list(next(iter(matches.values()))) for matches in found.values()]
    identities: dict[str, dict[int, object]]
    if len(found) == 1:
        identities = {field: {row: (row,) for row in matches} for field, matches in found.items()}
    else:
        shared = [name for name in capture_names[0] if all(name in others for others in capture_names)]
        identities = {
            field: {row: tuple(captures[name] for name in shared) for row, captures in matches.items()}
            for field, matches in found.items()
        }
    samples: dict[object, dict[str, int]] = {}
    for field, by_row in identities.items():
        for row, identity in by_row.items():
            if (other := samples.setdefault(identity, {}).setdefault(field, row)) != row:
                raise SourceError(
                    f"{names[other]} and {names[row]} would both be the field {field} of one sample.",
                    "Samples are told apart by the captures that all patterns share: add one to each.",
                )
    rows = {field: np.array([sample.get(field, -1) for sample in samples.values()]) for field in found}
    merged = [
        {name: value for field, row in reversed(sample.items()) for name, value in found[field][row].items()}
        for sample in samples.values()
    ]
    return Matches(rows, {name: [each.get(name) for each in merged] for names in capture_names for name in names})


def _match(names: Sequence[str], patterns: Mapping[str, str], anywhere: bool) -> dict[str, dict[int, Captures]]:
    """Returns the captures by field and row. A name goes to the pattern that spells out most of it."""
    compiled = {field: Pattern(pattern, anywhere=anywhere) for field, pattern in patterns.items()}
    by_precision = sorted(compiled, key=lambda field: -_precision(patterns[field]))
    found: dict[str, dict[int, Captures]] = {field: {} for field in patterns}
    for row, name in enumerate(names):
        for field in by_precision:
            if (captures := compiled[field].match(name)) is not None:
                found[field][row] = captures
                break
    return found


def _precision(pattern: str) -> int:
    """Counts the characters that a pattern spells out, a leading `./` among them."""
    return len(Pattern(f"./{pattern}").plain_text)
