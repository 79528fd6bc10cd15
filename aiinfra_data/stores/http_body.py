"""Reads the body of one HTTP answer as bytes of the file that was asked for."""

import gzip
import zlib

from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import StoreError
from aiinfra_data.host.threads import interruptible
from aiinfra_data.stores.http_client import Answer, discard
from aiinfra_data.stores.http_headers import Span, span_of

_PIECE = MB // 4


class Body:
    """`position` is where in the file the next byte belongs. `size` is the file's, or None if the server hides it."""

    def __init__(self, answer: Answer, shown_url: str, compression: str, version: str) -> None:
        self._response, self._url = answer.response, shown_url
        self.status, self.headers, self.version = self._response.status, self._response.headers, version
        if compression not in ("", "gzip"):
            raise self.refusal(f"the server compresses it with {compression}, though it was asked not to")
        span = Span(0, None, None) if compression else span_of(self.status, self.headers)
        if span is None:
            raise self.refusal("the server sends a part of it, and does not say which")
        self.position, self.end, self.size = span
        self.shows_its_end = bool(compression or self.end is not None or self._response.chunked)
        """If this is false, a broken connection looks like the end of the file."""
        # urllib3's own decoder takes a cut gzip stream for a whole one.
        self._content = gzip.GzipFile(fileobj=self._response, mode="rb") if compression else self._response

    def read(self, most: int = _PIECE) -> bytes:
        """Returns b"" only at the end of the answer."""
        if self.end is not None:
            most = min(most, self.end - self.position)
        try:
            with interruptible(self._response.shutdown):
                piece: bytes = self._content.read(most) if most > 0 else b""
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            if isinstance(error, EOFError) and not self._response.chunked and "Content-Length" not in self.headers:
                raise OSError("the answer was cut") from None
            raise self.refusal(f"the server says that it is gzip, but it cannot be unpacked ({error})") from None
        if most > 0 and not piece and self.end is not None:
            raise OSError(f"the answer was cut at byte {self.position:,}")
        self.position += len(piece)
        return piece

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if self.position > offset or (self.status == 206 and (self.end or 0) <= offset):
            raise self.refusal("the server sends another part of it than was asked for")
        while self.position < offset:
            if not self.read(min(_PIECE, offset - self.position)):
                return 0
        done = 0
        while done < len(buffer) and (piece := self.read(min(_PIECE, len(buffer) - done))):
            buffer[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def close(self) -> None:
        if self.status == 206 and self.position == self.end and self._response.chunked:
            self._response.read(1)  # This takes the closing chunk, which frees the connection.
        discard(self._response)

    def refusal(self, cause: str) -> StoreError:
        discard(self._response)
        return StoreError(f"Cannot read {self._url}: {cause}.", "Download it, and give its path.")
