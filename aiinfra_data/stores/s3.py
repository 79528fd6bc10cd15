"""S3 and its likes, through boto3 and its credential chain."""

import base64
import hashlib
import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from urllib3.exceptions import HTTPError
from zlib_ng import zlib_ng

from aiinfra_data.base.arithmetic import ceil_div
from aiinfra_data.base.sizes import MB
from aiinfra_data.errors import FileConflictError, MissingFileError, StoreError, UsageError
from aiinfra_data.host.threads import pause
from aiinfra_data.stores import remote
from aiinfra_data.stores.base import Content, FileInfo, join_url, pieces_of
from aiinfra_data.stores.options import StorageOptions
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import RemoteStore, own_client, read_body, require_extra, require_size, retried
from aiinfra_data.stores.stream import copy_within

LARGEST_PUT = 256 * MB  # One request leaves nothing behind if its process is killed, so usual shards go in one.
PART, _MOST_PARTS = 64 * MB, 10_000
_LARGEST_COPY = 1024 * MB  # A server is silent while it copies, and a larger file might outlast the timeout.
_TRANSIENT_CODES = re.compile("RequestTimeout|BadDigest|ChecksumMismatch|IncompleteBody|NoSuchUpload|RequestConflict")
_CREDENTIALS = "Check the credentials (AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret), and AWS_ENDPOINT_URL."


class S3Store(RemoteStore):
    has_content_versions = True

    def __init__(self, url: str, options: StorageOptions | None = None) -> None:
        require_extra("boto3", "s3", "boto3")
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        if not self._bucket or ":" in self._bucket or "@" in self._bucket:
            raise UsageError("An S3 URL is s3://BUCKET/PATH, with no host and no credentials.", _CREDENTIALS)
        super().__init__(f"{os.environ.get('AWS_ENDPOINT_URL', '')}/{self._bucket}", options)
        self._prefix = prefix.strip("/")
        self.url = join_url(f"s3://{self._bucket}", self._prefix)

    def below(self, folder: str) -> "S3Store":
        return S3Store(join_url(self.url, folder), self._options)

    @retried
    def stat(self, name: str) -> FileInfo | None:
        if not self._key(name):
            return None
        with suppress(MissingFileError), self._request("read", name) as (client, place):
            head = client.head_object(**place)
            return FileInfo(name, head["ContentLength"], head["ETag"])
        return None

    @retried
    def read(self, name: str) -> bytes:
        with self._request("read", name) as (client, place), closing(client.get_object(**place)["Body"]) as body:
            return bytes(body.read())

    @retried
    def read_into(self, name: str, offset: int, buffer: memoryview, *, again: bool = False) -> int:
        if not len(buffer):
            return 0
        with suppress(EOFError), self._request("read", name) as (client, place):
            answer = client.get_object(**place, Range=f"bytes={offset}-{offset + len(buffer) - 1}")
            with closing(answer["Body"]):
                return read_body(answer["RawResponse"], buffer)
        return 0

    @retried
    def fetch(self, name: str, offset: int, buffer: memoryview) -> FileInfo:
        with suppress(EOFError), self._request("read", name) as (client, place):
            answer = client.get_object(**place, Range=f"bytes={offset}-{offset + max(1, len(buffer)) - 1}")
            with closing(answer["Body"]):
                read_body(answer["RawResponse"], buffer)
            size = answer.get("ContentRange", "").rpartition("/")[2] or answer["ContentLength"]
            return FileInfo(name, int(size), answer["ETag"])
        with self._request("read", name) as (client, place):
            head = client.head_object(**place)
            return FileInfo(name, min(offset, head["ContentLength"]), head["ETag"])

    @retried
    def write(self, name: str, data: Content, *, exclusive: bool = False) -> None:
        condition = {"IfNoneMatch": "*"} if exclusive else {}
        with self._request("write", name) as (client, place):
            if len(data) > LARGEST_PUT:
                self._write_parts(name, data, condition)
            else:
                whole = next(pieces_of(data, len(data)), memoryview(b""))
                crc = base64.b64encode(zlib_ng.crc32(whole).to_bytes(4, "big")).decode()
                client.put_object(**place, **condition, Body=_Body(whole), ChecksumCRC32=crc)
        if (stored := self.size(name)) != len(data):
            self.delete(name)
        require_size(join_url(self.url, name), stored, len(data))

    @retried
    def delete(self, name: str) -> None:
        with suppress(MissingFileError), self._request("remove", name) as (client, place):
            client.delete_object(**place)

    def move(self, name: str, target: str) -> None:
        size = self.size(name)
        if size is not None and size <= _LARGEST_COPY:
            self._copy_on_server(name, target, size)
        else:
            copy_within(self, name, target)
        self.delete(name)

    def list(self, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
        return [*self._files(folder, {} if recursive else {"Delimiter": "/"})]

    def walk(self) -> Iterator[FileInfo]:
        return self._files("", {})

    @retried
    def _copy_on_server(self, name: str, target: str, size: int) -> None:
        with self._request("write", target) as (client, place):
            client.copy_object(**place, CopySource={"Bucket": self._bucket, "Key": self._key(name)})
        require_size(join_url(self.url, target), self.size(target), size)

    def _files(self, folder: str, options: dict[str, str]) -> Iterator[FileInfo]:
        prefix = posixpath.join(self._key(folder), "")
        lead = posixpath.join(folder, "")
        while True:
            page = self._page(folder, Prefix=prefix, **options)
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):  # Some tools mark a folder with such a key.
                    yield FileInfo(lead + item["Key"].removeprefix(prefix), item["Size"], item["ETag"])
            if not page.get("IsTruncated"):
                return
            options = {**options, "ContinuationToken": page["NextContinuationToken"]}

    @retried
    def _page(self, /, folder: str, **options: str) -> Any:
        with self._request("list", folder) as (client, _):
            return client.list_objects_v2(Bucket=self._bucket, **options)

    def _write_parts(self, name: str, data: Content, condition: dict[str, str]) -> None:
        with self._request("write", name) as (client, place):
            # Uploads that a killed process left are aborted, if the credentials may list them.
            with suppress(client.exceptions.ClientError):
                for stale in client.list_multipart_uploads(Bucket=self._bucket, Prefix=place["Key"]).get("Uploads", ()):
                    if stale["Key"] == place["Key"]:
                        client.abort_multipart_upload(**place, UploadId=stale["UploadId"])
            upload = {**place, "UploadId": client.create_multipart_upload(**place)["UploadId"]}
            try:
                parts = []
                for number, piece in enumerate(pieces_of(data, max(PART, ceil_div(len(data), _MOST_PARTS))), 1):
                    md5 = base64.b64encode(hashlib.md5(piece, usedforsecurity=False).digest()).decode()
                    sent = client.upload_part(**upload, PartNumber=number, Body=_Body(piece), ContentMD5=md5)
                    parts.append({"PartNumber": number, "ETag": sent["ETag"]})
                client.complete_multipart_upload(**upload, **condition, MultipartUpload={"Parts": parts})
            except BaseException:
                with suppress(StoreError, TransientError), self._request("write", name):
                    client.abort_multipart_upload(**upload)
                raise

    def _key(self, name: str) -> str:
        return posixpath.join(self._prefix, name).rstrip("/")

    @contextmanager
    def _request(self, verb: str, name: str) -> Iterator[tuple[Any, dict[str, str]]]:
        """Gives the client and the arguments that name the object, and sorts the failures."""
        from botocore import exceptions

        failure = f"Cannot {verb} {join_url(self.url, name)}"
        try:
            settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
            client, anonymous = own_client(settings, _new_client)
            yield client, {"Bucket": self._bucket, "Key": self._key(name)}
        except exceptions.ClientError as error:
            raise _sort_refusal(error.response, failure, self._bucket, anonymous) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            raise TransientError(f"{failure}: {error}") from None
        except (HTTPError, OSError) as error:
            raise TransientError(f"{failure}: the connection broke ({error})") from None
        except exceptions.BotoCoreError as error:
            raise StoreError(f"{failure}: {error}.", _CREDENTIALS) from None
        except UnicodeError:
            raise StoreError(f"{failure}: S3 takes only names in UTF-8.", "Rename it.") from None


