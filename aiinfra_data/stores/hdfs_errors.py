"""Tells the failures of hdfs-native that can pass by themselves from those that last."""

import re

from aiinfra_data.errors import FileConflictError, MissingFileError, StoreError, one_line
from aiinfra_data.stores.patience import TransientError

_ANOTHER_PATH = "Choose another path."
_LASTING = {
    "AccessControlException": "Check the permissions, and HADOOP_USER_NAME or the Kerberos ticket.",
    "SASL": "Check the Kerberos ticket with klist.",
    "SaslException": "Check the Kerberos ticket with klist.",
    "GSSAPI": "Check the Kerberos ticket with klist, and that libgssapi_krb5 is installed.",
    "QuotaExceeded": "Free some space, then run the same command again.",
    "ParentNotDirectory": _ANOTHER_PATH,
    "InvalidPath": _ANOTHER_PATH,
    "must both be directories": _ANOTHER_PATH,
    "eplication factor": "Choose another --replication.",
}
_FROM_NAMENODE = re.compile(r'(?:Fatal)?RPCError\("(?:[\w$]+\.)*([\w$]+)", "(.*)', re.DOTALL)
_DATANODE = re.compile(r'ip_addr: \\?"([^"\\]*).*?xfer_port: (\d+)')
_NEVER_POSSIBLE = ("InvalidArgument", "UnsupportedErasureCodingPolicy")
_BUSY = ("SafeModeException", "RetriableException", "RetryStartFileException")
_PASSING = (
    *_BUSY,
    "StandbyException",
    "ObserverRetryOnActiveException",
    "NoNamenodesAvailableException",
    "NotReplicatedYetException",
    "LeaseExpiredException",
    "RecoveryInProgressException",
    "IOException",  # Too few live DataNodes give this.
)


def sorted_failure(failure: str, error: BaseException, *, is_write: bool) -> Exception:
    """Returns what to raise for an error of hdfs-native. `failure` is like "Cannot read X"."""
    cause = str(error).split("\n\tat ")[0].split("\\n")[0].strip()  # This drops the server's stack.
    kind = ""
    if answer := _FROM_NAMENODE.match(cause):
        kind, cause = answer[1], f"""{answer[2].removesuffix('")').rstrip(".")} ({answer[1]})"""
    elif "All DataNodes failed" in cause:  # hdfs-native does not say whether they are down or their copies are damaged.
        addresses = ", ".join(map(":".join, _DATANODE.findall(cause)))
        cause = f"no DataNode gives a sound copy of it ({addresses or 'the NameNode knows of none'})"
    if isinstance(error, FileExistsError):
        return FileConflictError(f"{failure}: it already exists.")
    if not is_write and (isinstance(error, FileNotFoundError | IsADirectoryError) or "is not a directory" in cause):
        return MissingFileError(f"{failure}: it does not exist.")
    problem = f"{failure}: {one_line(cause).rstrip('.')}."
    if advice := next((advice for mark, advice in _LASTING.items() if mark in cause), None):
        return StoreError(problem, advice)
    if (kind and kind not in _PASSING) or isinstance(error, NotImplementedError) or cause.startswith(_NEVER_POSSIBLE):
        return StoreError(problem, "Check the path, and the cluster's settings for it.")
    return TransientError(problem, throttled=kind in _BUSY)
