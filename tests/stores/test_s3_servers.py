"""S3 on a second real server, between two servers, and over TLS."""

import os
import random
from contextlib import closing

import pytest

from aiinfra_data import ShardReader, StoreError, pack, stage
from aiinfra_data.errors import FileConflictError
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import open_store, s3_reading, s3_uploads
from tests.servers.certificates import make_certificates
from tests.servers.minio import BUCKET, Minio
from tests.servers.programs import UnavailableError
from tests.servers.seaweed import Seaweed
from tests.stores import test_contract as contract
from tests.support import SHAPES, dataset_bytes, numbered_dataset, stored_files

pytestmark = pytest.mark.cluster


def started(kind, *arguments):
    try:
        return closing(kind(*arguments))
    except UnavailableError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="module")
def seaweed_server(tmp_path_factory):
    with started(Seaweed, tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def seaweed(seaweed_server, minio, monkeypatch):
    """Points the environment at SeaweedFS, so that MinIO is reached only by its options."""
    variables = {"endpoint_url": "AWS_ENDPOINT_URL", "key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY"}
    for option, variable in variables.items():
        monkeypatch.setenv(variable, seaweed_server.options[option])
    return seaweed_server


@pytest.fixture
def only_direct_reads(monkeypatch):
    monkeypatch.delattr(s3_reading.RangeReader, "_get_through_boto")


@pytest.mark.parametrize(
    "check",
    [
        contract.test_ranges_end_at_the_end_of_the_file,
        contract.test_what_is_missing,
        contract.test_an_exclusive_write_keeps_the_first_file,
        contract.test_listing_and_deleting,
        contract.test_a_move_replaces_its_target_and_makes_its_folder,
        contract.test_a_stream_that_fails_leaves_nothing,
    ],
)
def test_seaweed_keeps_the_contract_of_a_store(seaweed, check):
    check(open_store(seaweed.new_url()))


@pytest.mark.parametrize(
    "check",
    [
        contract.test_an_overwrite_that_fails_leaves_the_dataset_and_one_that_succeeds_replaces_it,
        contract.test_pack_writes_the_same_bytes_everywhere_and_every_command_reads_them,
        contract.test_a_folder_a_zip_or_a_dataset_there_is_a_source,
    ],
)
def test_the_commands_work_on_seaweed(seaweed, check):
    check(seaweed.new_url)


@pytest.mark.parametrize("name", ["minio", "seaweed"])
def test_real_servers_take_our_signature_for_odd_names(request, name, only_direct_reads):
    server, names = request.getfixturevalue(name), ["a b+c", "100%25 %", "q?x=1#y", "é/日本~*'(", "a..b/=&$@,;:"]
    store = open_store(server.new_url(), server.options)
    for each in names:
        server.client.put_object(Bucket=BUCKET, Key=f"{store.url.split('/')[3]}/{each}", Body=each.encode())
    listed = store.list(recursive=True)
    assert sorted(file.name for file in listed) == sorted(names)
    for file in listed:
        buffer = memoryview(bytearray(file.size))
        assert store.fetch(file.name, 0, buffer) == file == store.stat(file.name)
        assert buffer == file.name.encode()


@pytest.mark.parametrize("name", ["minio", "seaweed"])
def test_a_file_in_parts_has_one_version_and_the_server_refuses_a_second_writer(request, name, monkeypatch):
    monkeypatch.setattr(s3_uploads, "LARGEST_PUT", 2**20)
    monkeypatch.setattr(s3_uploads, "PART", 5 * 2**20)
    server, data = request.getfixturevalue(name), random.Random(0).randbytes(6 * 2**20)
    store, buffer = open_store(server.new_url(), server.options), memoryview(bytearray(len(data)))
    store.write("big", data, exclusive=True)
    monkeypatch.setattr(store, "_is_seen", lambda name: False)  # Another writer came just after the look.
    for other in (b"small", data[::-1]):
        with pytest.raises(FileConflictError):
            store.write("big", other, exclusive=True)
    assert [store.fetch("big", 0, buffer)] == store.list() == [store.stat("big")]
    assert buffer == data


def test_one_call_stages_between_two_servers_under_one_url(seaweed, minio):
    pack(SHAPES, "local", shard_size="128KB", workers=1)
    stage("local", url := minio.new_url(), storage_options=minio.options)
    for status in ("staged", "up to date"):
        assert stage(url, url, source_options=minio.options).status == status
    assert stored_files(url) == dataset_bytes("local")
    stage(url, back := minio.new_url(), destination_options=minio.options)
    reader = ShardReader(back, split="val", storage_options=minio.options)
    assert list(reader) == list(ShardReader("local", split="val"))


def test_tls_needs_a_trusted_certificate_for_the_right_host(minio, tmp_path, monkeypatch):
    authority = make_certificates(tmp_path / "tls" / "certs").authority
    with started(Minio, tmp_path / "tls", authority) as server:
        url, buffer = server.new_url(), memoryview(bytearray(9))
        stage(numbered_dataset(70), url, storage_options={**server.options, "verify": authority})
        other_host = {"verify": authority, "endpoint_url": server.endpoint.replace("127.0.0.1", "localhost")}
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        for wrong in ({}, other_host):
            with pytest.raises(StoreError, match=r"certificate cannot be verified.*\)\.\n.*AWS_CA_BUNDLE"):
                open_store(url, server.options | wrong).fetch("part-00001.tar", 0, buffer)
        with pytest.raises(StoreError, match=r"file of trusted certificates does not exist\.\n.*AWS_CA_BUNDLE"):
            open_store(url, server.options | {"verify": "absent.pem"}).fetch("part-00001.tar", 0, buffer)
        monkeypatch.delattr(s3_reading.RangeReader, "_get_through_boto")
        assert open_store(url, {**server.options, "verify": "false"}).read_into("part-00001.tar", 0, buffer) == 9
        monkeypatch.setenv("AWS_CA_BUNDLE", authority)
        assert list(ShardReader(url, storage_options=server.options)) == list(ShardReader("data"))


def test_connections_outlive_the_threads_that_made_them(minio, proxy):
    store = open_store(minio.new_url())
    store.write("f", b"data")
    for _ in range(5):
        assert set(map_in_threads(lambda _: store.fetch("f", 0, memoryview(bytearray(4))).size, range(20), 4)) == {4}
    assert proxy.connections <= 5
