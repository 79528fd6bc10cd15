"""Turns the columns of Arrow and Parquet into Python values, and reads what their metadata says."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import SourceError, one_line, shell_command
from aiinfra_data.sources.tables.limits import require_filled
from aiinfra_data.sources.tables.list_values import ArrayList

_MOST_LIST_ITEMS = 10_000
# These keys describe the columns' types or the program that wrote the file, and hold none of the user's data.
_WRITERS_METADATA = (
    b"ARROW:",
    b"PARQUET:",
    b"pandas",
    b"huggingface",
    b"aiinfra",
    b"org.apache.",
    b"parquet.",
    b"writer.",
    b"content_defined_chunking",
)

_Columns = Iterator[tuple[str, list[Any]]]


def class_lists(schema: Any) -> dict[str, tuple[str, ...]]:
    """Returns, by column, the names that Hugging Face's metadata gives to integers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        lists = {column: _class_names(feature) for column, feature in features.items()}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return {}
    found = {column: names for column, names in lists.items() if names}
    # The classes inside a list or a struct can never be the label's, so they get a name that no column has.
    nested = [column for column in features if column not in found and '"ClassLabel"' in json.dumps(features[column])]
    return found | {f"{column}[]": () for column in nested}


def _class_names(feature: Any) -> tuple[str, ...]:
    return tuple(map(str, feature.get("names") or ())) if isinstance(feature, dict) else ()


def name_metadata(schema: Any, metadata: dict[bytes, bytes] | None, lose: Callable[[str], None]) -> None:
    owners = [("", metadata), *((f" of {field.name}", field.metadata) for field in schema)]
    for owner, keys in owners:
        for key in keys or ():
            if not key.startswith(_WRITERS_METADATA):
                lose(f"metadata {key.decode(errors='backslashreplace')}{owner}")
    if _has_own_range_index(metadata or {}):
        lose("pandas index")


def _has_own_range_index(metadata: dict[bytes, bytes]) -> bool:
    """Says whether pandas stored an index as a mere range, and that range is more than the numbers of the rows."""
    try:
        ranges = [index for index in json.loads(metadata[b"pandas"])["index_columns"] if isinstance(index, dict)]
        ranges = [index for index in ranges if index["start"] != index["stop"]]
        return any((index["name"], index["start"], index["step"]) != (None, 0, 1) for index in ranges)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


