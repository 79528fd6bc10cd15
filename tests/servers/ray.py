"""A Ray cluster of several nodes on loopback, which asks nothing of any other host."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support import free_port, is_listening, wait_until

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to 127.0.0.1.
    "RAY_AUTH_MODE": "disabled",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
}


class RayCluster:
    def __init__(self, nodes, **environment):
        self._home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # Its sockets need a short path.
        # Without this file the head asks the clouds' metadata addresses where it is, even with statistics off.
        (self._home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._environment = os.environ | ENVIRONMENT | environment | {"HOME": str(self._home)}
        port = free_port()
        self.address, self.nodes = f"127.0.0.1:{port}", []
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"]
        try:
            self._start(0, *head, f"--temp-dir={self._home}")
            wait_until(lambda: is_listening(port))
            for _ in range(nodes):
                self.add_node()
        except BaseException:
            self.close()
            raise

    def add_node(self):
        self._start(1, f"--address={self.address}")

    def kill_node(self, number):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.nodes[number].pid, signal.SIGKILL)
        self.nodes[number].wait()

    def close(self):
        for number in reversed(range(len(self.nodes))):
            self.kill_node(number)
        shutil.rmtree(self._home, ignore_errors=True)

    def _start(self, cpus, *flags):
        log = self._home / f"node{len(self.nodes)}.log"
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--num-cpus={cpus}", *flags]
        command += ["--node-ip-address=127.0.0.1", f"--object-store-memory={100 * 2**20}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        with open(log, "wb") as output:
            environment = self._environment | {"PYTHONUNBUFFERED": "1"}
            node = subprocess.Popen(
                command, stdout=output, stderr=output, env=environment, cwd=self._home, start_new_session=True
            )
        self.nodes.append(node)
        wait_until(lambda: "--block" in log.read_text() or node.poll() is not None, 120)
        assert node.poll() is None, log.read_text()
