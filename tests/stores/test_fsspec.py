"""What the store makes of fsspec's file systems: their options, versions, listings and exceptions."""

import json
import os
import ssl
import sys
import tomllib
import uuid
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import fsspec
import pytest
import requests
from fsspec.implementations.local import LocalFileSystem
from packaging.requirements import Requirement

from aiinfra_data import StoreError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import open_store, patience
from tests.servers.web import web_server
from tests.support import write_tree

ROOT = Path(__file__).parents[2]


class Faulty(LocalFileSystem):
    """Raises the errors in `faults`, each once, for the path that ends in its key."""

    protocol = "faulty"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("faulty://"))

    def __init__(self, **options):
        super().__init__()
        self.opened.append(options)

    def cat_file(self, path, *arguments, **options):
        self._fail(path)
        return super().cat_file(path, *arguments, **options)

    def ls(self, path, **options):
        self._fail(path)
        listed = super().ls(path, **options)
        return [info | {"type": "link"} if info["islink"] else info for info in listed]  # SFTP lists links so.

    def _fail(self, path):
        if error := self.faults.pop(os.path.basename(path), None):
            raise error


@pytest.fixture
def faulty(monkeypatch, tmp_path):
    fsspec.register_implementation("faulty", Faulty, clobber=True)
    Faulty.faults, Faulty.opened, Faulty.url = {}, [], f"faulty://{tmp_path}"
    Faulty.clear_instance_cache()
    write_tree(".", {"file": b"data", "folder/inner": b"more"})
    monkeypatch.setattr(patience, "pause", lambda seconds: None)
    return Faulty


def answered(status):
    response = requests.Response()
    response.status_code = status
    return requests.HTTPError(f"{status}", response=response)


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError(),
        TimeoutError(),
        requests.ConnectionError(),
        answered(503),
        type("HttpError", (Exception,), {"code": 429})(),
        caused(RuntimeError("no token"), requests.Timeout()),
        RuntimeError("Name node is in safe mode."),
    ],
    ids=repr,
)
def test_what_can_pass_is_tried_again_on_a_new_connection(faulty, error):
    faulty.faults["file"] = error
    assert open_store(faulty.url).read("file") == b"data"
    assert len(faulty.opened) == 2


@pytest.mark.parametrize(
    "error",
    [
        OSError("Forbidden: b/bucket/o"),
        PermissionError(),
        answered(401),
        KeyError("size"),
        caused(TypeError(), ConnectionError()),
        caused(requests.exceptions.SSLError(), ssl.SSLCertVerificationError()),
    ],
    ids=repr,
)
def test_logins_permissions_and_bugs_fail_at_once(faulty, error):
    faulty.faults["file"] = error
    with pytest.raises(StoreError, match=type(error).__name__):
        open_store(faulty.url).read("file")


def test_options_arrive_with_their_types(faulty):
    given = {"port": "22", "anon": "True", "password": "1234", "extra": '{"a": 1}', "retry_seconds": 1}
    open_store(faulty.url, given).below("folder").read("inner")
    assert faulty.opened == [{"port": 22, "anon": True, "password": "1234", "extra": {"a": 1}}]


def test_secrets_that_a_library_quotes_are_hidden(faulty, caplog):
    options = {"host": "my-host", "a": {"key": "SECRET/1"}, "connection_string": "Name=me;AccountKey=SECRET-2-is-long"}
    text = "my-host refused SECRET/1, SECRET%2F1 and SECRET-2-is-long with url: /a?delegation=SECRET3"
    store = open_store(faulty.url, options)
    store.read("file")
    faulty.faults["file"] = ConnectionError(text)
    caplog.set_level("DEBUG", "aiinfra_data")
    store.read("file")
    faulty.faults["file"] = ValueError(text)
    with pytest.raises(StoreError) as caught:
        store.read("file")
    for shown in (caplog.text, str(caught.value)):
        assert "my-host refused" in shown
        assert "SECRET" not in shown


def test_a_listing_leaves_out_no_folder_and_no_link(faulty):
    store = open_store(faulty.url)
    os.symlink("file", "link")
    faulty.faults["folder"] = PermissionError("shut")
    with pytest.raises(StoreError, match="shut"):
        store.list(recursive=True)
    faulty.faults["folder"] = ConnectionResetError()
    assert sorted(file[:2] for file in store.list(recursive=True)) == [("file", 4), ("folder/inner", 4), ("link", 4)]


def test_listing_looking_and_fetching_give_one_version(new_url):
    store = open_store(new_url())
    for number in range(4):
        store.write(f"a/{number}", b"data")
    listed = sorted(store.list(recursive=True))
    assert all(file.version for file in listed)
    assert sorted(store.list("a")) == [store.stat(file.name) for file in listed] == listed
    fetched = map_in_threads(lambda file: store.fetch(file.name, 1, memoryview(bytearray(9))), listed, 4)
    assert list(fetched) == listed


def test_gcs_is_read_without_grpc_in_a_program_that_has_imported_gcsfs(faulty, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", SimpleNamespace(GCSFileSystem=None))
    monkeypatch.setitem(sys.modules, "gcsfs.core", SimpleNamespace(GCSFileSystem=Faulty))
    monkeypatch.setattr(Faulty, "_strip_protocol", staticmethod(lambda path: path.removeprefix("gs://")))
    assert open_store(f"gs://{Path.cwd()}").read("file") == b"data"


@pytest.mark.cluster
def test_gcsfs_fetches_in_one_request(monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    pytest.importorskip("gcsfs")
    paths, bucket = [], uuid.uuid4().hex
    described = {"name": "a/file", "bucket": bucket, "size": "4", "generation": "17", "etag": "CBE="}

    def handle(request):
        paths.append(path := unquote(urlsplit(request.path).path))
        if path.endswith("shut"):
            return request.answer(403)
        if "alt=media" in request.path:
            return request.send_range(b"data", {"x-goog-generation": "17"})
        return request.answer(200, json.dumps({"items": [described]} if path.endswith("/o") else described).encode())

    with web_server(handle) as endpoint:
        store = open_store(f"gs://{bucket}/a", {"token": "anon", "project": "p", "endpoint_url": endpoint})
        assert store.fetch("file", 1, buffer := memoryview(bytearray(3))) == ("file", 4, "17")
        assert (buffer, len(paths)) == (b"ata", 1)
        assert store.list(recursive=True) == [store.stat("file")] == [store.fetch("file", 9, buffer)]
        with pytest.raises(StoreError, match=r"Forbidden(.|\n)*credentials"):
            store.read("shut")


@pytest.mark.parametrize(
    ("package", "last_unfit", "first_fit"),
    [
        ("fsspec", "2025.3.0", "2025.3.1"),  # Until then, a forked worker waits for its parent's event loop.
        ("hdfs-native", "0.14.6", "0.14.7"),  # Until then, a file has no hsync.
    ],
)
def test_releases_that_are_known_to_fail_cannot_be_installed(package, last_unfit, first_fit):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = map(Requirement, sum(project["optional-dependencies"].values(), project["dependencies"]))
    [allowed] = [requirement.specifier for requirement in declared if requirement.name == package]
    assert last_unfit not in allowed
    assert first_fit in allowed


def test_the_lock_file_names_no_registry():
    assert "://" not in (ROOT / "requirements.lock").read_text()
