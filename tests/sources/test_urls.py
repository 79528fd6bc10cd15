"""Sources at URLs are read where they are. The oracle is the pack of the same files on disk."""

import multiprocessing
import os
import random
import signal
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from aiinfra_data import (
    DatasetError,
    PackedDataset,
    SourceError,
    StoreError,
    UsageError,
    pack,
    pack_commit,
    pack_task,
    verify,
)
from aiinfra_data.base.sealing import seal, unseal
from aiinfra_data.packing import job
from aiinfra_data.packing.journal import Journal
from aiinfra_data.sources.files import copies, remote_files
from aiinfra_data.stores.s3 import S3Store
from tests.datasets.registry import MINIATURES
from tests.support import (
    class_files,
    dataset_bytes,
    flip,
    read_tree,
    samples_of,
    stored_files,
    tar_bytes,
    write_tree,
    zip_bytes,
)

FILES = class_files(18, 3000)
SMALL = {"shard_size": "24KB", "scratch": "scratch"}


@pytest.fixture
def upload(minio, proxy):
    """Puts files below a new URL, or below a given one, past the proxy."""

    def put(files, url=None):
        url = url or f"{minio.new_url()}/src"
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        for name, data in files.items():
            minio.client.put_object(Bucket=bucket, Key=f"{prefix}/{name}".rstrip("/"), Body=data)
        return url

    return put


def reads(proxy):
    """Counts the GETs of each file of the source since the last call."""
    paths = [request.path for request in proxy.requests if request.method == "GET" and "/src/" in request.path]
    proxy.requests.clear()
    return Counter(path.partition("/src/")[2] for path in paths)


def bytes_read(proxy):
    total = sum(proxy.sizes)
    proxy.sizes.clear()
    return total


def packed_from_disk(files, source="src", **options):
    write_tree("src", files)
    pack(source, "expected", **SMALL | options)
    return dataset_bytes("expected")


def test_objects_are_read_once_and_a_dry_run_or_a_rerun_reads_none(upload, proxy, format_name):
    url, no_scratch = upload(FILES), {"scratch": "/dev/null/none", "shard_size": "64KB", "format": format_name}
    assert pack(url, "out", dry_run=True, **no_scratch).samples == 18
    assert not reads(proxy)
    pack(url, "out", **no_scratch)
    assert reads(proxy) == dict.fromkeys(FILES, 1)
    assert pack(url, "out", **no_scratch).status == "up to date"
    assert not reads(proxy)
    assert dataset_bytes("out") == packed_from_disk(FILES, **no_scratch)


def test_extras_in_a_bucket_are_counted_like_those_on_disk(upload):
    files = FILES | {"LICENSE": b"Anyone may use this."}
    assert pack(upload(files), "out").files == pack(write_tree("src", files), "expected").files


@pytest.mark.parametrize(
    "name", ["coco2017", "kaggle_csv", "tars_of_classes", "patchcamelyon", "jsonl_corpus", "kitti"]
)
def test_a_download_gives_the_same_dataset_from_a_bucket(upload, name):
    MINIATURES[name].build("src")
    options = {"layout": MINIATURES[name].layout} if name == "kitti" else {}
    pack("src", "expected", **options)
    pack(upload(read_tree("src")), "out", **options)
    assert dataset_bytes("out") == dataset_bytes("expected")


def test_an_object_that_changes_after_the_listing_is_never_packed(upload, minio):
    url, (rewritten, removed, *_) = upload(FILES), FILES

    def change(_):
        upload({rewritten: bytes(len(FILES[rewritten]))}, url)
        minio.client.delete_object(Bucket="data", Key=f"{url.removeprefix('s3://data/')}/{removed}")

    report = pack(url, "out", on_plan=change, on_error="skip", **SMALL)
    assert dict(report.skipped) == {rewritten: "it changed after the scan", removed: "it vanished after the scan"}
    assert samples_of("out").keys() == FILES.keys() - {rewritten, removed}


def test_a_rerun_sees_new_content_of_the_same_size(upload):
    url, first = upload(FILES), next(iter(FILES))
    pack(url, "out")
    upload({first: bytes(len(FILES[first]))}, url)
    with pytest.raises(DatasetError, match="the source changed"):
        pack(url, "out")


def test_a_prefix_that_was_emptied_stops_a_pack_that_skips(upload):
    url = upload(class_files(3, 10))

    def empty(_):
        store = S3Store(url)
        for file in store.list(recursive=True):
            store.delete(file.name)

    with pytest.raises(SourceError, match="Nothing is left"):
        pack(url, "out", on_plan=empty, on_error="skip")


