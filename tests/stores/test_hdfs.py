import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest

from aiinfra_data import ShardReader, StoreError, UsageError, stage
from aiinfra_data.stores import open_store, patience
from tests.servers.hdfs import Hdfs, write_settings
from tests.support import SHAPES, cli, free_port, labels, numbered_dataset, stored_files, wait_until


def blocks(hdfs, url):
    """By shard, as Hadoop's fsck sees it: its bytes, blocks and replicas."""
    report = hdfs.run("org.apache.hadoop.hdfs.tools.DFSck", url, "-files", "-blocks")
    found = re.findall(r"\.tar (\d+) bytes, replicated: replication=(\d+), (\d+) block", report)
    return [(int(size), int(count), int(replicas)) for size, replicas, count in found]


def test_each_shard_is_one_block_whatever_the_clusters_block_size(hdfs):
    url = hdfs.new_url()
    numbered_dataset(60, size=100_000, shard="3MB", pad=True)
    cli("stage", "data", f"{url}/small", "--replication", 2)
    numbered_dataset(1, f"{url}/large", shard="200MB", size=129 * 2**20)
    large, *small = blocks(hdfs, url)
    assert large[0] > 128 * 2**20
    assert large[1:] == (1, 1)
    assert small[0] == (3 * 2**20, 1, 2)
    assert {shard[1:] for shard in small} == {(1, 2)}


def test_hadoops_own_settings_name_the_cluster_and_the_replication(hdfs, monkeypatch):
    write_settings(Path("conf/core-site.xml"), {"fs.defaultFS": "hdfs://ours"})
    settings = {"dfs.ha.namenodes.ours": "a", "dfs.namenode.rpc-address.ours.a": f"127.0.0.1:{hdfs.port}"}
    write_settings(Path("conf/hdfs-site.xml"), settings | {"dfs.replication": 2})
    monkeypatch.setenv("HADOOP_CONF_DIR", str(Path("conf").absolute()))
    path = hdfs.new_url().removeprefix(hdfs.url)
    cli("pack", SHAPES, "-o", f"hdfs://{path}")
    cli("verify", f"hdfs://ours{path}")
    assert {replicas for _, _, replicas in blocks(hdfs, path)} == {2}


