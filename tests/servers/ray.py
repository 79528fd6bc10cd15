"""A Ray cluster of several nodes on loopback, which asks nothing of any other host."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to 127.0.0.1.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "test-token",
}
_KEEPER = """
import sys
from ray.cluster_utils import Cluster

small = {"object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
quick = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 1000}
cluster = Cluster()
cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=quick, **small)
nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(int(sys.argv[1]))]
print(cluster.address, flush=True)
for line in sys.stdin:
    cluster.remove_node(nodes[int(line)], allow_graceful=False)
    print("killed", flush=True)
cluster.shutdown()
"""


class RayCluster:
    def __init__(self, nodes, **environment):
        self._home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # Its sockets need a short path.
        # Without this file the head asks the clouds' metadata addresses where it is, even with statistics off.
        (self._home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._keeper = subprocess.Popen(
            [sys.executable, "-c", _KEEPER, str(nodes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._home,
            env=os.environ | ENVIRONMENT | environment | {"HOME": str(self._home), "RAY_TMPDIR": str(self._home)},
        )
        self.address = self._keeper.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")

    def kill_node(self, number):
        print(number, file=self._keeper.stdin, flush=True)
        assert self._keeper.stdout.readline() == "killed\n"

    def close(self):
        self._keeper.stdin.close()
        self._keeper.wait()
        self._keeper.stdout.close()
        shutil.rmtree(self._home, ignore_errors=True)
