"""Runs the commands of a benchmark, and probes the machine around them."""

import shlex
import subprocess
import sys
from pathlib import Path

PYTHON = shlex.quote(sys.executable)
AIINFRA = f"{PYTHON} -m aiinfra_data"


def peer_python(environment: str) -> str:
    """Returns the Python of an environment that `make peers` installs, since the peers pin libraries that we do not."""
    return f".tools/{environment}/bin/python"


def is_installed(environment: str, tools: str) -> bool:
    """Tells whether a peer's environment is ready, and prints what is skipped if it is not."""
    is_ready = Path(".tools", environment, "ready").exists()
    if not is_ready:
        print(f"Skipping {tools}, which `make peers` has not installed.")
    return is_ready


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
