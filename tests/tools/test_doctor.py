import json
import os
import shlex
import subprocess
import sys

import pytest

from aiinfra_data import pack, stage
from aiinfra_data.host.launchers import slurm_first_host
from aiinfra_data.tools.doctor import memory, probes, storage
from aiinfra_data.tools.doctor.contents import check_short_circuit
from aiinfra_data.tools.doctor.logs import explain_log
from aiinfra_data.tools.doctor.network import compare_ranks
from tests.servers.hdfs import write_settings
from tests.support import (
    AIINFRA,
    SHAPES,
    class_files,
    cli,
    free_port,
    numbered_dataset,
    read_tree,
    run,
    torchrun,
    write_tree,
)


@pytest.fixture(autouse=True)
def short_probes(monkeypatch):
    monkeypatch.setattr(probes, "SECONDS", 0.05)
    monkeypatch.setattr(storage, "_TEST_FILE", 2**25)


def checks(*arguments):
    result = cli("doctor", *arguments, "--json", status=None)
    report = json.loads(result.stdout)
    assert result.exit_code == any(check["status"] == "fail" for check in report["checks"]) == (not report["ok"])
    assert all(check["remedy"] for check in report["checks"] if check["status"] in ("fail", "warn"))
    return {check["name"]: check for check in report["checks"]}


def test_the_order_and_what_cannot_run():
    found = checks()
    assert list(dict.fromkeys(check["section"] for check in found.values())) == ["memory", "storage", "network"]
    assert found["all-reduce"]["status"] == "not run"
    for name in ("sequential read", "random reads"):
        check = found[name]
        assert check["status"] == "not run" or (check["status"] == "ok") == (check["value"] >= check["threshold"])
    assert os.listdir() == []
    assert checks("absent")["access"]["status"] == "fail"


def test_a_disk_that_cannot_be_measured_does_not_pass(monkeypatch):
    def refuse(*_):
        raise OSError(22, "Invalid argument")

    monkeypatch.setattr(probes, "open_uncached", refuse)
    assert checks(".")["sequential read"]["status"] == "not run"


def test_loose_files_get_a_pack_command_that_works():
    before = read_tree(write_tree("my pets", class_files(1200, 100)))
    check = checks("my pets")["loose files"]
    assert (check["status"], check["value"]) == ("fail", 1200)
    assert read_tree("my pets") == before
    cli("pack", *shlex.split(check["remedy"].partition("aiinfra-pack ")[2]))
    assert "loose files" not in (found := checks("my pets-wds", "--ranks", 8))
    assert (found["shards"]["status"], found["shards"]["value"]) == ("warn", 1)


def test_a_remote_store_is_timed_through_the_network(minio, proxy):
    stage(numbered_dataset(20), url := minio.new_url())
    proxy.delay = 0.11
    found = checks(url)
    assert [found[name]["status"] for name in ("first byte", "throughput")] == ["fail", "fail"]
    assert found["first byte"]["value"] > 110
    assert checks(f"{url}/.aiinfra")["loose files"]["value"] == 4


def test_shards_that_hadoop_put_in_several_blocks(hdfs):
    numbered_dataset(30, size=100_000, shard="2MB")
    hdfs.run("org.apache.hadoop.fs.FsShell", "-put", "data", put := hdfs.new_url())
    stage("data", staged := hdfs.new_url())
    assert [checks(url)["HDFS blocks"]["status"] for url in (put, staged)] == ["fail", "ok"]
    assert checks(f"{put}/.aiinfra")["loose files"]["value"] == 6


def test_short_circuit_settings(monkeypatch, tmp_path):
    assert check_short_circuit().status == "not run"
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    settings = {"dfs.client.read.shortcircuit": "true", "dfs.domain.socket.path": f"{tmp_path}/dn._PORT"}
    write_settings(tmp_path / "hdfs-site.xml", settings)
    assert check_short_circuit().status == "warn"
    write_tree(".", ["dn.9866"])
    assert check_short_circuit().status == "ok"


