import sys

import pytest

from tests.support import ROOT, run


@pytest.mark.usefixtures("minio")
def test_a_short_campaign_finds_nothing(hdfs):
    printed = run(
        [sys.executable, "-m", "tests.campaign", "--trials", 28, "--jobs", 2, "--hdfs", hdfs.url], cwd=ROOT
    ).stdout
    assert "28 trials, 0 failed" in printed
    assert "clear error" in printed
