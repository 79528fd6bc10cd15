"""Runs a job in a process group of its own, and sees that the whole group ends."""

import json
import os
import signal
import subprocess
import time
import traceback
from contextlib import suppress
from multiprocessing import connection
from typing import Any, NamedTuple

from aiinfra_data import AiinfraError
from tests.support import children_of

_HANG = 90
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Ending(NamedTuple):
    kind: str
    """done, error, or stopped."""
    value: Any
    seconds: float


def run_job(job, stop=None):
    """`stop` is the seconds after which to send a signal, the signal, and who gets it: "parent", "worker" or "all"."""
    ours, theirs = os.pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # Or a child could unwind into the campaign's own code.
    started, pid = time.monotonic(), os.fork()
    if not pid:
        _be_the_job(job, theirs)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    os.close(theirs)
    with suppress(OSError):
        os.setpgid(pid, pid)
    try:
        with open(ours, "rb") as pipe:
            if stop and not connection.wait([pipe], stop[0]):
                with suppress(ProcessLookupError):
                    _send(pid, *stop[1:])
            assert connection.wait([pipe], _HANG), "a hang"
            answer = pipe.readline()
        seconds = time.monotonic() - started
        while _members(pid):
            assert time.monotonic() - started < seconds + 10, "an orphan process"
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    kind, value = json.loads(answer) if answer.endswith(b"\n") else ("stopped", None)
    assert kind != "crash", value
    assert kind != "stopped" or stop, "the process died"
    return Ending(kind, value, seconds)


def _send(pid, number, victim):
    if victim == "all":
        os.killpg(pid, number)
    else:
        os.kill(next(iter(children_of(pid) if victim == "worker" else ()), pid), number)


def _be_the_job(job, pipe):
    try:
        os.setpgid(0, 0)
        for number in _STOP_SIGNALS:  # The commands treat SIGTERM in this way too.
            signal.signal(number, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        try:
            answer = "done", job()
        except AiinfraError as error:
            answer = "error", str(error)
        except Exception:
            answer = "crash", traceback.format_exc()
        with open(pipe, "w") as file:
            print(json.dumps(answer), file=file)
    finally:
        os._exit(0)


def _members(group):
    listed = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True).stdout
    return [state for number, state in map(str.split, listed.splitlines()) if int(number) == group and state[0] != "Z"]
