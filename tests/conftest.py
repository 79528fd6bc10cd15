import gc
import multiprocessing
import os
import signal
import socket
import sys
import uuid
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from aiinfra_data.host import processes
from aiinfra_data.packing import job
from aiinfra_data.packing.write import worker_count
from aiinfra_data.stores import patience
from tests.servers.hdfs import Hdfs
from tests.servers.minio import Minio
from tests.servers.programs import UnavailableError
from tests.servers.proxy import Proxy
from tests.support import SHARED_DATA

# No test may reach a real account or cluster that this machine is set up for.
for variable in [name for name in os.environ if name.startswith(("AWS_", "HADOOP_", "SLURM_", "RAY_"))]:
    del os.environ[variable]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
# A process that misses its test's endpoint is refused by this socket, which never listens, and does not ask AWS.
_NO_SERVER = socket.socket()
_NO_SERVER.bind(("127.0.0.1", 0))
os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{_NO_SERVER.getsockname()[1]}"
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
os.environ[patience.RETRY_VARIABLE] = "10"  # A test whose server fails should not wait for minutes.
# A shell ignores Ctrl-C for its background jobs, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Importing torch takes seconds. This way the fork server does it once, and not each of its workers.
multiprocessing.set_forkserver_preload(["torch"])
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
# `pytest tests/properties --hypothesis-profile thorough` tries many more examples.
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)
settings.load_profile("seeded")

# `make test-cluster` runs the tests that have the `cluster` mark, and `make test` runs all others.
# A test also gets the mark by using Hadoop's servers, or by the start of its id. The mark `workers` comes with it.
_HADOOP_STORES = ("hdfs", "webhdfs")
_CLUSTER_TESTS = (
    "tests/manual/test_examples.py::test_the_examples_run",
    "tests/manual/test_pipelines.py::",
    "tests/packing/test_job_array.py::test_tasks_side_by_side",
    "tests/packing/test_no_loss.py::test_an_overwrite_that_stops_at_any_step",
    "tests/packing/test_ray.py::",
    "tests/reading/test_memory.py::",
    "tests/reading/test_order.py::test_a_resume_at_any_step_goes_on_identically",
    "tests/sources/test_arrays.py::test_idx_files_give_what_torchvision_reads",
    "tests/sources/test_real_files.py::",
    "tests/sources/test_tables.py::test_any_text_is_joined_or_refused_without_a_crash",
    "tests/staging/test_stage.py::test_eight_callers",
    "tests/tools/test_bench.py::test_every_measurement_ends_in_settings_that_can_be_pasted",
    "tests/tools/test_doctor.py::test_an_all_reduce_under_torchrun",
    "tests/tools/test_doctor.py::test_ranks_that_differ_and_a_rank_that_never_comes",
    "tests/torch_loader/test_loader.py::test_plain_data_loaders_work",
)
# These get only the `cluster` mark, so that `make test` stays quick. Listing a test here does not change how it runs.
_SLOW_TESTS = (
    "tests/changing/test_model.py::",
    "tests/changing/test_reading_changes.py::",
    "tests/changing/test_stage_changes.py::",
    "tests/datasets/test_shipped.py::",
    "tests/guessing/test_downloads.py::",
    "tests/packing/test_reruns.py::",
    "tests/properties/test_rows.py::",
    "tests/reading/test_cache.py::",
    "tests/sources/test_urls.py::",
    "tests/stores/test_contract.py::",
    "tests/stores/test_s3.py::",
    "tests/torch_loader/test_passes.py::",
    "tests/torch_loader/test_state_machine.py::",
)


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    for item in items:
        store = item.callspec.params.get("new_url") if hasattr(item, "callspec") else None
        if "hdfs" in item.fixturenames or store in _HADOOP_STORES or item.nodeid.startswith(_CLUSTER_TESTS):
            item.add_marker(pytest.mark.cluster)
        if item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.workers)
        elif item.nodeid.startswith(_SLOW_TESTS):
            item.add_marker(pytest.mark.cluster)


def pytest_collection_finish():
    # The libraries imported so far hold very many objects, which every full collection would walk through again.
    gc.freeze()


def _skip_unless_in_ci(reason):
    """Skips a test that needs something this machine lacks. In CI, that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def forked_workers(monkeypatch):
    """Idle threads that libraries left behind would otherwise decide how workers start, by the order of the tests."""
    monkeypatch.setattr(processes, "is_safe_to_fork", lambda: sys.platform == "linux")


@pytest.fixture(autouse=True)
def quick_jobs(request, monkeypatch):
    """Saves the jobs in this process what no test can see: waiting for the disk, and workers that nobody asked for.

    Forking this large process costs more than a small job. A test gets workers by `workers=` or by the mark `workers`.
    """
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if not request.node.get_closest_marker("workers"):
        monkeypatch.setattr(
            job, "worker_count", lambda workers, size: worker_count(1 if workers is None else workers, size)
        )
        for tool in ("unpack", "adopt", "compare.job"):
            monkeypatch.setattr(f"aiinfra_data.tools.{tool}.LocalEngine", lambda workers: processes.LocalEngine(1))


@pytest.fixture(params=["wds", "parquet", "lmdb", "tfrecord"])
def format_name(request):
    return request.param


@pytest.fixture
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real files in ../shared/data are not here")
    return SHARED_DATA


def _server(kind, folder):
    try:
        return closing(kind(folder))
    except UnavailableError as error:
        _skip_unless_in_ci(str(error))


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with _server(Minio, tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    with _server(Hdfs, tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture
def minio(minio_server, monkeypatch):
    for name, value in minio_server.environment.items():
        monkeypatch.setenv(name, value)
    return minio_server


@pytest.fixture
def proxy(minio, monkeypatch):
    """Puts a proxy in front of MinIO, and shortens the pauses between retries in this process."""
    monkeypatch.setattr(patience, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(patience, "LONGEST_PAUSE", 0.01)
    monkeypatch.setenv(patience.RETRY_VARIABLE, "3")
    with closing(Proxy(minio.port)) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


@pytest.fixture(params=["local", "s3", "hdfs", "webhdfs", "memory"])
def new_url(request, tmp_path):
    """Makes empty places in each kind of store."""
    if request.param in ("local", "memory"):
        scheme = "memory://" if request.param == "memory" else ""
        return lambda: f"{scheme}{tmp_path}/{uuid.uuid4().hex}"
    server = request.getfixturevalue("minio" if request.param == "s3" else "hdfs")
    return server.new_web_url if request.param == "webhdfs" else server.new_url


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time at which they were made, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None
