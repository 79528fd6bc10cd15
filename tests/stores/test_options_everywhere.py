"""Every function and command reaches a store by its options alone, and none of them prints or stores a secret."""

import json
import logging
import os
import pickle
import re
import shlex
import subprocess
from contextlib import closing

import boto3
import pytest

from aiinfra_data import DatasetError, Mix, PackedDataset, ShardReader, UsageError, pack, stage, verify
from aiinfra_data.stores import open_store
from aiinfra_data.tools.bench import sweep
from aiinfra_data.tools.doctor import probes
from tests.servers.minio import KEY, SECRET, Minio
from tests.support import cli, numbered_dataset, picture, read_tree, tar_bytes, write_tree

WRONG = "wrong-secret-value"
COMMANDS = [
    "info {url}/data",
    "ls {url}/data",
    "verify {url}/data --source src",
    "stage {url}/data copy",
    "stage copy {url}/copy",
    "unpack {url}/data files --keys {url}/keys.txt",
    "preview {url}/data -o {url}/sheet.png --keys {url}/keys.txt",
    "update {url}/data --table {url}/fixes.csv",
    "remove {url}/data --keys {url}/keys.txt",
    "index {url}/tars",
    "pack {url}/data -o {url}/again --format lmdb",
    "pack {url}/loose -o {url}/array --tasks 1",
    "pack-task {url}/array --task 0",
    "pack-commit {url}/array",
    "verify {url}/array --source {url}/loose",
]


