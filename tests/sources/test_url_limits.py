"""What a source at a URL cannot give is named, and a dry run reads what docs/cloud.md says."""

import os
import shutil

import pytest

from aiinfra_data import Layout, SourceError, UsageError, pack, pack_task, verify
from aiinfra_data.stores.s3 import S3Store
from tests.sources.test_urls import reads, upload  # noqa: F401
from tests.support import class_files, read_tree, samples_of, tar_bytes, write_tree, zip_bytes

# ruff: noqa: F811

FILES = class_files(18, 3000)
CAPTIONS = "file_name,caption\n" + "".join(f"{name},of {name}\n" for name in FILES)


def test_a_class_folder_that_vanishes_stops_a_pack_that_skips_as_on_disk(upload):
    url = upload(FILES)
    write_tree("src", FILES)

    def remove_objects(_):
        store = S3Store(url)
        for file in store.list("c1"):
            store.delete(file.name)

    with pytest.raises(SourceError, match="src/c1, or nothing is left"):
        pack("src", "expected", on_plan=lambda _: shutil.rmtree("src/c1"), on_error="skip")
    with pytest.raises(SourceError, match=f"Nothing is left in {url}/c1"):
        pack(url, "out", on_plan=remove_objects, on_error="skip")


def test_objects_that_vanish_from_a_folder_that_stays_are_skipped(upload):
    url, gone = upload(FILES), [name for name in FILES if name.startswith("c1/")][1:]
    report = pack(url, "out", on_plan=lambda _: list(map(S3Store(url).delete, gone)), on_error="skip")
    assert dict(report.skipped) == dict.fromkeys(gone, "it vanished after the scan")


@pytest.mark.parametrize(("flag", "option"), [("--table", "tables"), ("--rows", "rows"), ("--classes", "classes")])
def test_a_url_in_place_of_a_path_is_refused_by_name(upload, flag, option):
    url = upload(FILES | {"x.csv": CAPTIONS})
    with pytest.raises(UsageError, match=rf"takes a path, and {url}/x\.csv is a URL") as caught:
        pack(url, "out", layout=Layout(**{option: f"{url}/x.csv"}))
    assert flag in caught.value.text


@pytest.mark.parametrize("name", ["", "/a.tar"])
def test_a_table_beside_a_url_is_refused_before_anything_is_read(upload, proxy, name):
    url = upload({"a.tar": tar_bytes(FILES)} if name else FILES) + name
    with pytest.raises(UsageError, match=f"lies outside {url}"):
        pack(url, "out", layout=Layout(tables="{source}/../x.csv"))
    assert not reads(proxy)


def test_a_bare_path_may_start_at_the_source(upload):
    write_tree("download", {f"src/{name}": data for name, data in FILES.items()} | {"x.csv": CAPTIONS})
    pack("download/src", "beside", layout=Layout(tables="{source}/../x.csv"))
    pack(upload(FILES | {"x.csv": CAPTIONS}), "inside", layout=Layout(tables="{source}/x.csv"))
    assert all("caption" in sample for out in ("beside", "inside") for sample in samples_of(out).values())
    assert not verify("beside", source=os.path.abspath("download/src")).problems


def test_a_dry_run_reads_label_sidecars_and_for_a_holdout_the_files_of_equal_size(upload, proxy):
    pictures = {f"{number}.jpg": bytes([number]) * max(101, 100 + number) for number in range(10)}
    labels = {f"{number}.cls": str(number % 2) for number in range(10)}
    pack(upload(pictures | labels), "out", dry_run=True)
    assert reads(proxy).keys() == labels.keys()
    pack(upload(pictures), "out", dry_run=True, layout=Layout(holdout={"val": 0.2}))
    assert reads(proxy).keys() == {"0.jpg", "1.jpg"}


@pytest.mark.parametrize(
    ("count", "layout"), [(65, {"label": "folder"}), (40, {"fields": {"data": "{label}/{id}.bin"}})]
)
def test_members_of_no_known_kind_are_not_read_if_they_are_many_or_described(upload, proxy, count, layout):
    url = upload({"a.zip": zip_bytes({f"c{number % 2}/{number}.bin": b"data" for number in range(count)})})
    assert pack(f"{url}/a.zip", "out", dry_run=True, layout=Layout(**layout)).samples == count
    assert reads(proxy) == {"a.zip": 1}


@pytest.mark.parametrize("is_at_url", [False, True])
def test_a_packed_source_that_is_replaced_by_shards_of_the_same_sizes_stops_a_pack_that_skips(upload, is_at_url):
    pack(write_tree("loose", FILES), "src")
    source = upload(read_tree("src")) if is_at_url else "src"
    size = os.path.getsize("src/part-00000.tar")
    pack(source, "out", on_error="skip", tasks=1)
    pack("loose", "src", seed=5, overwrite=True)
    assert os.path.getsize("src/part-00000.tar") == size
    if is_at_url:
        upload(read_tree("src"), source)
    with pytest.raises(SourceError, match=r"part-00000\.tar: its dataset was replaced after the scan"):
        pack_task("out", 0)
