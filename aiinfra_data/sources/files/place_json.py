"""Writes places to task files. A store is written as its URL alone, since its options may hold secrets."""

import base64
from collections.abc import Callable
from typing import Any

from aiinfra_data.dataset.index_file import decode_columns, encode_columns, entries_from_columns, entries_to_columns
from aiinfra_data.dataset.sample_table import Entries, Place
from aiinfra_data.sources.files.file_lists import FileLists
from aiinfra_data.sources.files.holding import Held
from aiinfra_data.sources.files.places import FileRanges, Folder, MadeText, PackedShard, ZipMembers
from aiinfra_data.sources.files.reframing import Reframed
from aiinfra_data.sources.files.remote_files import RemoteFile
from aiinfra_data.sources.files.remote_places import Objects, RemoteShard, RemoteZipMembers
from aiinfra_data.stores import Store, open_store

_PLACES: dict[str, type[Place]] = {
    "folder": Folder,
    "file": FileRanges,
    "shard": PackedShard,
    "zip": ZipMembers,
    "text": MadeText,
    "objects": Objects,
    "remote shard": RemoteShard,
    "remote zip": RemoteZipMembers,
    "held": Held,
    "lists": FileLists,
    "reframed": Reframed,
}
_PLACE_NAMES = {place_class: name for name, place_class in _PLACES.items()}


def place_to_json(place: Place) -> list[Any]:
    return [_PLACE_NAMES[type(place)], _to_json(vars(place))]


def place_from_json(stored: list[Any], store_at: Callable[[str], Store] = open_store) -> Place:
    name, attributes = stored
    return _PLACES[name](**_from_json(attributes, store_at))


def _to_json(attributes: dict[str, Any]) -> dict[str, Any]:
    writers: dict[str, Callable[[Any], Any]] = {
        "store": lambda store: store.url,
        "file": lambda file: file and _to_json(vars(file)),
        "data": lambda data: base64.b64encode(data).decode(),
        "problems": lambda problems: list(problems.items()),
        "items": _items_to_json,
    }
    return {name: writers[name](value) if name in writers else value for name, value in attributes.items()}


def _items_to_json(items: Entries) -> str:
    data = encode_columns(entries_to_columns("", items), places=list(map(place_to_json, items.places)))
    return base64.b64encode(data).decode()


def _items_from_json(text: str, store_at: Callable[[str], Store]) -> Entries:
    columns, header = decode_columns(base64.b64decode(text))
    return entries_from_columns("", [place_from_json(each, store_at) for each in header["places"]], columns)


def _from_json(attributes: dict[str, Any], store_at: Callable[[str], Store]) -> dict[str, Any]:
    readers: dict[str, Callable[[Any], Any]] = {
        "store": store_at,
        "file": lambda file: file and RemoteFile(**_from_json(file, store_at)),
        "data": lambda text: bytearray(base64.b64decode(text)),
        "problems": dict,
        "items": lambda text: _items_from_json(text, store_at),
    }
    return {name: readers[name](value) if name in readers else value for name, value in attributes.items()}
