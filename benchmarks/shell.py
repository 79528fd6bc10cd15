"""Runs the commands of a benchmark, and probes the machine around them."""

import shlex
import subprocess
import sys
from pathlib import Path

PYTHON = shlex.quote(sys.executable)
AIINFRA = f"{PYTHON} -m aiinfra_data"
PEERS_PYTHON = ".tools/peers/bin/python"  # LitData and MosaicML Streaming pin libraries that we do not.


def shell(command: str) -> str:
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command}\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def drop_page_cache() -> None:
    try:
        Path("/proc/sys/vm/drop_caches").write_text("3")
    except OSError as error:
        sys.exit(f"Cold runs drop the page cache, which needs root on Linux: {error}")


def peak_memory(command: str) -> int:
    """Returns the resident bytes of the command's largest process."""
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(shell(f"{PYTHON} -c {shlex.quote(probe)} {shlex.quote(command)}").split()[-1]) * 1024
