"""Times staging against the usual copying tools, and an epoch from S3. The servers run on this machine."""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.corpora import CORPORA, corpus, remove
from benchmarks.harness import Bench, Contender
from benchmarks.reading import reader, written_by
from benchmarks.shell import AIINFRA, is_installed, shell
from tests.servers.hdfs import Hdfs
from tests.servers.minio import BUCKET, Minio
from tests.servers.programs import program
from tests.servers.proxy import Proxy

DELAY = 0.02


def stage_local(bench: Bench) -> None:
    packed = bench.packed(corpus(bench.work, "photos"))
    for cold in (False, True):
        contenders = {
            "aiinfra-stage": _ours(packed, bench.output),
            "cp -r": Contender(f"cp -r {packed} {bench.output} && sync", [packed]),
        }
        bench.race("Stage photos, local to local", contenders, cold)


def stage_s3(bench: Bench) -> None:
    packed, s5cmd = bench.packed(corpus(bench.work, "photos")), s5cmd_command()
    with _minio(bench):
        url = f"s3://{BUCKET}/photos"

        def empty() -> None:
            shell(f"{s5cmd} rm '{url}/*' || true")

        upload = {
            "aiinfra-stage": _ours(packed, url)._replace(before=empty),
            "s5cmd cp": Contender(f"{s5cmd} cp {packed}/ {url}/ && sync", [packed], before=empty),
        }
        bench.race("Stage photos to MinIO", upload, cold=False)
        download = {
            "aiinfra-stage": _ours(url, bench.output),
            "s5cmd cp": Contender(f"{s5cmd} cp '{url}/*' {bench.output}/ && sync"),
        }
        bench.race("Stage photos from MinIO", download, cold=False)


def stage_hdfs(bench: Bench) -> None:
    packed = bench.packed(corpus(bench.work, "photos"))
    with _folder(bench) as folder, closing(Hdfs(folder, 1, block_size=2**27, quick_start=False)) as hdfs:
        hadoop, url = shlex.join([*hdfs.java, "org.apache.hadoop.fs.FsShell"]), f"{hdfs.url}/photos"

        def empty() -> None:
            shell(f"{hadoop} -rm -r -f -skipTrash {url}")

        upload = {
            "aiinfra-stage": _ours(packed, url)._replace(before=empty),
            "hadoop fs -put": Contender(f"{hadoop} -put {packed} {url} && sync", [packed], before=empty),
        }
        bench.race("Stage photos to HDFS", upload, cold=False)
        download = {
            "aiinfra-stage": _ours(url, bench.output),
            "hadoop fs -get": Contender(f"{hadoop} -get {url} {bench.output} && sync"),
        }
        bench.race("Stage photos from HDFS", download, cold=False)


def stream(bench: Bench) -> None:
    source, samples, s5cmd = corpus(bench.work, "photos"), CORPORA["photos"].files, s5cmd_command()
    with _minio(bench) as minio, closing(Proxy(minio.port)) as near, closing(Proxy(minio.port, DELAY)) as far:
        shell(f"{AIINFRA} stage {bench.packed(source)} s3://{BUCKET}/ours")
        has_litdata = bench.peers and is_installed("peers", "LitData")
        if has_litdata:
            shell(f"{s5cmd} cp {written_by('litdata', source)}/ s3://{BUCKET}/litdata/")
        if bench.peers:
            for folder in sorted(source.iterdir())[:5]:
                shell(f"{s5cmd} cp {folder}/ s3://{BUCKET}/loose/")

        def through(proxy: Proxy, name: str, folder: str) -> Contender:
            plain = reader(name, f"s3://{BUCKET}/{folder}", samples)
            settings = f"AWS_ENDPOINT_URL={proxy.endpoint} BENCH_CACHE={bench.output}"
            return plain._replace(command=f"{settings} {plain.command}")

        contenders = {
            "ShardReader": through(far, "ours", "ours"),
            "with no delay": through(near, "ours", "ours"),
            "loose, 8 threads": through(far, "loose_objects", "loose"),
        }
        if has_litdata:
            contenders["LitData"] = through(far, "litdata", "litdata")
        bench.race(f"Stream photos from MinIO, {DELAY * 1000:.0f} ms added to each request", contenders, cold=False)


def _ours(source: Path | str, destination: Path | str) -> Contender:
    inputs = [source] if isinstance(source, Path) else []
    return Contender(f"{AIINFRA} stage {source} {destination} && sync", inputs, ours=True)


def s5cmd_command() -> str:
    return f'{program("s5cmd", "s5cmd")} --endpoint-url "$AWS_ENDPOINT_URL" --log error'


@contextmanager
def _folder(bench: Bench) -> Iterator[Path]:
    remove(bench.work / "server")
    yield bench.work / "server"
    remove(bench.work / "server")


@contextmanager
def _minio(bench: Bench) -> Iterator[Minio]:
    with _folder(bench) as folder, closing(Minio(folder)) as minio:
        os.environ.update(minio.environment)
        yield minio
