import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from aiinfra_data import pack
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.stores import open_store
from tests.servers.proxy import Proxy
from tests.servers.ray import ENVIRONMENT, RayCluster
from tests.support import (
    AIINFRA,
    SHAPES,
    class_files,
    cli,
    dataset_bytes,
    free_port,
    run,
    samples_of,
    stored_files,
    tar_bytes,
    wait_until,
    write_tree,
)

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def workers_proxy(minio_server):
    """Only the nodes go through it, so it shows what they, and not the driver, send."""
    with closing(Proxy(minio_server.port)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def cluster(minio_server, workers_proxy):
    with closing(RayCluster(2, **minio_server.environment | {"AWS_ENDPOINT_URL": workers_proxy.endpoint})) as cluster:
        yield cluster


@pytest.fixture
def on_ray(cluster, minio, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return [*AIINFRA, "pack", "--engine", "ray", "--ray-address", cluster.address, "--shard", "32KB", "--json"]


def local_bytes():
    pack(write_tree("src", class_files(80)), "local", shard_size="32KB")
    return dataset_bytes("local")


def test_the_nodes_fetch_and_write_the_bytes_of_a_local_pack_with_no_shared_folder(on_ray, minio, workers_proxy):
    files = class_files(80)
    pack(write_tree("src", files), "local", format="parquet", shard_size="32KB")
    source, url = open_store(minio.new_url()), minio.new_url()
    for name, data in files.items():
        source.write(name, data)
    workers_proxy.requests.clear()
    command = [*on_ray, source.url, "-o", url, "--format", "parquet", "--scratch", "/dev/null/none"]
    report = json.loads(run(command).stdout)
    assert stored_files(url) == dataset_bytes("local")
    seen = [(request.method, request.path.rpartition(".")[2]) for request in workers_proxy.requests]
    assert (seen.count(("GET", "jpg")), seen.count(("PUT", "parquet"))) == (80, report["shards"])


def test_the_nodes_append_the_bytes_of_a_local_append(on_ray):
    write_tree("src", class_files(20))
    for output in ("local", "out"):
        pack("src", output, shard_size="32KB")
    write_tree("src", class_files(40))
    pack("src", "local", append=True)
    assert json.loads(run([*on_ray, "src", "-o", "out", "--append"]).stdout)["samples"] == 20
    assert dataset_bytes("out") == dataset_bytes("local")


def test_the_nodes_read_lists_of_files(on_ray):
    files = class_files(12, size=1000)
    run([*on_ray, write_tree("src", files), "-o", "out", "--field", "frames[]={id}/*.jpg"])
    assert {key: sample["frames"] for key, sample in samples_of("out").items()} == {
        f"c{clip}": [files[f"c{clip}/{number}.jpg"] for number in range(clip, 12, 3)] for clip in range(3)
    }


def test_the_nodes_run_a_function_like_a_local_pack(on_ray):
    write_tree("src", class_files(40))
    write_tree(".", {"f.py": "import random\ndef f(sample): return [sample, {'image': random.randbytes(9)}]"})
    pack("src", "local", map="f.py:f", shard_size="32KB", workers=1)
    assert json.loads(run([*on_ray, "src", "-o", "out", "--map", "f.py:f"]).stdout)["samples"] == 80
    assert dataset_bytes("out") == dataset_bytes("local")


def test_what_the_nodes_cannot_see_fails_at_the_start(on_ray):
    write_tree("src", class_files(5))
    here = "/proc/self/cwd"  # Another folder for each process.
    if not os.path.exists(here):
        pytest.skip("needs /proc")
    assert "cannot see the source" in run([*on_ray, f"{here}/src", "-o", "out"], status=1).stderr
    assert "cannot see the output" in run([*on_ray, "src", "-o", f"{here}/out"], status=1).stderr
    write_tree(".", {"a.tgz": tar_bytes(class_files(5), "gz")})
    assert "--scratch" in run([*on_ray, "a.tgz", "-o", "out", "--scratch", here], status=2).stderr
    assert stored_files("out") == {}


def test_a_node_that_gives_no_answer_fails_at_the_start(on_ray, minio, workers_proxy):
    write_tree("src", class_files(5))
    workers_proxy.inject("HEAD", ".aiinfra-tmp", "silence")
    impatient = """
from aiinfra_data.cli import main
from aiinfra_data.packing import ray_engine

def hurried(store, folder, marker=ray_engine.marker):
    ray_engine.ANSWER_TIMEOUT = 8  # Only now, when the nodes' workers have started.
    return marker(store, folder)

ray_engine.marker = hurried
main()
"""
    command = [sys.executable, "-c", impatient, *on_ray[len(AIINFRA) :], "src", "-o", url := minio.new_url()]
    assert "gave no answer within 8 s" in run(command, status=1).stderr
    assert not workers_proxy.pending
    assert stored_files(url) == {}


def test_a_killed_driver_is_rerun(on_ray, minio, workers_proxy):
    expected, url = local_bytes(), minio.new_url()
    workers_proxy.inject("PUT", "6.tar", "silence")
    driver = subprocess.Popen([*on_ray, "src", "-o", url], stdout=subprocess.DEVNULL)
    wait_until(lambda: not workers_proxy.pending)
    driver.kill()
    driver.wait()
    assert open_store(url).size(MANIFEST) is None
    report = json.loads(run([*on_ray, "src", "-o", url]).stdout)
    assert 0 < report["shards_written"] < report["shards"]
    assert stored_files(url) == expected


def test_a_node_killed_midway(on_ray, cluster, minio, workers_proxy):
    expected, url = local_bytes(), minio.new_url()
    workers_proxy.inject("PUT", ".tar", None, None, "silence", "silence")  # Both nodes are then in mid-task.
    driver = subprocess.Popen([*on_ray, "src", "-o", url], stdout=subprocess.DEVNULL)
    wait_until(lambda: not workers_proxy.pending)
    cluster.kill_node(1)
    workers_proxy.closed.set()
    assert driver.wait() == 0
    assert stored_files(url) == expected


def test_with_no_cluster(tmp_path):
    environment = os.environ | ENVIRONMENT | {"RAY_TMPDIR": str(tmp_path)}
    command = [*AIINFRA, "pack", SHAPES, "--engine", "ray", "--ray-address", f"127.0.0.1:{free_port()}"]
    assert "Cannot reach Ray" in run(command, status=1, env=environment).stderr
    cli("pack", SHAPES, "--ray-address", "127.0.0.1:1", status=2)
