"""Gives a field and a split to each array that is known only by the name of its file."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.sources.arrays.compression import plain_name
from aiinfra_data.sources.arrays.formats import format_by_name
from aiinfra_data.sources.layout.array_join import Part
from aiinfra_data.sources.layout.array_names import FileName, array_name, is_label_name, parse_name
from aiinfra_data.sources.layout.array_plan import Patterns
from aiinfra_data.sources.layout.folder_names import is_split_word, split_in_name
from aiinfra_data.sources.layout.patterns import UNSTORED_CAPTURES
from aiinfra_data.sources.layout.wildcards import Captures, Pattern
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.cells import Column, parse_cells, store_column


class FilePatterns:
    """A pattern matches a file's own name or its whole path. Wildcards choose among files, which always give rows."""

    def __init__(self, patterns: Patterns) -> None:
        self._fields = list(patterns)
        compiled = [(field, Pattern(pattern)) for field, each in patterns.items() for pattern in each]
        self._patterns = sorted(compiled, key=lambda pair: -pair[1].spelled_length)

    def match(self, file_name: str) -> tuple[str, Captures] | None:
        """Returns the field and the captures of the pattern that spells out most of the name."""
        path = array_name(file_name)
        for field, pattern in self._patterns:
            for name in (f"/{posixpath.basename(path)}", path):
                if (captures := pattern.match(name)) is not None:
                    return field, captures
        return None

    def applied_to(self, parts: Sequence[Part], spool: Spool) -> list[Part]:
        """Names the parts that are one array, and drops those of them that no pattern matches."""
        matches = {part: found for part in parts if part.is_one_array and (found := self.match(part.file))}
        first_field = min((field for field, _ in matches.values()), key=self._fields.index, default="")
        # A capture is the same for all the fields of a sample, so one of them carries it.
        carriers = {part: captures for part, (field, captures) in matches.items() if field == first_field}
        columns: dict[Part, list[tuple[Field, Column]]] = {part: [] for part in matches}
        for name in dict.fromkeys(name for captures in carriers.values() for name in captures):
            if name == LABEL or name not in UNSTORED_CAPTURES:
                values = parse_cells([captures.get(name) for captures in carriers.values()])
                for part, value in zip(carriers, values, strict=True):
                    columns[part] += filter(None, [store_column(name, [value] * len(part.samples), spool)])
        named = []
        for part in parts:
            if part in matches:
                field, captures = matches[part]
                samples = _with_field_named(part, field).samples.with_fields(columns[part])
                named.append(replace(part, samples=samples, split=captures.get("split") or part.split))
            elif not part.is_one_array:
                named.append(part)
        return named


def with_own_split(part: Part, *, is_folder: bool) -> Part:
    """Gives the part a split that its name holds in a way that tables' names do not, as Xtrain.npy does."""
    *folders, base = part.file.split("/")
    is_seen_anyway = any(map(is_split_word, folders)) or (split_in_name(base) and not is_folder)
    is_plain_hdf5 = format_by_name(base) == "hdf5" and plain_name(base) == base
    return part if part.split or is_seen_anyway or is_plain_hdf5 else replace(part, split=part.name.split)


def _with_field_named(part: Part, name: str) -> Part:
    """Renames the field of a part that has one array. The members of a compound type keep their endings."""
    columns = [
        (replace(field, name=name + "".join(field.name.partition(".")[1:])), part.samples.column(field))
        for field in part.samples.fields
    ]
    return replace(part, samples=Samples.of(part.samples.keys, columns))


def named_by_their_files(parts: Sequence[Part]) -> list[Part]:
    """Names each array that has no name of its own, or the same one as the only array of every other file."""
    roles = {part.name.role for part in parts}
    all_alike = len({part.fields for part in parts}) == 1 and len(parts[0].fields) == 1
    if all_alike and "" not in roles and len(set(map(is_label_name, roles))) > 1:
        parts = [replace(part, is_one_array=True) for part in parts]
    rests = Counter(part.name.rest for part in parts if part.is_one_array and part.name.role)
    shared = next((rest for rest, count in rests.most_common(1) if count > 1), ())

    def field_of(name: FileName) -> str:
        return name.role if name.role and name.rest == shared else "_".join(name.own_words) or name.role or "data"

    return _with_one_spelling(
        [_with_field_named(part, field_of(part.name)) if part.is_one_array else part for part in parts]
    )


def _with_one_spelling(parts: Sequence[Part]) -> list[Part]:
    """Makes one field of `y` in one split and `Y` in another, spelled as for the most rows. One split may have both."""
    rows: Counter[str] = Counter()
    in_split = defaultdict(set)
    for part in parts:
        for field in part.samples.fields:
            rows[field.name] += len(part.samples)
            in_split[part.any_split, field.name.casefold()].add(field.name)
    distinct = {folded for (_, folded), names in in_split.items() if len(names) > 1}
    usual = {name.casefold(): name for name, _ in reversed(rows.most_common())}
    spellings = {name: usual[name.casefold()] for name in rows if name.casefold() not in distinct}
    return [replace(part, samples=renamed(part.samples, spellings)) for part in parts]


def renamed(samples: Samples, names: Mapping[str, str]) -> Samples:
    if all(names.get(field.name, field.name) == field.name for field in samples.fields):
        return samples
    columns = [
        (replace(field, name=names.get(field.name, field.name)), samples.column(field)) for field in samples.fields
    ]
    return Samples.of(samples.keys, columns)


def partners_of_bad_files(good: Mapping[str, int], bad: Mapping[str, int], patterns: FilePatterns) -> dict[str, str]:
    """Takes the sizes of files. Returns the bad file for each good one that holds other fields of the same rows."""
    names = {file: parse_name(file) for file in (*good, *bad)}
    chosen = {file: match[0] for file in names if (match := patterns.match(file))}
    holds = {
        file: chosen.get(file) or (name.role or "_".join(name.own_words)).casefold() for file, name in names.items()
    }
    still_given = {(holds[file], names[file].split, names[file].family) for file in good}
    by_place = defaultdict(list)
    for file in good:
        by_place[names[file].split, names[file].numbers].append(file)

    def needs(file: str, lost: str) -> bool:
        own, other = names[file], names[lost]
        if holds[file] == holds[lost] or (holds[lost], own.split, own.family) in still_given:
            return False
        if file in chosen and lost in chosen:
            return True
        is_column = format_by_name(file) in ("npy", "idx") or own.ends_in_role
        return own.folder == other.folder and is_column and (other.ends_in_role or bad[lost] > good[file])

    return {
        file: lost for lost in bad for file in by_place[names[lost].split, names[lost].numbers] if needs(file, lost)
    }
