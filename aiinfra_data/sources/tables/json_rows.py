"""Reads the rows of JSON: one on each line, the items of an array, or a table that one object holds."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.cells import is_in_float_range
from aiinfra_data.sources.tables.json_objects import Record, as_record, table_in_object
from aiinfra_data.sources.tables.limits import LARGEST_JSON_OBJECT, LONGEST_JSON_LINE
from aiinfra_data.sources.tables.text import READ_ERRORS, open_text, unreadable

_CHUNK = 1 << 20
_LONGEST_LONE_ROW = 64_000
_SPACE = re.compile(r"[ \t\r\n]*")
_AS_LINES = "Save it as JSONL, with one row a line"


def read_json(path: str, name: str, encoding: str | None, lose: Callable[[str], None]) -> Iterator[Record]:
    """Yields the rows of a file named .json, whose form only its content can tell."""
    has_lines = is_json_lines(path, name, encoding)
    start = first_characters(path, name, encoding)
    with open_text(path, name, encoding) as text:
        if has_lines or not start:
            yield from json_lines(enumerate(text, 1), name, lose)
        elif start.startswith("["):
            yield from map(as_record, _ArrayReader(text, name, _decoder(lose)))
        elif (rows := table_in_object(load_object(text, name, lose), lose)) is not None:
            yield from rows
        else:
            raise SourceError(f"{name} is neither COCO nor one list of objects.", f"{_AS_LINES}.")


def is_json_lines(path: str, name: str, encoding: str | None = None) -> bool:
    """Says whether the first line is a whole JSON value, and more follows it."""
    with open_text(path, name, encoding) as text:
        first = "\n"
        while first.isspace():
            first = text.readline(LONGEST_JSON_LINE // 8)
        if not first.endswith(("\n", "\r")) or not any(chunk.strip() for chunk in _chunks(text)):
            return False
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return False
    return True


def is_one_array(path: str, name: str, encoding: str | None = None) -> bool:
    """Says whether a file named for JSON lines is an array of objects. One short line may be a row, such as a chat."""
    if first_characters(path, name, encoding) != "[{" or is_json_lines(path, name, encoding):
        return False
    with open_text(path, name, encoding) as text:
        head = text.read(_LONGEST_LONE_ROW)
    return len(head) == _LONGEST_LONE_ROW or head.strip().partition("\n")[0].strip() in ("[", "[{")


def first_characters(path: str, name: str, encoding: str | None = None) -> str:
    """Returns the first two characters that are not white space, such as `[{` for an array of objects."""
    found = ""
    with open_text(path, name, encoding) as text:
        while len(found) < 2 and (chunk := text.read(256)):
            found += "".join(chunk.split())
    return found[:2]


def json_lines(lines: Iterable[tuple[int, str]], name: str, lose: Callable[[str], None]) -> Iterator[Record]:
    """Each line comes with its number."""
    decode = _decoder(lose).decode
    for number, line in lines:
        if line.strip():
            try:
                row = decode(line)
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{name}, line {number}, is not valid JSON: {_json_fault(error)}.", "Mend or remove that line."
                ) from None
            yield as_record(row)


def load_json(text: IO[str], name: str) -> Any:
    return _decoded(text.read(), name, json.JSONDecoder())


class JsonTooLargeError(SourceError):
    """The JSON would have to be held whole, and is too large for that."""


def load_object(text: IO[str], name: str, lose: Callable[[str], None]) -> Any:
    """Loads JSON whole, up to a limit that keeps a small compressed file from taking all the memory."""
    content = ""
    for chunk in _chunks(text):
        content += chunk
        if len(content) > LARGEST_JSON_OBJECT:
            raise JsonTooLargeError(
                f"{name} is one JSON object of more than {LARGEST_JSON_OBJECT:,} characters.",
                or_exclude(_AS_LINES, name),
            )
    return _decoded(content, name, _decoder(lose))


class _ArrayReader:
    """Yields the items of a JSON array, and holds little more than one of them at a time."""

    def __init__(self, text: IO[str], name: str, decoder: json.JSONDecoder) -> None:
        self._text, self._name, self._decoder = text, name, decoder
        self._held = ""
        self._position = 0
        self._count = 0

    def __iter__(self) -> Iterator[Any]:
        self._take("[")
        if self._peek() != "]":
            yield self._item()
            while self._peek() == ",":
                self._take(",")
                yield self._item()
        self._take("]")
        if self._peek():
            raise self._invalid("more follows the end of the array")

    def _peek(self) -> str:
        """Returns the next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._held, self._position)
            self._position = space.end() if space else self._position
            if self._position < len(self._held) or not self._read_more():
                return self._held[self._position : self._position + 1]

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._invalid(f"a comma or a bracket is missing after item {self._count:,}")
        self._position += 1

    def _item(self) -> Any:
        self._count += 1
        self._peek()
        while True:
            try:
                item, end = self._decoder.raw_decode(self._held, self._position)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise self._invalid(f"{error.msg.removesuffix(' at')} in item {self._count:,}") from None
            except (ValueError, RecursionError) as error:
                raise self._invalid(_json_fault(error)) from None
            else:
                # A number near the end of what is held may go on, as `1` does in `1e+5`.
                if end + len("e+") < len(self._held) or not self._read_more():
                    self._position = end
                    return item

    def _read_more(self) -> bool:
        """Doubles what is held of an item, so that a long one is decoded only a few times."""
        rest = self._held[self._position :]
        if len(rest) > LONGEST_JSON_LINE:
            raise self._invalid(f"item {self._count:,} does not end within {LONGEST_JSON_LINE:,} characters")
        if more := self._text.read(max(_CHUNK, len(rest))):
            self._held, self._position = rest + more, 0
        return bool(more)

    def _invalid(self, fault: str) -> SourceError:
        return _invalid(self._name, fault)


def _chunks(text: IO[str]) -> Iterator[str]:
    return iter(lambda: text.read(_CHUNK), "")


def _decoded(content: str, name: str, decoder: json.JSONDecoder) -> Any:
    try:
        return decoder.decode(content)
    except READ_ERRORS as error:
        raise unreadable(name, error) from None
    except (ValueError, RecursionError) as error:
        raise _invalid(name, _json_fault(error)) from None


def _invalid(name: str, fault: str) -> SourceError:
    return SourceError(f"{name} is not valid JSON: {fault}.", or_exclude("Mend it", name))


def _json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deep"
    return str(error).partition("; use sys.")[0]  # Python's advice on very long integers is for programmers.


def _decoder(lose: Callable[[str], None]) -> json.JSONDecoder:
    def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made = dict(pairs)
        if len(made) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            lose(f"earlier values of the repeated key {one_line(key)}")
        return made

    def make_float(text: str) -> float:
        value = float(text)
        if math.isinf(value) or (value == 0 and not is_in_float_range(text)):
            lose(f"numbers that no float can hold, which became {value}")
        return value

    return json.JSONDecoder(object_pairs_hook=make_object, parse_float=make_float)