def _new_client() -> tuple[Any, bool]:
    """Returns a client, and whether it has no credentials. Public buckets can be read without any."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    session = boto3.Session()
    anonymous = session.get_credentials() is None
    config = Config(
        signature_version=UNSIGNED if anonymous else None,
        retries={"total_max_attempts": 1},
        connect_timeout=remote.CONNECT_TIMEOUT,
        read_timeout=remote.SILENCE_TIMEOUT,
        max_pool_connections=remote.CONNECTIONS,
        # Uploads carry a checksum of ours, and the caller checks what it reads.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={"payload_signing_enabled": False},
    )
    try:
        client = session.client("s3", config=config)
    except ValueError:
        raise StoreError("The S3 endpoint is not a URL.", "Set AWS_ENDPOINT_URL as in https://HOST:PORT.") from None
    client.meta.events.register("after-call.s3.GetObject", _add_raw_response)
    return client, anonymous


def _add_raw_response(http_response: Any, parsed: dict[str, Any], **_: Any) -> None:
    """Hands on urllib3's own response, because a read of botocore's body cannot be interrupted."""
    parsed["RawResponse"] = http_response.raw


def _sort_refusal(response: dict[str, Any], failure: str, bucket: str, anonymous: bool) -> Exception:
    """Returns the error for a server's refusal. It names only the code, since the text may quote the credentials."""
    code, status = response["Error"].get("Code", ""), response["ResponseMetadata"]["HTTPStatusCode"]
    if code == "NoSuchBucket":
        return StoreError(
            f"{failure}: there is no bucket {bucket}.", "Create it, or check its name and AWS_ENDPOINT_URL."
        )
    if status == 507 or "Quota" in code:
        return StoreError(f"{failure}: no space is left ({code}).", "Free some, then run the same command again.")
    if _TRANSIENT_CODES.search(code) or status in (408, 429) or (status >= 500 and status != 501):
        return TransientError(f"{failure}: the server answered {status} {code}")
    if status in (401, 403):
        cause = "no credentials were found" if anonymous else code
        return StoreError(f"{failure}: access is denied ({cause}).", _CREDENTIALS)
    sorted_by_status = {
        404: MissingFileError(f"{failure}: it does not exist."),
        412: FileConflictError(f"{failure}: it already exists."),
        416: EOFError(),
    }
    return sorted_by_status.get(status) or StoreError(f"{failure}: the server answered {status} {code}.", _CREDENTIALS)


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
