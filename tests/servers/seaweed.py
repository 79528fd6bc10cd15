"""SeaweedFS, a second real S3 server. Its bucket has the same name as MinIO's, and its login differs."""

import json
import socket
import uuid
from contextlib import ExitStack
from pathlib import Path

import boto3
from botocore.config import Config

from tests.servers.minio import BUCKET
from tests.servers.programs import kill, program, start
from tests.support import is_listening, wait_until

KEY, SECRET = "weed-key", "weed-secret-value"
_PORTS = [f"{server}.port{kind}" for server in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


class Seaweed:
    """Its first large write takes up to 15 s, for which a new master waits for its volume servers."""

    def __init__(self, folder):
        weed = program("weed", "seaweedfs")
        with ExitStack() as held:  # Holding them all at once makes the ports differ.
            ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in _PORTS]
        self._ports = ports
        self.endpoint = f"http://127.0.0.1:{ports[0]}"
        self.options = {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET, "region_name": "us-east-1"}
        identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._server = start(
            [weed, "-logtostderr", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
             "-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=32",
             "-volume.minFreeSpace=0", "-s3", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0",
             *(f"-{name}={port}" for name, port in zip(_PORTS, ports, strict=True))],
            folder / "log",
        )  # fmt: skip
        wait_until(lambda: is_listening(ports[0]))
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint, config=Config(retries={"max_attempts": 10})
        )
        self.client.create_bucket(Bucket=BUCKET)

    def new_url(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def close(self):
        kill(self._server)
        for port in self._ports:  # It has a Unix socket beside each port, in a folder that cannot be chosen.
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()
