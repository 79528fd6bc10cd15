"""Opens text files, in the encoding that they have."""

import codecs
import io
import json
import re
from typing import IO, Any

from aiinfra_data.errors import SourceError
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.files.tar import DECOMPRESSION_ERRORS, open_decompressed
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.limits import LONGEST_JSON_LINE

HEAD_SIZE = 64
READ_ERRORS: Any = (UnicodeError, MemoryError, *DECOMPRESSION_ERRORS)
# This matches what comes before the first two Latin letters of UTF-16 text that has no byte order mark.
_BEFORE_LATIN_LETTERS = re.compile(rb"\A(?![\xfe\xff]{2}|\0\0)(?:..)*?(?=(?:[^\0]\0){2}|(?:\0[^\0]){2})", re.DOTALL)


def encoding_of(head: bytes) -> str:
    """Returns a form of UTF-8, UTF-16 or UTF-32, given the first HEAD_SIZE bytes of a file.

    It never returns a code page such as cp1252, so such a file fails to decode and is not misread. The library judges
    unmarked text by its first letter, which must be Latin, so it is shown the text from such a letter on.
    """
    return json.detect_encoding(_BEFORE_LATIN_LETTERS.sub(b"", head[:HEAD_SIZE]))


class _TableText(io.TextIOWrapper):
    """Explains every failure to read the text, and never reads a line past its limit."""

    def __init__(self, file: IO[bytes], encoding: str, table_name: str, longest_line: int) -> None:
        super().__init__(file, encoding, newline="")
        self._table_name = table_name
        self._longest_line = longest_line

    def read(self, size: int | None = -1, /) -> str:
        try:
            return super().read(size)
        except READ_ERRORS as error:
            raise unreadable(self._table_name, error) from None

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        try:
            line = super().readline(self._longest_line + 1 if size < 0 else size)
        except READ_ERRORS as error:
            raise unreadable(self._table_name, error) from None
        if len(line) > self._longest_line:
            raise SourceError(
                f"{self._table_name} has a line of more than {self._longest_line:,} characters.",
                or_exclude("Save it with one row a line", self._table_name),
            )
        return line


def open_text(path: str, name: str, encoding: str | None = None, longest_line: int = LONGEST_JSON_LINE) -> IO[str]:
    """Opens a text file that may be compressed. Whatever is wrong with it, now or later, gives a SourceError."""
    try:
        with open_decompressed(path) as file:
            head = file.read(HEAD_SIZE)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise SourceError(f"{name} is a spreadsheet or an archive, not a text table.", "Save the sheet as CSV.")
        if encoding and codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"  # A byte order mark is no part of the first cell.
        return _TableText(open_decompressed(path), encoding or encoding_of(head), name, longest_line)
    except READ_ERRORS as error:
        raise unreadable(name, error) from None


def unreadable(name: str, error: BaseException) -> SourceError:
    stop_on_machine_trouble(error, name)
    if isinstance(error, UnicodeError):
        return SourceError(
            f"{name} is not UTF-8, UTF-16 or the encoding that the layout names ({error}).",
            'Give the table its encoding in a layout, such as encoding = "cp1252", '
            "or save it as UTF-8 with `iconv -f cp1252 -t utf-8`.",
        )
    return SourceError(f"Cannot read the table {name}: {error}.", "Check that it is there and whole.")
