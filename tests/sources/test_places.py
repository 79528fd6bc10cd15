import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.files.place_json import place_from_json, place_to_json
from aiinfra_data.sources.files.places import FileRanges, Folder, PackedShard
from aiinfra_data.sources.files.values import locate, stream_value, try_values
from aiinfra_data.sources.files.zip_directory import list_zip
from tests.support import flip, write_tree, zip_bytes

FILES = {"a": b"first", "b": b"", "c": b"third" * 300_000}
NAMES = Strings.of(name.encode() for name in FILES)
SIZES = [len(value) for value in FILES.values()]
OFFSETS = np.cumsum(SIZES) - SIZES


def in_folder():
    write_tree("folder", FILES)
    return Entries.within(Folder("folder"), NAMES, SIZES)


def in_file():
    Path("file").write_bytes(b"".join(FILES.values()))
    return Entries.within(FileRanges("file"), NAMES, SIZES, offset=OFFSETS)


def in_shard():
    Path("shard").write_bytes(b"".join(FILES.values()))
    checksums = [value_checksum(value) for value in FILES.values()]
    return Entries.within(PackedShard("shard"), NAMES, SIZES, offset=OFFSETS, checksum=checksums)


def in_zip():
    size = Path("zip").write_bytes(zip_bytes(FILES))
    return list_zip("zip", 0, size, None).files


PLACES = [in_folder, in_file, in_shard, in_zip]


@pytest.mark.parametrize("make", PLACES)
def test_a_place_gives_its_values_after_a_trip_through_json_and_pickle(make):
    entries = make()
    places = tuple(place_from_json(json.loads(json.dumps(place_to_json(place)))) for place in entries.places)
    entries = pickle.loads(pickle.dumps(replace(entries, places=places)))
    assert try_values(entries) == (list(FILES.values()), {})
    for row, value in enumerate(FILES.values()):
        assert b"".join(stream_value(entries, row)) == value
        if position := locate(entries, row):
            assert Path(position.path).read_bytes()[position.offset :][: len(value)] == value


def test_values_of_all_places_and_missing_ones_can_be_mixed():
    entries = Entries.concat([Entries.missing(1), *(make() for make in PLACES), Entries.missing(1)])
    values = [None, *list(FILES.values()) * len(PLACES), None]
    rows = np.array([13, 12, 0, 4, 9, 1, 11])
    assert try_values(entries.take(rows).compact()) == ([values[row] for row in rows], {})


def test_a_damaged_shard_gives_no_value_by_either_way_of_reading():
    entries = in_shard()
    flip(Path("shard"), 1)
    assert try_values(entries)[1] == {0: "its checksum does not match in shard"}
    with pytest.raises(SourceError, match="checksum"):
        list(stream_value(entries, 0))
