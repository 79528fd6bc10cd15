"""The settings of an HDFS client: Hadoop's XML files, and the storage options that are laid over them."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.stores.patience import RETRY_OPTION

_CLIENT_ARGUMENTS = ("config_dir", "kerberos_principal", "kerberos_keytab", "kerberos_cache")
_KNOWN = ("host", "port", "config", *_CLIENT_ARGUMENTS, RETRY_OPTION)
_RPC_TIMEOUT = "ipc.client.rpc-timeout.ms"


@dataclass(frozen=True, repr=False)  # A setting may be a secret.
class HdfsOptions:
    address: str
    """Stands in for the host and port of a URL that has none."""
    settings: tuple[tuple[str, str], ...]
    """These are Hadoop's, by name."""
    arguments: tuple[tuple[str, str], ...]
    """These are the other arguments of hdfs-native's client."""

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "HdfsOptions":
        given = {name: value for name, value in options.items() if value is not None}
        if unknown := sorted(name for name in given if name not in _KNOWN and "." not in name):
            raise UsageError(
                f"HDFS has no storage option {some_of(unknown)}.",
                f"It has {', '.join(_KNOWN)}, and Hadoop's settings by name, such as dfs.replication.",
            )
        named = _as_dict(given.get("config", {})) | {name: value for name, value in given.items() if "." in name}
        settings = {name: _as_text(value) for name, value in named.items()}
        for name, value in (settings | {"port": str(given.get("port", 0))}).items():
            if name in ("port", "dfs.replication", _RPC_TIMEOUT) and not value.isdecimal():
                raise UsageError(f"The storage option {name} is {value!r}.", "Give a whole number.")
        if "port" in given and "host" not in given:
            raise UsageError("The storage option port needs host.", "Give both, or write hdfs://HOST:PORT/PATH.")
        return cls(
            address=":".join(str(given[name]) for name in ("host", "port") if name in given),
            settings=tuple(settings.items()),
            arguments=tuple((name, str(given[name])) for name in _CLIENT_ARGUMENTS if name in given),
        )

    @property
    def rpc_seconds(self) -> float | None:
        """How long a NameNode may take to answer, if the options say so."""
        return int(dict(self.settings).get(_RPC_TIMEOUT, 0)) / 1000 or None

    def over_files(self) -> dict[str, str]:
        return hadoop_settings(dict(self.arguments).get("config_dir")) | dict(self.settings)


def hadoop_settings(folder: str | None = None) -> dict[str, str]:
    """Reads the client's XML files. hdfs-native takes the cluster's address from them, but not how to write."""
    home = os.environ.get("HADOOP_HOME")
    folder = folder or os.environ.get("HADOOP_CONF_DIR") or (home and f"{home}/etc/hadoop")
    settings = {}
    for name in ("core-site.xml", "hdfs-site.xml") if folder else ():
        with suppress(OSError, ElementTree.ParseError):
            for entry in ElementTree.parse(Path(str(folder), name)).iter("property"):
                settings[entry.findtext("name", "").strip()] = entry.findtext("value", "").strip()
    return settings


def _as_dict(config: Any) -> dict[str, Any]:
    if isinstance(config, str):
        with suppress(ValueError):
            config = json.loads(config)
    if not isinstance(config, Mapping):
        raise UsageError("The storage option config is a dict.", 'For example: {"dfs.replication": 2}.')
    return dict(config)


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