class Flattener(NamedTuple):
    """Makes fields of columns. JSON has no bytes, so bytes inside a struct or a list become fields of their own."""

    lose: Callable[[str], None]
    """Is given the name of each thing that is left out."""
    note: Callable[[str], None]
    lists: Collection[str] = ()
    """Names the columns of lists that become one field each, and not a field for each position."""

    def columns(self, name: str, batch: Any) -> dict[str, list[Any]]:
        is_ours = b"aiinfra" in (batch.schema.metadata or {})
        flattener = self._replace(lists=batch.schema.names) if is_ours else self
        named = zip(batch.schema.names, batch.columns, strict=True)
        pairs = [pair for column_name, column in named for pair in flattener._flatten(column_name, column)]
        columns = dict(pairs)
        if len(columns) < len(pairs):
            ((twice, _),) = Counter(field for field, _ in pairs).most_common(1)
            raise SourceError(
                f"Two columns of {name} would both be the field {one_line(twice)}.", "Rename one of them."
            )
        return columns or {KEY: [None] * batch.num_rows}

    def _flatten(self, name: str, column: Any) -> _Columns:
        kind = column.type
        if pa.types.is_struct(kind) and _holds(kind, _is_bytes):
            children = dict(zip((child.name for child in kind), column.flatten(), strict=True))
            if _is_media(kind):
                yield name, children["bytes"].to_pylist()
                if children["path"].null_count < len(column):
                    yield f"{name}_path", children["path"].to_pylist()
            else:
                for child, values in zip(kind, column.flatten(), strict=True):
                    yield from self._flatten(f"{name}.{child.name}", values)
        elif is_list(kind) and name in self.lists and (_holds(kind, _is_bytes) or _is_array(kind.value_type)):
            yield from self._whole_lists(name, column)
        elif is_list(kind) and _holds(kind, _is_bytes):
            yield from self._numbered_items(name, column)
        elif _is_array(kind) and not column.flatten().null_count:
            yield name, [np.asarray(row.values) if row.is_valid else None for row in column]
        elif kind == pa.time64("ns") or (pa.types.is_timestamp(kind) and kind.unit == "ns"):
            yield name, _nanosecond_texts(column)
        else:
            if _holds(kind, pa.time64("ns").equals):
                self.lose(f"nanoseconds of the times in {name}")
            yield name, column.to_pylist()

    def _whole_lists(self, name: str, column: Any) -> _Columns:
        """Makes fields of all the lists' items together, and deals the items back to their rows."""
        lengths = pc.list_value_length(column).to_pylist()
        ends = list(accumulate(length or 0 for length in lengths))
        for field, items in self._replace(lists=())._flatten(name, column.flatten()):
            if field == name and any(item is None or isinstance(item, list) for item in items):
                raise SourceError(
                    f"A list in the column {one_line(name)} holds a null, or a picture or sound with only a path.",
                    "Take the nulls out, save the files' bytes in the table, or leave --list out.",
                )
            make = ArrayList if items and isinstance(items[0], np.ndarray) else list
            spans = zip(lengths, ends, strict=True)
            yield field, [None if length is None else make(items[end - length : end]) for length, end in spans]

    def _numbered_items(self, name: str, column: Any) -> _Columns:
        as_one_field = f"To get one field that is a list, add {shell_command(['--list', name])}."
        longest = pc.max(pc.list_value_length(column)).as_py() or 0
        if longest > _MOST_LIST_ITEMS:
            raise SourceError(
                f"The column {one_line(name)} lists {longest:,} byte strings, and the limit is {_MOST_LIST_ITEMS:,}.",
                as_one_field,
            )
        self.note(f"Each position in the lists of {one_line(name)} is a field of its own. {as_one_field}")
        require_filled(longest, len(column), len(column.flatten()))
        rows = column.to_pylist()
        if any(row and row[-1] is None for row in rows) or (column.null_count and [] in rows):
            self.lose(f"lengths of the lists in {name} that are empty or end in a null")
        of_items = self._replace(note=lambda _: None, lists=())
        for position in range(longest):
            items = [row[position] if row and position < len(row) else None for row in rows]
            yield from of_items._flatten(f"{name}.{position}", pa.array(items, column.type.value_type))


def _nanosecond_texts(column: Any) -> list[str | None]:
    """Returns times in ISO 8601 with all their digits. Python's own times end at the microsecond."""
    counts = column.cast(pa.int64())
    microseconds, rests = np.divmod(counts.fill_null(0).to_numpy(), 1000)
    coarse = pa.timestamp("us", column.type.tz) if pa.types.is_timestamp(column.type) else pa.time64("us")
    times = pa.array(microseconds, mask=counts.is_null().to_numpy(zero_copy_only=False)).cast(coarse).to_pylist()
    texts: list[str | None] = []
    for time, rest in zip(times, rests.tolist(), strict=True):
        if rest:
            seconds, _, tail = time.isoformat(timespec="microseconds").partition(".")
            texts.append(f"{seconds}.{tail[:6]}{rest:03d}{tail[6:]}")
        else:
            texts.append(None if time is None else time.isoformat())
    return texts


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_array(kind: Any) -> bool:
    return is_list(kind) and bool(pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type))


def _is_media(struct: Any) -> bool:
    """Hugging Face stores pictures and sound in such a struct."""
    return sorted(child.name for child in struct) == ["bytes", "path"]


def _is_bytes(kind: Any) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def _holds(kind: Any, is_wanted: Callable[[Any], bool]) -> bool:
    return is_wanted(kind) or any(_holds(kind.field(child).type, is_wanted) for child in range(kind.num_fields))