def test_a_starved_two_socket_machine(monkeypatch, tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 1000000 kB\nMemAvailable: 150000 kB\nSwapTotal: 900000 kB\nSwapFree: 100000 kB",
        "proc/self/status": "Cpus_allowed_list:\t0-3\nMems_allowed_list:\t0-1",
        "dev/shm/x": "",
    }
    for node, cpus in enumerate(["0-3", "4-7"]):
        files[f"sys/devices/system/node/node{node}/cpulist"] = cpus
        device = {"class": "0x030200", "vendor": "0x10de", "numa_node": str(node)}
        files |= {f"sys/bus/pci/devices/0000:{node}1:00.0/{name}": text for name, text in device.items()}
    monkeypatch.setattr(memory, "cgroup_memory_limit", lambda: 2**30)
    statuses = [check.status for check in memory.check_memory(10**7, write_tree(tmp_path, files))]
    assert statuses == ["fail"] * 5 + ["info", "ok", "warn"]
    assert {check.status for check in memory.check_memory(1, tmp_path / "bare") if check.name != "open files"} == {
        "not run"
    }


def test_the_innermost_mount_gives_the_file_system(tmp_path):
    write_tree(".", {"mounts": "a / ext4 rw 0 0\nb /my\\040data nfs4 rw 0 0\nc /my xfs rw 0 0"})
    kinds = [storage.file_system_type(path, tmp_path / "mounts") for path in ("/my data/x", "/my", "/mydata")]
    assert kinds == ["nfs4", "xfs", "ext4"]


def test_an_all_reduce_under_torchrun():
    pack(SHAPES, "data")
    printed = run(torchrun(2, "-m", "aiinfra_data", "doctor", "data"), status=None).stdout
    assert "over 2 ranks with gloo" in printed
    assert printed.count("the same on all ranks") >= 3


def test_ranks_that_differ_and_a_rank_that_never_comes():
    def start(rank, world, port, *arguments, **variables):
        slurm = {
            "SLURM_PROCID": rank,
            "SLURM_LOCALID": 1,
            "SLURM_NTASKS": world,
            "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
        }
        environment = os.environ | {
            name: str(value) for name, value in (slurm | variables | {"MASTER_PORT": port}).items()
        }
        return subprocess.Popen([*AIINFRA, "doctor", *arguments, "--json"], env=environment, stdout=subprocess.PIPE)

    port = free_port()
    jobs = [
        start(0, 2, port, numbered_dataset(5, "a"), "--timeout", "90"),
        start(1, 2, port, numbered_dataset(6, "b"), "--timeout", "90", NCCL_IB_DISABLE=1),
        start(0, 2, free_port(), "--timeout", "1"),
    ]
    first, _, lonely = ({each["name"]: each for each in json.loads(job.communicate()[0])["checks"]} for job in jobs)
    assert [job.returncode for job in jobs] == [1, 1, 1]
    assert [first[name]["status"] for name in ("dataset", "NCCL variables", "versions")] == ["fail", "fail", "ok"]
    assert "rank 1: NCCL_IB_DISABLE=1" in first["NCCL variables"]["found"]
    assert "no answer from all 2 ranks" in lonely["all-reduce"]["found"]


def test_other_differences():
    same = {"NCCL variables": "none", "versions": "1", "dataset": None}
    found = compare_ranks([{**same, "MTU": "1500", "clock": 0}, {**same, "MTU": "9000", "clock": 5}])
    assert [check.status for check in found] == ["fail", "ok", "ok", "not run", "fail"]
    assert slurm_first_host({"SLURM_JOB_NODELIST": "gpu[03-08,11],big1"}) == "gpu03"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("OSError: [Errno 12] Cannot allocate memory", "out of memory"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0", "out of memory"),
        ("RuntimeError: DataLoader worker (pid 41) is killed by signal: Bus error.", "worker's bus error"),
        ("RuntimeError: DataLoader worker (pid 41) is killed by signal: Killed.", "worker killed"),
        ("RuntimeError: received 0 items of ancdata", "too many open files"),
        ("NCCL WARN socketStartConnect: Connect to node2<45> failed : Connection refused", "NCCL refused"),
        ("[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)", "NCCL timed out"),
        ("HDF5-DIAG: Error detected in HDF5 (1.14.2) thread 0:", "HDF5"),
        ("NCCL INFO NCCL_IB_TIMEOUT set by environment to 22; CUDA out of memory", None),
    ],
)
def test_well_known_errors(line, name):
    assert [check.name for check in explain_log(["epoch 1", line, line])] == ([name] if name else [])


def test_the_log_of_a_real_failure():
    script = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9)); [open('x', 'w') for _ in range(99)]"
    write_tree(".", {"log": b"\xff\n" + run([sys.executable, "-c", script], status=1).stderr.encode(), "clean": "ok"})
    assert "ulimit -n" in cli("doctor", "--explain", "log", status=1).stdout
    assert "None of" in cli("doctor", "--explain", "clean").stdout
