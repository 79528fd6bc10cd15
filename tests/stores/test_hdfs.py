import re
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest

from aiinfra_data import ShardReader, stage
from tests.servers.hdfs import Hdfs, write_settings
from tests.support import SHAPES, cli, labels, numbered_dataset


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
def test_a_datanode_killed_in_mid_read_is_survived(tmp_path):
    numbered_dataset(400, size=100_000, shard="4MB")
    with closing(Hdfs(tmp_path / "cluster")) as cluster:
        stage("data", url := cluster.new_url(), replication=2)
        samples = iter(ShardReader(url, window="1MB", prefetch="4MB"))
        first = labels(islice(samples, 20))
        cluster.kill_datanode(0)
        assert sorted(first + labels(samples)) == list(range(400))