@pytest.fixture(autouse=True)
def no_other_server(monkeypatch):
    """A store that lost its options must fail here, and must not turn to AWS."""
    monkeypatch.setenv("AWS_CONFIG_FILE", os.path.abspath("config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    write_tree(".", {"config": "[default]\nendpoint_url = http://127.0.0.1:1\n"})


@pytest.fixture
def options(minio_server):
    return {"endpoint_url": minio_server.endpoint, "key": KEY, "secret": SECRET}


@pytest.fixture
def url(minio_server, options):
    """Holds a dataset, loose files and another tool's tar."""
    url = minio_server.new_url()
    cli("pack", write_tree("src", {f"c{n % 2}/{n}.jpg": picture((16 + n, 12)) for n in range(4)}), "-o", "packed")
    stage("packed", f"{url}/data", storage_options=options)
    open_store(url, options).write("tars/0.tar", tar_bytes({"a.txt": b"a"}))
    open_store(url, options).write("loose/1.jpg", picture())
    open_store(url, options).write("keys.txt", b"c0/0.jpg")
    open_store(url, options).write("fixes.csv", b"__key__,label\nc0/2.jpg,c1\n")
    return url


def flags(options, flag="--storage-option"):
    return [word for key, value in options.items() for word in (flag, f"{key}={value}")]


def assert_no_secret(printed, url, options):
    store = open_store(url, options)
    stored = {file.name: store.read(file.name) for file in store.list(recursive=True)}
    for name, content in (read_tree(".") | stored | {"the output": printed.encode()}).items():
        assert SECRET.encode() not in content, name
        assert WRONG.encode() not in content, name


@pytest.mark.cluster
def test_each_command_works_by_its_options_and_keeps_the_secret(url, options, caplog):
    caplog.set_level(logging.DEBUG, "aiinfra_data")
    printed = ""
    for command in COMMANDS:
        words = command.format(url=url).split()
        printed += cli(*words, *flags(options | {"secret": WRONG}), "--json", status=1).output
        printed += cli(*words, *flags(options | {"secrte": WRONG}), status=2).output
        printed += cli(*words, *flags(options)).output
        printed += cli(*words, *flags(options), "--json", status=None).output
        assert_no_secret(printed + caplog.text, url, options)


@pytest.mark.cluster
def test_doctor_and_bench_work_by_their_options_and_keep_the_secret(url, options, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *words, **more: started.append((words, more)) or popen(*words, **more)
    )
    monkeypatch.setattr(probes, "SECONDS", 0.01)
    monkeypatch.setattr(sweep, "find_spec", lambda name: None)  # Each rank would take seconds to import torch.
    report = cli("doctor", f"{url}/data", *flags(options), status=None).output
    assert "first byte" in report
    refusal = cli("doctor", f"{url}/data", *flags(options | {"secret": WRONG}), "--json", status=1).output
    figures = cli("bench", f"{url}/data", "--seconds", 0.01, "--no-decode", *flags(options)).output
    assert f"'endpoint_url': '{options['endpoint_url']}'" in figures
    assert started
    assert_no_secret(f"{report}{refusal}{figures}{started}{os.environ}", url, options)


def test_a_next_step_can_be_pasted_if_its_secrets_come_from_variables(url, options, monkeypatch):
    monkeypatch.setenv("LAB_KEY", KEY)
    monkeypatch.setenv("LAB_SECRET", SECRET)
    write_tree(".", {"keys.txt": "unknown"})
    command = ["remove", f"{url}/data", "--keys", "keys.txt"]
    assert "--storage-option 'secret=***'`" in cli(*command, *flags(options), status=2).stderr
    error = cli(*command, *flags(options | {"key": "env:LAB_KEY", "secret": "env:LAB_SECRET"}), status=2).stderr
    assert "c0/0.jpg" in cli(*shlex.split(re.search(r"`aiinfra (.*?)`", error)[1])).stdout


def test_an_offer_keeps_the_options_and_hides_their_secrets(options):
    write_tree("src", {"a.jpg": picture(), "b.jpg": picture(), "labels.csv": "file,label\na.jpg,x\nb.jpg,y\n"})
    refusal = cli("pack", "src", *flags(options), "--json", status=None)
    assert f"endpoint_url={options['endpoint_url']} --storage-option 'key=***'" in refusal.output
    assert SECRET not in refusal.output


def test_a_pack_that_replaces_a_dataset_asks_its_readers_store_what_it_reads(url, options):
    pack("src", f"{url}/own", storage_options=options)
    reader = ShardReader(f"{url}/own", storage_options=options)
    with pytest.raises(UsageError, match="which is a source"):
        pack(reader, f"{url}/own", storage_options=options, format="lmdb", overwrite=True)


def test_readers_views_and_mixes_keep_their_options_and_show_no_secret(url, options):
    data = PackedDataset(f"{url}/data", storage_options=options)
    mix = Mix([(f"{url}/data", 1)], storage_options=options)
    readers = [
        ShardReader(f"{url}/data", storage_options=options, cache="cache"),
        ShardReader(pickle.loads(pickle.dumps(data.subset(4)))),
        ShardReader(mix),
    ]
    for reader in readers:
        assert {sample["image"] for sample in reader} == set(read_tree("src").values())
    shown = [data, data.view, mix, *readers, *(json.dumps(reader.state_dict()) for reader in readers)]
    assert_no_secret(repr(shown), url, options)


@pytest.mark.cluster
def test_stage_copies_between_two_servers_even_at_the_same_url(minio_server, options, tmp_path_factory):
    url = minio_server.new_url()
    stage(numbered_dataset(100), url, destination_options=options)
    with closing(Minio(tmp_path_factory.mktemp("second"))) as second:
        # Only the second server knows these credentials.
        tokens = boto3.Session(KEY, SECRET, region_name="us-east-1").client("sts", endpoint_url=second.endpoint)
        role = tokens.assume_role(RoleArn="arn:aws:iam::0:role/any", RoleSessionName="test")["Credentials"]
        other = {"endpoint_url": second.endpoint, "key": role["AccessKeyId"], "secret": role["SecretAccessKey"]}
        other["token"] = role["SessionToken"]
        command = ["stage", url, url, *flags(options), *flags(other, "--destination-option")]
        assert "Staged 100 samples" in cli(*command).stdout
        assert "up to date" in cli(*command).stdout
        assert list(PackedDataset(url, storage_options=other)) == list(PackedDataset("data"))

        stage(numbered_dataset(50, "smaller"), url, storage_options=options, overwrite=True)
        with pytest.raises(DatasetError, match="holds another dataset"):
            stage(url, url, source_options=options, destination_options=other)
        stage(url, url, source_options=options, destination_options=other, overwrite=True)
        assert [verify(url, storage_options=each).samples for each in (options, other)] == [50, 50]