def test_a_denied_write_and_a_wrong_option_are_plain(hdfs, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    message = cli("pack", SHAPES, "-o", hdfs.new_url(), status=1).stderr
    assert "Permission denied" in message
    assert len(message.splitlines()) == 2
    assert "setting of HDFS" in cli("pack", SHAPES, "--replication", 2, status=2).stderr


@pytest.mark.usefixtures("hdfs")
def test_servers_that_are_killed_are_survived(tmp_path, caplog):
    numbered_dataset(400, size=100_000, shard="4MB")
    with closing(Hdfs(tmp_path / "cluster")) as cluster:
        stage("data", url := cluster.new_url(), replication=2)
        samples = iter(ShardReader(url, window="1MB", prefetch="4MB"))
        first = labels(islice(samples, 20))
        cluster.kill_datanode(0)
        assert sorted(first + labels(samples)) == list(range(400))

        store = open_store(url, {"retry_seconds": 120})
        shard = "part-00000.tar"
        with ThreadPoolExecutor() as threads:
            cluster.kill_datanode(1)
            read = threads.submit(store.read, shard)
            wait_until(lambda: re.search(r"no DataNode .* \(127.0.0.1:\d+", caplog.text))
            cluster.kill_namenode()
            written, listed = threads.submit(store.write, "new", b"x"), threads.submit(lambda: [*store.walk()])
            wait_until(lambda: re.search("refused.*Trying again", caplog.text))
            cluster.start_namenode()
            cluster.start_datanode(1)
        assert read.result() == Path("data", shard).read_bytes()
        assert shard in {file.name for file in listed.result()}
        assert written.result() is None
        assert stored_files(url) == stored_files("data") | {"new": b"x"}


def test_an_erasure_coded_folder_is_written_and_read(hdfs):
    numbered_dataset(70, size=100_000, shard="4MB")
    stage("data", url := hdfs.new_erasure_coded_url())
    assert "erasure-coded" in hdfs.run("org.apache.hadoop.hdfs.tools.DFSck", f"{url}/part-00000.tar", "-files")
    assert [*ShardReader(url, window="1MB", prefetch="1MB")] == [*ShardReader("data", window="1MB", prefetch="1MB")]


def name_service(*ports):
    addresses = {f"dfs.namenode.rpc-address.ours.n{port}": f"127.0.0.1:{port}" for port in ports}
    return addresses | {"dfs.ha.namenodes.ours": ",".join(f"n{port}" for port in ports)}


def test_a_dead_and_a_frozen_namenode_are_passed_over(hdfs):
    open_store(url := hdfs.new_url()).write("file", b"x")
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        options = name_service(free_port(), frozen.getsockname()[1], hdfs.port) | {"ipc.client.rpc-timeout.ms": 1000}
        assert open_store(url.replace(hdfs.url, "hdfs://ours"), options).read("file") == b"x"


def test_a_namenode_that_freezes_later_is_left(hdfs, caplog):
    is_frozen = threading.Event()

    def relay(source, target):
        while (data := source.recv(65536)) and not is_frozen.is_set():
            target.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as first, ThreadPoolExecutor() as threads:
        options = name_service(first.getsockname()[1], hdfs.port) | {"ipc.client.rpc-timeout.ms": 1000}
        store = open_store(hdfs.new_url().replace(hdfs.url, "hdfs://ours"), options)
        written = threads.submit(store.write, "file", b"x")
        with first.accept()[0] as client, socket.create_connection(("127.0.0.1", hdfs.port)) as server:
            for ends in ((client, server), (server, client)):
                threads.submit(relay, *ends)
            try:
                written.result()
                is_frozen.set()
                assert store.read("file") == b"x"
            finally:
                for end in (client, server):
                    end.shutdown(socket.SHUT_RDWR)
    assert "no answer in 1 s. Trying again" in caplog.text


def test_options_name_the_cluster_and_the_replication(hdfs):
    write_settings(Path("conf/core-site.xml"), {"fs.defaultFS": hdfs.url, "dfs.replication": 2})
    path, address = hdfs.new_url().removeprefix(hdfs.url), {"host": "127.0.0.1", "port": str(hdfs.port)}
    for number, options in enumerate(
        [
            {"config_dir": os.path.abspath("conf")},
            address | {"dfs.replication": 2},
            address | {"config": '{"dfs.replication": 2}'},
            {"config": {"fs.defaultFS": hdfs.url, "dfs.replication": 2}},
        ]
    ):
        open_store(f"hdfs://{path}", options).below("in").write(f"{number}.tar", b"x")
    assert blocks(hdfs, path) == [(1, 1, 2)] * 4


@pytest.mark.parametrize("page", [2, 3])
def test_a_folder_is_listed_in_pages(hdfs, page, monkeypatch):
    from hdfs_native import Client

    monkeypatch.setattr("aiinfra_data.stores.hdfs._LISTING_PAGE", page)
    url, names, client = hdfs.new_url(), ["a", "b", "c/d", "e"], Client(hdfs.url)
    for name in names:
        client.create(f"{url.removeprefix(hdfs.url)}/{name}").close()
    assert [file.name for file in open_store(url).walk()] == names


def test_a_failure_that_lasts_is_not_tried_again(hdfs):
    store = open_store(hdfs.new_url())
    store.write("folder/file", b"x")
    for request in (
        lambda: store.read("folder"),
        lambda: store.write("folder", b"x"),
        lambda: store.write("folder/file/below", b"x"),
        lambda: store.write("a:b", b"x"),
        lambda: store.write("long" * 99, b"x"),
        lambda: store.move("missing", "target"),
        lambda: store.delete("folder"),
        lambda: open_store(store.url, replication=600).write("many", b"x"),
    ):
        with pytest.raises(StoreError) as failure:
            request()
        assert not re.search(r"\(tried|Kerberos", str(failure.value))
    assert [file.name for file in store.walk()] == ["folder/file"]


def test_a_wrong_address_is_named_at_first_contact(monkeypatch):
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0.1)
    with pytest.raises(StoreError, match="Connection refused"):
        stage(f"hdfs://127.0.0.1:{free_port()}/data", "copy")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StoreError, match=r"no answer in 0\.1 s"):
        open_store(f"hdfs://127.0.0.1:{silent.getsockname()[1]}/", {"ipc.client.rpc-timeout.ms": "100"}).list()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"secret": "hunter2"}, "(?s)no storage option secret.*kerberos_keytab"),
        ({"config": "hunter2"}, "config is a dict"),
        ({"dfs.replication": "many"}, "whole number"),
        ({"port": 1}, "needs host"),
    ],
)
def test_a_wrong_storage_option_is_refused(options, message):
    with pytest.raises(UsageError, match=message) as failure:
        open_store("hdfs://127.0.0.1:1/data", options)
    assert "hunter2" not in str(failure.value)
