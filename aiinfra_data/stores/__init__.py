"""Storage of any kind behind one small protocol."""

import os
import re

from aiinfra_data.errors import UsageError
from aiinfra_data.stores.base import Store, join_url
from aiinfra_data.stores.local import LocalStore
from aiinfra_data.stores.options import StorageOptions, merged_options

__all__ = ["LocalStore", "Location", "StorageOptions", "Store", "join_url", "merged_options", "open_store"]

Location = str | os.PathLike[str]


def open_store(location: Location, options: StorageOptions | None = None, *, replication: int | None = None) -> Store:
    """Returns the store at a path or URL. It opens no connection, and imports only the library that it needs.

    A local path has no options, and passes them by.
    """
    options = merged_options(options)
    # An empty path is most often a variable that was not set, so it must not stand for the current folder.
    if not isinstance(location, str | os.PathLike) or location == "":
        raise UsageError(f"{location!r} is not a path or a URL.", "Give one as text. The current folder is `.`.")
    url = os.fspath(location).removeprefix("file://")
    match = re.match(r"([a-z][\w+.:-]+)://", url)
    scheme = match[1] if match else ""
    if scheme in ("hdfs", "viewfs"):
        from aiinfra_data.stores.hdfs import HdfsStore

        return HdfsStore(url, options, replication)
    if replication is not None:
        raise UsageError(f"Replication is a setting of HDFS, and {url} is no hdfs:// URL.", "Leave --replication out.")
    if scheme in ("s3", "s3a"):
        from aiinfra_data.stores.s3 import S3Store

        return S3Store(url, options)
    if scheme in ("http", "https"):
        from aiinfra_data.stores.http import HttpStore

        return HttpStore(url, options)
    if scheme == "hf" and not url.startswith("hf://buckets/"):  # Through fsspec, it would use up the rate limit.
        from aiinfra_data.stores.hub import HubStore

        return HubStore(url, options)
    if scheme:
        from aiinfra_data.stores.fsspec import FsspecStore

        return FsspecStore(url, options)
    if re.match(r"(?:s3a?|hdfs|gs|az|https?):/", url):
        raise UsageError(f"{url} looks like a URL that lost a slash, as in pathlib.Path.", "Give URLs as strings.")
    return LocalStore(os.path.expanduser(url))
