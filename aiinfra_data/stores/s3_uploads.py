"""Puts objects, with the checksum and the condition that the server understands."""

import base64
import hashlib
import io
import logging
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from zlib_ng import zlib_ng

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.sizes import MB
from aiinfra_data.host.threads import pause
from aiinfra_data.stores.base import Content, pieces_of
from aiinfra_data.stores.s3_errors import RefusalError, known_failures

LARGEST_PUT = 256 * MB  # One request leaves nothing behind if its process is killed, so usual shards go in one.
PART, _MOST_PARTS = 64 * MB, 10_000
log = logging.getLogger("aiinfra_data")

Checksum = Callable[[memoryview], dict[str, str]]


def _crc32(data: memoryview) -> dict[str, str]:
    return {"ChecksumCRC32": base64.b64encode(zlib_ng.crc32(data).to_bytes(4, "big")).decode()}


def _md5(data: memoryview) -> dict[str, str]:
    return {"ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


def _no_checksum(data: memoryview) -> dict[str, str]:
    return {}


class Uploader:
    """Writes through one boto3 client, and remembers which headers its server has refused."""

    def __init__(self, boto: Any, *, avoids_crc: bool) -> None:
        self._boto = boto
        self._checksums: list[Checksum] = [_md5] if avoids_crc else [_crc32, _md5]
        self._has_conditions = True

    def put(self, bucket: str, key: str, data: Content, *, exclusive: bool) -> None:
        place = {"Bucket": bucket, "Key": key}
        is_express = bucket.endswith(("--x-s3", "--xa-s3"))  # Such a bucket takes no MD5.
        if len(data) > LARGEST_PUT:
            self._put_parts(place, data, exclusive=exclusive, is_express=is_express)
            return
        whole = next(pieces_of(data, len(data)), memoryview(b""))
        taken = self._send(
            lambda checksum, condition: self._boto.put_object(
                **place, **condition, **checksum(whole), Body=_Body(whole)
            ),
            [_crc32] if is_express else self._checksums,
            exclusive=exclusive,
        )
        if taken is _md5:
            self._checksums = [_md5]

    def _send(
        self, request: Callable[[Checksum, dict[str, str]], object], checksums: Sequence[Checksum], *, exclusive: bool
    ) -> Checksum:
        """Tries each checksum with the condition and then without it, and returns the one that the server took."""
        asks = exclusive and self._has_conditions
        conditions = [{"IfNoneMatch": "*"}, {}] if asks else [{}]
        ways = [(checksum, condition) for condition in conditions for checksum in checksums]
        while True:
            checksum, condition = ways.pop(0)
            try:
                request(checksum, condition)
                break
            except self._boto.exceptions.ClientError as error:
                if not (ways and RefusalError.from_boto(error).may_be_about_a_header):
                    raise
        if asks and not condition:
            self._has_conditions = False
            log.warning(
                "This S3 server has no conditional writes. Two commands that start to write one dataset "
                "at the same instant may both go on."
            )
        return checksum

    def _put_parts(self, place: dict[str, str], data: Content, *, exclusive: bool, is_express: bool) -> None:
        self._abort_stale(place, is_express=is_express)
        algorithm = {"ChecksumAlgorithm": "CRC32"} if is_express else {}
        upload = {**place, "UploadId": self._boto.create_multipart_upload(**place, **algorithm)["UploadId"]}
        try:
            parts = []
            for number, piece in enumerate(pieces_of(data, max(PART, ceil_div(len(data), _MOST_PARTS))), 1):
                checksum = _crc32(piece) if is_express else _md5(piece)
                sent = self._boto.upload_part(**upload, **checksum, PartNumber=number, Body=_Body(piece))
                parts.append({"PartNumber": number, "ETag": sent["ETag"], **(checksum if is_express else {})})
            self._send(
                lambda _, condition: self._boto.complete_multipart_upload(
                    **upload, **condition, MultipartUpload={"Parts": parts}
                ),
                [_no_checksum],
                exclusive=exclusive,
            )
        except BaseException:
            with suppress(*known_failures()):
                self._boto.abort_multipart_upload(**upload)
            raise

    def _abort_stale(self, place: dict[str, str], *, is_express: bool) -> None:
        """Aborts the uploads that a killed process left, if the credentials may list them."""
        # S3 Express lists only whole folders, and MinIO only whole keys.
        prefix = posixpath.join(posixpath.dirname(place["Key"]), "") if is_express else place["Key"]
        with suppress(self._boto.exceptions.ClientError):
            for stale in self._boto.list_multipart_uploads(Bucket=place["Bucket"], Prefix=prefix).get("Uploads", ()):
                if stale["Key"] == place["Key"]:
                    self._boto.abort_multipart_upload(**place, UploadId=stale["UploadId"])


class _Body(io.RawIOBase):
    """Lets boto3 send a buffer with no copy."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def __len__(self) -> int:
        return len(self._data)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        pause()
        piece = self._data[self._position :][: None if size < 0 else size]
        self._position += len(piece)
        return piece
