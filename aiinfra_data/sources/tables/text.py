"""Names the encoding of a text file."""

import json
import re

HEAD_SIZE = 64
# This matches what comes before the first two Latin letters of UTF-16 text that has no byte order mark.
_BEFORE_LATIN_LETTERS = re.compile(rb"\A(?![\xfe\xff]{2}|\0\0)(?:..)*?(?=(?:[^\0]\0){2}|(?:\0[^\0]){2})", re.DOTALL)


def encoding_of(head: bytes) -> str:
    """Returns a form of UTF-8, UTF-16 or UTF-32, given the first HEAD_SIZE bytes of a file.

    It never returns a code page such as cp1252, so such a file fails to decode and is not misread. The library judges
    unmarked text by its first letter, which must be Latin, so it is shown the text from such a letter on.
    """
    return json.detect_encoding(_BEFORE_LATIN_LETTERS.sub(b"", head[:HEAD_SIZE]))
