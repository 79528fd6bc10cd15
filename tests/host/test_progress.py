import io
import sys
import threading
import time

import pytest

from aiinfra_data import UsageError, stage
from aiinfra_data.base.progress import PROGRESS_VARIABLE, progress_bar, progress_line
from aiinfra_data.base.sizes import GB
from aiinfra_data.host.processes import is_safe_to_fork
from tests.support import numbered_dataset, wait_until


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("state", "line"),
    [
        ((12 * GB, 144 * GB, "B", 30), "12.0 GB of 144.0 GB (8%) in 0:00:30, 409.6 MB/s, 0:05:30 left"),
        ((1, 3000, " files", 60), "1 of 3,000 files (0%) in 0:01:00, 0.02 files/s, 49:59:00 left"),
        ((6000, None, " rows", 60, 45), "6,000 rows in 0:01:00, 100 rows/s, nothing in the last 0:00:45"),
        ((0, 9, " files", 30, 30), "0 of 9 files (0%) in 0:00:30"),
        ((12, 9, " files", 1), "12 of 9 files (100%) in 0:00:01, 12 files/s"),
        ((0, 0, "B", 30), "0 B in 0:00:30"),
    ],
)
def test_a_line(state, line):
    assert progress_line("Work", *state) == f"Work: {line}"


def test_a_log_gets_lines_while_nothing_advances(monkeypatch):
    monkeypatch.setenv(PROGRESS_VARIABLE, "0.02")
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    with progress_bar("Work", 10, unit=" files") as advance:
        advance(3)
        advance(1)
        wait_until(lambda: log.getvalue().count("nothing in the last") > 1)
    assert log.getvalue().splitlines()[-1].startswith("Work: 4 of 10 files (40%)")
    assert "\r" not in log.getvalue()


@pytest.mark.parametrize(("seconds", "shown"), [("", True), ("0", True), ("0.001", False)])
def test_short_work_and_progress_that_is_off_print_nothing(seconds, shown, monkeypatch, capsys):
    monkeypatch.setenv(PROGRESS_VARIABLE, seconds)
    with progress_bar("Work", 10, shown) as advance:
        advance(1)
        time.sleep(0.03)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_neither_hinders_a_fork_nor_leaves_a_thread(is_terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal() if is_terminal else io.StringIO())
    others, everyone = set(threading.enumerate()) - {threading.current_thread()}, threading.enumerate
    monkeypatch.setattr(threading, "enumerate", lambda: [each for each in everyone() if each not in others])
    safe = []

    def fail():
        with progress_bar("Work", None):
            safe.append(is_safe_to_fork())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert safe == [sys.platform == "linux"]
    assert threading.enumerate() == [threading.current_thread()]


def test_stage_shows_that_it_checks_what_is_there(monkeypatch):
    stage(numbered_dataset(9), "copy")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    stage("data", "copy")
    stage("data", "copy", verify=True, progress=False)
    assert not screen.getvalue()
    stage("data", "copy", verify=True)
    assert "Checking" in screen.getvalue()


@pytest.mark.parametrize("seconds", ["soon", "-1", "nan", "inf"])
def test_a_wrong_interval_is_refused(seconds, monkeypatch):
    monkeypatch.setenv(PROGRESS_VARIABLE, seconds)
    with pytest.raises(UsageError, match=PROGRESS_VARIABLE), progress_bar("Work", 1):
        pass