def test_a_stopped_pack_reads_only_the_objects_of_unfinished_shards(upload, proxy):
    url = upload(FILES)
    proxy.fault = lambda _: 403 if Path("out/part-00001.tar").exists() else None
    with pytest.raises(StoreError):
        pack(url, "out", workers=1, **SMALL)  # More workers would read the last shard before the second is written.
    proxy.fault = lambda _: None
    proxy.requests.clear()
    pack(url, "out", **SMALL)
    finished = b"".join(Path(f"out/part-0000{number}.tar").read_bytes() for number in range(2))
    assert reads(proxy) == {name: 1 for name, data in FILES.items() if data not in finished}
    assert dataset_bytes("out") == packed_from_disk(FILES)


def test_a_job_array_needs_no_shared_folder_and_its_plan_holds_no_secret(upload, minio, monkeypatch):
    files = FILES | {"metadata.csv": "file_name,caption\n" + "".join(f"{name},of {name}\n" for name in FILES)}
    url, output, secret = upload(files), minio.new_url(), minio.environment["AWS_SECRET_ACCESS_KEY"]
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    options = {"storage_options": {"key": minio.environment["AWS_ACCESS_KEY_ID"], "secret": secret}}
    pack(url, output, tasks=2, shard_size="24KB", **options)
    store = S3Store(output, options["storage_options"])
    assert not any(secret.encode() in store.read(file.name) for file in store.list(recursive=True))
    scratch = unseal(store.read(".aiinfra/journal/array.json"))["scratch"]
    os.rename(scratch, "gone")
    assert all(pack_task(output, task, workers=1, **options) for task in range(2))
    pack_commit(output, **options)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", options["storage_options"]["key"])
    assert stored_files(output) == packed_from_disk(files)


def test_a_job_array_refuses_a_tar_that_its_tasks_would_not_see(upload):
    with pytest.raises(UsageError, match="shared file system"):
        pack(upload({"a.tar": tar_bytes(FILES)}), "out", tasks=2)


def test_folder_markers_are_no_samples(upload, monkeypatch):
    # MinIO lets no object have the name of a folder, as S3 does.
    url, walk, stat = upload(FILES | {"c0_$folder$": b""}), S3Store.walk, S3Store.stat
    marker = next(S3Store(url).walk())._replace(size=0)
    monkeypatch.setattr(S3Store, "walk", lambda store: iter([marker._replace(name="c1"), *walk(store)]))
    monkeypatch.setattr(S3Store, "stat", lambda store, name: stat(store, name) if name else marker)
    report = pack(url, "out", **SMALL)
    assert report.left_out == {"litter": 2}
    assert dataset_bytes("out") == packed_from_disk(FILES)


def test_a_pack_that_release_1_made_from_a_copy_is_still_up_to_date(upload, monkeypatch):
    url = upload(FILES)
    with monkeypatch.context() as release_1:
        release_1.setattr(job, "_in_place_or_copied", lambda source, scan, *_, **__: job.local_source(source, scan))
        release_1.setattr(Journal, "encode", lambda self: seal({**vars(self), "reads_urls": False}))
        pack(url, "out")
    assert pack(url, "out").status == "up to date"


def test_a_packed_dataset_and_a_view_of_it_are_read_in_ranges(upload, proxy, format_name):
    files = FILES | {name.replace(".jpg", ".txt"): name for name in FILES}
    pack(write_tree("loose", files), "src", format=format_name, shard_size="64KB")
    url, options = upload(read_tree("src")), {"scratch": "/dev/null/none", "seed": 5}
    pack("src", "expected", **options)
    pack(url, "out", dry_run=True, **options)
    assert sum(count for name, count in reads(proxy).items() if name.startswith("part-")) == 1  # It shows a caption.
    pack(url, "out", **options)
    shards = [name for name in read_tree("src") if name.startswith("part-")]
    assert sum(map(reads(proxy).get, shards)) == len(shards) + 1
    assert dataset_bytes("out") == dataset_bytes("expected")
    pack(PackedDataset(url).subset(0.5), "half", **options)
    pack(PackedDataset("src").subset(0.5), "expected-half", **options)
    assert dataset_bytes("half") == dataset_bytes("expected-half")


def test_a_damaged_value_of_a_packed_source_is_named(upload):
    pack(write_tree("loose", FILES), "src")
    first, data = next(iter(FILES.items()))
    flip("src/part-00000.tar", Path("src/part-00000.tar").read_bytes().index(data))
    url = upload(read_tree("src"))
    assert dict(pack(url, "out", on_error="skip").skipped) == {
        first: f"its checksum does not match in {url}/part-00000.tar"
    }


