"""Walks an HDF5 file once, and finds its arrays and all else that it holds."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from aiinfra_data.base.strings import to_bytes, to_text
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.arrays.base import READ_ERRORS, Array


@dataclass
class Contents:
    arrays: dict[str, Array] = field(default_factory=dict)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Holds the attributes of each object, by its path, in a form that JSON can hold."""
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """Gives the target of each soft link, and of each further name that an object has."""
    external_links: list[str] = field(default_factory=list)
    not_carried: list[str] = field(default_factory=list)
    """Names what can be neither a field nor a part of the description."""

    def description(self) -> bytes:
        """Returns the attributes, enum names and links as JSON, or nothing if the file has none."""
        others = {"enums": self.enums, "links": self.links}
        described = self.attributes | {name: found for name, found in others.items() if found}
        return json.dumps(described, sort_keys=True).encode() + b"\n" if described else b""


def find_contents(file: Any, named_paths: Iterable[str]) -> Contents:
    """An array that one of `named_paths` reaches through a link counts as the file's own."""
    contents = Contents()
    objects = {b"/"}

    def visit(name: str | bytes, item: Any) -> None:
        path = "/" + _text(name)
        objects.add(to_bytes(path))
        _add_object(contents, path, item)

    _add_object(contents, "/", file)
    file.visititems(visit)
    for path in named_paths:
        if path not in contents.arrays and isinstance(item := file.get(path), h5py.Dataset):
            _add_object(contents, path, item)
    _add_links(contents, file, objects)
    if file.userblock_size:
        contents.not_carried.append("user block")
    return contents


def _estimate_bytes(dataset: Any) -> int:
    if dataset.dtype != object or len(dataset.shape) != 1 or not dataset.size:
        return int(dataset.dtype.itemsize * math.prod(dataset.shape))
    first = dataset[:8]
    return int(sum(getattr(value, "nbytes", 0) or len(value) for value in first) * len(dataset) // len(first))


def _add_object(contents: Contents, path: str, item: Any) -> None:
    for name in item.attrs:
        try:
            value = _exact(item.attrs[name], item.file)
            if names := _enum_names(item.attrs.get_id(name).dtype, ""):
                value = {"value": value, "enums": names}
            contents.attributes.setdefault(path, {})[_text(name)] = value
        except READ_ERRORS as error:
            stop_on_machine_trouble(error, item.file.filename)
            contents.not_carried.append(f"attribute {_text(name)} of {path}")
    if isinstance(item, h5py.Datatype):
        contents.not_carried.append(f"named type {path}")
    elif isinstance(item, h5py.Dataset):
        if item.shape is None:
            contents.not_carried.append(f"null dataset {path}")
        elif h5py.check_ref_dtype(item.dtype):
            contents.not_carried.append(f"references {path}")
        else:
            contents.arrays[path] = Array(path, item.shape, item.dtype.str, _estimate_bytes(item))
            contents.enums |= _enum_names(item.dtype, path)


def _add_links(contents: Contents, file: Any, objects: set[bytes]) -> None:
    """The walk over objects meets each of them once, under one name. This finds all the other names."""
    names: list[bytes] = []
    file.id.links.visit(names.append)
    further = [name for name in names if b"/" + name not in objects]
    kinds = {name: file.id.links.get_info(name).type for name in further}
    first_names = {}
    if h5py.h5l.TYPE_HARD in kinds.values():
        first_names = {h5py.h5o.get_info(file.id, path).addr: path for path in objects}
    for name, kind in kinds.items():
        path = "/" + to_text(name)
        if kind == h5py.h5l.TYPE_HARD:
            contents.links[path] = to_text(first_names[h5py.h5o.get_info(file.id, name).addr])
        elif kind == h5py.h5l.TYPE_SOFT:
            contents.links[path] = to_text(file.id.links.get_val(name))
        elif path not in contents.arrays:
            contents.external_links.append(path)


def _enum_names(dtype: Any, path: str) -> dict[str, dict[str, int]]:
    """Returns the names of an enum's values under `path`, and those of a compound's member under `path.member`."""
    found = {}
    if names := h5py.check_enum_dtype(dtype.base):
        found[path] = {_text(name): int(number) for name, number in names.items()}
    for member in dtype.base.names or ():
        found |= _enum_names(dtype.base[member], f"{path}.{member}")
    return found


def _exact(value: Any, file: Any) -> Any:
    """Returns text, and single numbers of JSON's own types, as they are. Other values get their dtype and shape."""
    if isinstance(value, h5py.Empty):
        return {"dtype": value.dtype.str, "shape": None}
    if isinstance(value, h5py.RegionReference):
        raise TypeError("a region of an array has no form in JSON")
    if isinstance(value, h5py.Reference):
        return {"reference": _text(file[value].name) if value else None}
    if isinstance(value, str | bytes):
        return _text(value)
    array = np.asarray(value)
    form = {"dtype": array.dtype.str, "shape": array.shape}
    if array.dtype.names:
        return form | {"members": {member: _exact(array[member], file) for member in array.dtype.names}}
    if array.dtype.kind in "OS":
        items = [_exact(item, file) for item in array.flat]
        return form | {"value": np.fromiter(items, object, len(items)).reshape(array.shape).tolist()}
    if array.dtype.kind not in "biuf" or array.itemsize > 8 or not np.isfinite(array).all():
        return form | {"hex": array.tobytes().hex()}
    if not array.shape and array.dtype in (np.int64, np.float64, np.bool_):
        return array.item()
    return form | {"value": array.tolist()}


def _text(name: str | bytes) -> str:
    return to_text(name) if isinstance(name, bytes) else name
