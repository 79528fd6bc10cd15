"""Worker processes, when the caller has threads of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from aiinfra_data import index, pack, unpack, verify
from aiinfra_data.host import processes
from aiinfra_data.stores import open_store
from tests.support import class_files, dataset_bytes, is_alive, read_tree, run, tar_bytes, wait_until, write_tree

# The script has no main guard, and a forked worker would wait for ever for the lock that its thread holds.
HOLDS_A_LOCK = """
import os, threading
from aiinfra_data import pack

lock, held = threading.Lock(), threading.Event()
threading.Thread(target=lambda: (lock.acquire(), held.set(), threading.Event().wait()), daemon=True).start()
held.wait()
os.register_at_fork(after_in_child=lock.acquire)
print(pack("src", "out", shard_size="32KB", workers=2).samples)
"""
NEVER_ENDS = """
import threading, time
from aiinfra_data.host.processes import LocalEngine

threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
task = "import os, time; print(os.getpid(), file=open('new', 'w'), flush=True); os.rename('new', 'pid'); time.sleep(60)"
list(LocalEngine(2).run(exec, [task]))
"""


def test_a_caller_with_threads_gets_the_same_bytes_and_needs_no_main_guard():
    write_tree(".", {"script.py": HOLDS_A_LOCK})
    pack(write_tree("src", class_files()), "alone", shard_size="32KB", workers=1)
    assert run([sys.executable, "script.py"], timeout=60).stdout == "60\n"
    assert dataset_bytes("out") == dataset_bytes("alone")


@pytest.mark.workers
def test_a_store_in_this_process_s_memory_gets_no_workers(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "is_safe_to_fork", lambda: False)
    store = open_store(f"memory://{tmp_path}")
    for number in range(2):
        store.write(f"tars/{number}.tar", tar_bytes({f"{number}.bin": b"x"}))
    assert index(f"{store.url}/tars").samples == 2
    unpack(f"{store.url}/tars", "back")
    assert read_tree("back") == {"0.bin": b"x", "1.bin": b"x"}
    assert pack(f"{store.url}/tars", "out").samples == 2
    assert verify("out", source=f"{store.url}/tars").samples == 2


def test_a_busy_worker_that_was_not_forked_ends_with_its_parent():
    with subprocess.Popen([sys.executable, "-c", NEVER_ENDS]) as parent:
        wait_until(Path("pid").exists)
        os.kill(parent.pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(int(Path("pid").read_text())), 10)
