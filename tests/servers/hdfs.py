"""Apache Hadoop's own NameNode and DataNodes, each in its own JVM."""

import json
import subprocess
import time
import urllib.request
import uuid
from getpass import getuser

from tests.servers.programs import hadoop_jars, kill, start
from tests.support import free_port, wait_until

_SERVER = "org.apache.hadoop.hdfs.server"
_LOG = "log4j.rootLogger=WARN,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
_LOG += "log4j.appender.out.target=System.err\nlog4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
_POLICY = """<configuration><layoutversion>1</layoutversion>
<schemas><schema id="s"><codec>rs</codec><k>1</k><m>1</m><options> </options></schema></schemas>
<policies><policy><schema>s</schema><cellsize>1048576</cellsize></policy></policies></configuration>"""


def write_settings(path, settings):
    entries = (f"<property><name>{name}</name><value>{value}</value></property>" for name, value in settings.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<configuration>{''.join(entries)}</configuration>")


class Hdfs:
    def __init__(self, folder, datanodes=2, block_size=2**20, quick_start=True):
        self._folder, self.port, self.web_port = folder, free_port(), free_port()
        self.url = f"hdfs://127.0.0.1:{self.port}"
        self.java = ["java", "-cp", f"{folder}/conf:{hadoop_jars()}/*", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
        self.java += ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"] if quick_start else []
        write_settings(folder / "conf/core-site.xml", {"fs.defaultFS": self.url, "hadoop.tmp.dir": folder / "tmp"})
        write_settings(
            folder / "conf/hdfs-site.xml",
            {
                "dfs.namenode.http-address": f"127.0.0.1:{self.web_port}",
                "dfs.namenode.safemode.extension": 0,
                "dfs.namenode.datanode.registration.ip-hostname-check": "false",
                "dfs.namenode.redundancy.considerLoad": "false",
                "dfs.datanode.hostname": "127.0.0.1",
                **{f"dfs.datanode.{name}": "127.0.0.1:0" for name in ("address", "ipc.address", "http.address")},
                "dfs.replication": 1,
                "dfs.heartbeat.interval": 1 if quick_start else 3,  # DataNodes then find a new NameNode sooner.
                # Or closing a file often waits half a second. Benchmarks keep Hadoop's default.
                "dfs.namenode.file.close.num-committed-allowed": int(quick_start),
                "dfs.blocksize": block_size,
            },
        )
        for name in ("hdfs", "datanode", "static"):  # The web servers need these, and the jars lack them.
            (folder / "conf/webapps" / name).mkdir(parents=True, exist_ok=True)
        (folder / "conf/log4j.properties").write_text(_LOG)
        self.run(f"{_SERVER}.namenode.NameNode", "-format", "-force")
        self.start_namenode()
        self._datanodes = {}
        for number in range(datanodes):
            self.start_datanode(number)
        wait_until(lambda: self._live_datanodes() == datanodes, 120)

    def run(self, *command):
        return subprocess.run([*self.java, *command], capture_output=True, text=True, check=True).stdout

    def new_url(self):
        return f"{self.url}/{uuid.uuid4().hex[:12]}"

    def new_web_url(self):
        return f"webhdfs://{getuser()}@127.0.0.1:{self.web_port}/{uuid.uuid4().hex[:12]}"

    def start_namenode(self):
        self._namenode = start([*self.java, f"{_SERVER}.namenode.NameNode"], self._folder / "namenode.log")

    def kill_namenode(self):
        kill(self._namenode)

    def new_erasure_coded_url(self):
        """Its files have one cell of data and one of parity in each stripe, so two DataNodes are enough."""
        (policy := self._folder / "policy.xml").write_text(_POLICY)
        url = self.new_url()
        self.run("org.apache.hadoop.fs.FsShell", "-mkdir", url)
        for step in (
            ("-addPolicies", "-policyFile", policy),
            ("-enablePolicy", "-policy", "RS-1-1-1024k"),
            ("-setPolicy", "-path", url, "-policy", "RS-1-1-1024k"),
        ):
            self.run("org.apache.hadoop.hdfs.tools.ECAdmin", *step)
        return url

    def kill_datanode(self, number):
        kill(self._datanodes.pop(number))

    def close(self):
        for server in (self._namenode, *self._datanodes.values()):
            kill(server)

    def start_datanode(self, number):
        command = [*self.java, f"{_SERVER}.datanode.DataNode", f"-Ddfs.datanode.data.dir={self._folder}/data{number}"]
        self._datanodes[number] = start(command, self._folder / f"datanode{number}.log")

    def _live_datanodes(self):
        assert self._namenode.poll() is None, (self._folder / "namenode.log").read_text()
        time.sleep(0.1)
        query = f"http://127.0.0.1:{self.web_port}/jmx?qry=Hadoop:service=NameNode,name=NameNodeInfo"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(query, timeout=5) as response:
                nodes = json.loads(json.load(response)["beans"][0]["LiveNodes"])
        except (OSError, LookupError, ValueError):
            return 0
        return sum(node["capacity"] > 0 for node in nodes.values())
