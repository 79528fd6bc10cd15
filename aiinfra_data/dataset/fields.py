"""The fields of a sample, and how their values turn into bytes and back."""

import io
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from aiinfra_data.dataset.lists import FRAMINGS, MSGPACK
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import one_line

KEY = "__key__"
SOURCE, PADDING = "__source__", "__padding__"  # A reader adds these marks, and no dataset stores them.
LABEL = "label"
NO_LABEL = -1

Sample = dict[str, Any]
Kind = Literal["bytes", "str", "json", "array", "list", "int", "float", "bool"]
NUMBER_TYPES: dict[str, type[np.generic]] = {"int": np.int64, "float": np.float64, "bool": np.bool_}

# This is the header that NumPy writes for an array of plain numbers in C order.
_PLAIN_NPY = re.compile(
    rb"\x93NUMPY\x01\x00(..)\{'descr': '(\|[biu]1|[<>][iuf][248])', 'fortran_order': False, "
    rb"'shape': \(([1-9]\d*(?=,\))|[1-9]\d*(?:, [1-9]\d*)+),?\), \} *\n",
    re.DOTALL,
)


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    extension: str = ""
    """For bytes and lists of bytes, this is the commonest extension among them."""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    """Arrays that all have this `dtype` and `shape` are stored raw. With no `dtype`, each one is an .npy file."""
    items: Literal["", "bytes", "array"] = ""
    """A list holds items of this kind. Each array in it is an .npy file."""
    framing: str = ""
    """Names the way in which a list's items are joined, which is one of `FRAMINGS`."""

    @classmethod
    def list_of(cls, item: "Field", framing: str = MSGPACK.name) -> "Field":
        return cls(
            item.name, "list", item.extension, items="array" if item.kind == "array" else "bytes", framing=framing
        )

    @property
    def item(self) -> "Field":
        """Describes one item of a list. For any other field, it is the field itself."""
        return Field(self.name, self.items, self.extension) if self.items else self

    @property
    def is_number(self) -> bool:
        return self.kind in NUMBER_TYPES

    @property
    def media(self) -> str | None:
        """A list has none, since its value is no file. `item.media` is that of its items."""
        return None if self.items else media_of(self.extension)

    def describe(self) -> str:
        detail = f"{np.dtype(self.dtype)} {list(self.shape)}" if self.dtype else self.extension
        kind = {"bytes": "list of bytes", "array": "list of arrays"}.get(self.items, self.kind)
        return f"{self.name} ({kind}, {detail})" if detail else f"{self.name} ({kind})"

    def to_json(self) -> dict[str, Any]:
        optional = {"extension": self.extension, "dtype": self.dtype, "shape": self.shape}
        optional |= {"items": self.items, "framing": self.framing}
        return {"name": self.name, "kind": self.kind} | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Field":
        return cls(
            name=stored["name"],
            kind=stored["kind"],
            extension=stored.get("extension", ""),
            dtype=stored.get("dtype", ""),
            shape=tuple(stored.get("shape", ())),
            items=stored.get("items", ""),
            framing=stored.get("framing", ""),
        )

    def parser(self) -> Callable[[bytes], Any] | None:
        """Returns the function that makes a value of its stored bytes, or None if the bytes are the value."""
        if self.kind == "array":
            return self._parse_raw_array if self.dtype else parse_npy
        if self.kind == "list":
            return self._parse_arrays if self.items == "array" else FRAMINGS[self.framing].split
        parsers: dict[str, Callable[[bytes], Any]] = {"str": bytes.decode, "json": json.loads}
        return parsers.get(self.kind)

    def npy_header(self) -> bytes:
        """Returns the bytes that turn a raw array into an .npy file. Other fields need none."""
        if not self.dtype:
            return b""
        header = io.BytesIO()
        layout = {"descr": self.dtype, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(header, layout)
        return header.getvalue()

    def file_extension(self) -> str:
        return {"str": "txt", "json": "json", "array": "npy", "list": "mp"}.get(self.kind, self.extension or "bin")

    def _parse_arrays(self, data: bytes) -> list[Any]:
        return [parse_npy(item) for item in FRAMINGS[self.framing].split(data)]

    def _parse_raw_array(self, data: bytes) -> Any:
        # The bytes are copied, because torch will not take a read-only array.
        return np.frombuffer(bytearray(data), self.dtype).reshape(self.shape)


def parse_npy(data: bytes) -> Any:
    """Returns a writable array. `np.load` is slow to parse a header, so it gets only unusual and damaged files."""
    if header := _PLAIN_NPY.match(data):
        length, descr, sides = header.groups()
        dtype, shape, start = np.dtype(descr.decode()), tuple(map(int, sides.split(b","))), header.end()
        is_whole = len(data) - start == math.prod(shape) * dtype.itemsize
        if is_whole and int.from_bytes(length, "little") == start - header.end(1):
            return np.ndarray(shape, dtype, data, start).copy()
    return np.load(io.BytesIO(data), allow_pickle=False)


def unlabelled_note(count: int, split: str) -> str:
    where = f" of {one_line(split)}" if split else ""
    if count == 1:
        return f"1 sample{where} has no label, and gets -1."
    return f"{count:,} samples{where} have no label, and get -1."