def test_a_dataset_is_converted_where_whatever_is_no_file_is_forbidden(upload, proxy):
    pack(write_tree("loose", FILES), "src")
    files = read_tree("src")
    url = upload(files)
    proxy.fault = lambda request: None if request.path.partition("/src/")[2] in files else 403
    assert pack(url, "out", format="parquet").samples == 18
    with pytest.raises(StoreError, match="denied"):
        pack(url + "/nothing", "other")


LARGE = {f"c{number % 2}/{number}.jpg": random.Random(number).randbytes(300_000) for number in range(12)}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_of_a_zip_only_the_directory_and_the_wanted_members_are_read(upload, proxy, monkeypatch, method):
    monkeypatch.setattr(remote_files, "STRETCH", 100_000)
    files = {"a.zip": zip_bytes(LARGE, method)}
    url, options = upload(files) + "/a.zip", {"scratch": "/dev/null/none", "shard_size": "1MB"}
    pack(url, "out", dry_run=True, **options)
    assert bytes_read(proxy) < 70_000
    pack(url, "out", **options)
    assert bytes_read(proxy) < 1.5 * len(files["a.zip"])
    assert pack(url, "out", **options).status == "up to date"
    assert bytes_read(proxy) < 70_000
    assert dataset_bytes("out") == packed_from_disk(files, "src/a.zip", **options)
    assert verify("out", source=url).can_delete_source


def test_a_zip_that_is_replaced_after_the_scan_stops_a_pack_that_skips(upload):
    url = upload({"a.zip": zip_bytes(FILES, zipfile.ZIP_STORED)})
    other = {"a.zip": zip_bytes(dict(zip(FILES, reversed(FILES.values()), strict=True)), zipfile.ZIP_STORED)}
    with pytest.raises(SourceError, match=r"a\.zip: it changed after the scan"):
        pack(url, "out", on_plan=lambda _: upload(other, url), on_error="skip")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_copy_goes_on_after_a_stop_and_mends_what_was_harmed(upload, proxy, monkeypatch, name, stop):
    many = class_files(300, 3000)
    files = {name: zip_bytes(many) if name == "a.zip" else tar_bytes(many)}
    url, options, size = f"{upload(files)}/{name}", {"shard_size": "128KB", "scratch": "scratch"}, len(files[name])
    monkeypatch.setattr(copies, "PIECE", size // 10 + 1)
    monkeypatch.setattr(copies, "_THREADS", 1)
    child = multiprocessing.get_context("fork").Process(target=pack, args=(url, "out"), kwargs=options)
    last_piece = f"bytes={9 * copies.PIECE}-"
    proxy.fault = lambda request: (os.kill(child.pid, stop) or "silence") if last_piece in request.span else None
    child.start()
    child.join()
    assert child.exitcode
    proxy.fault = lambda _: None
    (copy,) = Path("scratch").glob("*/*/copy/*")
    flip(copy, 100)
    bytes_read(proxy)
    pack(url, "out", **options)
    assert 0.19 * size < bytes_read(proxy) < 0.35 * size
    assert not os.listdir("scratch")
    assert dataset_bytes("out") == packed_from_disk(files, f"src/{name}", **options)


def test_with_no_room_for_a_copy_small_members_are_read_in_ranges(upload):
    files = {"a.zip": zip_bytes(class_files(300, 3000))}
    options = {"shard_size": "256KB", "scratch": "/dev/null/none"}
    pack(upload(files) + "/a.zip", "out", **options)
    assert dataset_bytes("out") == packed_from_disk(files, "src/a.zip", **options)


@pytest.mark.parametrize("name", ["download.php", "download.php?id=7", "get.aspx@id=7", "uc?export=download"])
def test_a_zip_that_is_named_after_a_script_is_opened(name):
    write_tree(".", {name: zip_bytes(FILES)})
    assert pack(name, "out").samples == 18


def test_verify_reads_a_prefix_where_it_is_and_sees_every_difference(upload, monkeypatch):
    url, first = upload(FILES | {".DS_Store": b""}), next(iter(FILES))
    pack(url, "out")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null/none")
    assert verify("out", source=url).can_delete_source
    upload({first: bytes(len(FILES[first])), "c0/new.jpg": b"new", "._notes": b"a person's notes"}, url)
    problems = "\n".join(verify("out", source=url).problems)
    assert all(name in problems for name in (first, "c0/new.jpg", "._notes"))
