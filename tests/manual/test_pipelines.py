import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from aiinfra_data import pack
from aiinfra_data.stores import open_store
from tests.support import (
    ROOT,
    SHAPES,
    class_files,
    cli,
    free_port,
    picture,
    run,
    shell_environment,
    write_tree,
    zip_bytes,
)

PIPELINES = ROOT / "pipelines"


def scores(printed):
    return [tuple(map(int, found)) for found in re.findall(r"epoch (\d+): (\d+) of (\d+) right", printed)]


@pytest.mark.cluster
def test_imagenet_through_s3_learns_and_resumes_on_other_ranks(minio):
    def train(ranks, epochs):
        command = [PIPELINES / "imagenet.sh", SHAPES, url, "nvme", "--epochs", epochs]
        return scores(run(command, env=shell_environment(RANKS=ranks, MASTER_PORT=free_port())).stdout)

    url = minio.new_url()
    epochs, right, total = zip(*train(2, 6), *train(1, 12), strict=True)
    assert epochs == tuple(range(12))
    assert set(total) == {30}
    assert right[-1] >= 24  # Chance is 10.


def test_a_remote_zip(minio):
    assert "150 samples of 3 classes" in run([sys.executable, PIPELINES / "remote_zip.py"]).stdout
    store = open_store(minio.new_url())
    store.write("a.zip", zip_bytes({"a/1.jpg": picture(), "b/1.jpg": picture(), **class_files(1)}))
    assert "left out c0/0.jpg" in run([sys.executable, PIPELINES / "remote_zip.py", f"{store.url}/a.zip", "out"]).stdout


def test_hdf5_to_hdfs(hdfs):
    url = hdfs.new_url()
    for arguments in ([], ["build/shapes.h5", "--to", url]):
        assert "train: read 120" in run([sys.executable, PIPELINES / "hdf5_to_hdfs.py", *arguments]).stdout
    cli("verify", url, "--source", "build/shapes.h5")


@pytest.mark.cluster
def test_the_sbatch_script_on_two_pretended_nodes():
    """The stand-in for srun starts the command once for each node, with SLURM's variables and a disk of its own."""
    srun = """#!/usr/bin/env bash
    for node in 0 1; do
        (mkdir -p node$node && cd node$node && ln -sfn "$PIPELINES" pipelines && SLURM_NODEID=$node exec "$@") &
        jobs+=($!)
    done
    wait "${jobs[0]}" && wait "${jobs[1]}"
    """
    write_tree("bin", {"srun": srun}).joinpath("srun").chmod(0o755)
    pack(SHAPES, "data", shard_size="64KB")
    environment = shell_environment(
        SLURM_NNODES=2, RANKS=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), PIPELINES=PIPELINES
    )
    environment["PATH"] = f"{Path('bin').absolute()}:{environment['PATH']}"
    command = ["bash", PIPELINES / "stage_and_train.sbatch", Path("data").absolute(), "nvme", "--epochs", 1]
    assert [total for _, _, total in scores(run(command, env=environment).stdout)] == [30]
    assert all(len(os.listdir(f"node{node}/nvme/train")) < len(os.listdir("data/train")) for node in (0, 1))


def test_the_kubernetes_job_fits_the_schema_and_its_init_container_stages(minio):
    import kubernetes_validate  # At the top, every test process would wait for it.

    job = yaml.safe_load((PIPELINES / "kubernetes.yaml").read_text())
    kubernetes_validate.validate(job, kubernetes_validate.utils.latest_version(), strict=True)
    program, _, destination = job["spec"]["template"]["spec"]["initContainers"][0]["command"]
    pack(SHAPES, url := minio.new_url())
    run([program, url, f".{destination}"], env=shell_environment())
    cli("verify", f".{destination}", "--source", SHAPES)
    assert destination in job["spec"]["template"]["spec"]["containers"][0]["command"]
