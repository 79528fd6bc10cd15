import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED_DATA

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["wds", "parquet", "lmdb"])
def format_name(request):
    return request.param


@pytest.fixture
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real files in ../shared/data are not here")
    return SHARED_DATA
