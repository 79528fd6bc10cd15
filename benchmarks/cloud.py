"""Times a pack from MinIO to MinIO against a download, a local pack and an upload, and counts what it costs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks.corpora import corpus, made, remove
from benchmarks.harness import Bench, Contender
from benchmarks.shell import AIINFRA, shell
from benchmarks.staging import DELAY, s5cmd_command
from tests.servers.minio import BUCKET, Minio
from tests.servers.proxy import Proxy

_SOURCE, _OUTPUT = f"s3://{BUCKET}/loose", f"s3://{BUCKET}/packed"
_LOOK_EVERY = 0.05


def cloud(bench: Bench) -> None:
    photos, s5cmd, local = corpus(bench.work, "photos", bench.scale), s5cmd_command(), bench.output
    objects = sum(1 for _ in photos.glob("*/*"))
    server = made(bench.work / f"{photos.name}-minio", lambda folder: _upload(photos, folder))
    with closing(Minio(server)) as minio, closing(Proxy(minio.port, DELAY)) as far:
        os.environ.update(minio.environment, AWS_ENDPOINT_URL=far.endpoint)

        def empty() -> None:
            shell(f"export AWS_ENDPOINT_URL={minio.endpoint}; {s5cmd} rm '{_OUTPUT}/*' || true")

        # Whatever the pack puts on the local disk lands in the one folder that is watched.
        ours = f"mkdir -p {local} && TMPDIR={local} {AIINFRA} pack {_SOURCE} -o {_OUTPUT}"
        three_steps = (
            f"{s5cmd} cp '{_SOURCE}/*' {local}/loose/ && {AIINFRA} pack {local}/loose -o {local}/packed && "
            f"{s5cmd} cp {local}/packed/ {_OUTPUT}/"
        )
        contenders = {
            "aiinfra-pack": Contender(ours, ours=True, before=empty),
            "s5cmd, pack, s5cmd": Contender(three_steps, before=empty),
        }
        title = f"Pack {objects:,} photos from MinIO to MinIO, {DELAY * 1000:.0f} ms added to each request"
        bench.race(title, contenders, cold=False)

        empty()
        far.requests.clear()
        disk = _peak_disk(ours, local)
        print(f"  aiinfra-pack: {disk / 2**20:.1f} MB of local disk at most, {_gets(far) / objects:.3f} GETs an object")
        far.requests.clear()
        bench.race("Run that pack again", {"aiinfra-pack": Contender(ours, ours=True)}, cold=False)
        print(f"  {_gets(far):,} GETs of objects in all reruns, among {len(far.requests):,} requests")
        empty()


def _upload(photos: Path, folder: Path) -> None:
    with closing(Minio(folder)) as minio:
        os.environ.update(minio.environment)
        shell(f"{s5cmd_command()} cp {photos}/ {_SOURCE}/")


def _gets(proxy: Proxy) -> int:
    """Counts the GETs of the source's objects. A listing asks for the bucket's path, and so is not among them."""
    return sum(each.method == "GET" and each.path.endswith(".JPEG") for each in proxy.requests)


def _peak_disk(command: str, folder: Path) -> int:
    """Runs the command, and returns the most bytes that were seen in the folder. This run is not timed."""
    peak = 0
    with psutil.Popen(command, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(dict(_sizes(folder, process)).values()))
            time.sleep(_LOOK_EVERY)
    if process.returncode:
        sys.exit(f"{command}\nended with status {process.returncode}")
    remove(folder)
    return peak


def _sizes(folder: Path, process: psutil.Process) -> Iterator[tuple[int, int]]:
    """Yields the inode and size of each file in the folder. One with no name shows only as an open descriptor."""
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(OSError):
                paths += [entry.path for entry in os.scandir(f"/proc/{each.pid}/fd")]
    for path in paths:
        with suppress(OSError):  # It has gone meanwhile.
            if Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
                status = os.stat(path)
                yield status.st_ino, status.st_size
