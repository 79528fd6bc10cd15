"""MinIO, and the environment that points a client at it and at nothing else."""

import os
import uuid

import boto3
from botocore.config import Config

from tests.servers.programs import kill, program, start
from tests.support import free_port, is_listening, wait_until

KEY, SECRET, BUCKET = "test-key", "test-secret-value", "data"


class Minio:
    def __init__(self, folder, authority=None):
        """It speaks TLS if the folder has certs/ from `make_certificates`. Then give the authority's file."""
        self.port = free_port()
        self.endpoint = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        (folder / "data").mkdir(parents=True, exist_ok=True)
        self._server = start(
            [program("minio", "minio-server"), "server", folder / "data", "--address", f"127.0.0.1:{self.port}",
             "--certs-dir", folder / "certs"],
            folder / "log",
            MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=SECRET, MINIO_BROWSER="off", MINIO_UPDATE="off",
        )  # fmt: skip
        wait_until(lambda: is_listening(self.port))
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint, verify=authority, config=Config(retries={"max_attempts": 10})
        )
        if BUCKET not in [bucket["Name"] for bucket in self.client.list_buckets()["Buckets"]]:
            self.client.create_bucket(Bucket=BUCKET)

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    @property
    def options(self):
        return {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET, "region_name": "us-east-1"}

    def new_url(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def close(self):
        kill(self._server)
