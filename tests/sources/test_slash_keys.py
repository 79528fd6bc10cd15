"""A key that ends in a slash marks a folder only if its object is empty."""

import pytest

from aiinfra_data import SourceError, pack, verify
from aiinfra_data.stores import fsspec
from aiinfra_data.stores.s3 import S3Store
from tests.support import class_files, samples_of, tar_bytes

FILES = class_files(6, 100)


@pytest.mark.parametrize("archives", [{}, {"c9.tar": tar_bytes({"a.jpg": b"a"})}], ids=["in place", "copied"])
@pytest.mark.parametrize("name", ["c0/", "notes/", ""])
def test_data_under_such_a_key_is_a_bad_file_and_keeps_the_source(minio, monkeypatch, name, archives):
    url, page, size = f"{minio.new_url()}/src", S3Store._page, 0
    for file, data in (FILES | archives).items():
        S3Store(url).write(file, data)

    def with_the_key(store, folder, options):
        # MinIO stores no data under such a key, as S3 does.
        found = page(store, folder, options)
        return found | {"Objects": [*found["Objects"], (store._key("") + "/" + name, size, "etag")]}

    monkeypatch.setattr(S3Store, "_page", with_the_key)
    pack(url, "marked")
    assert verify("marked", source=url).can_delete_source
    size, shown = 5, name or "/"
    assert not verify("marked", source=url).can_delete_source
    with pytest.raises(SourceError, match=f"{shown}.*no plain path"):
        pack(url, "out")
    assert dict(pack(url, "out", on_error="skip").skipped) == {shown: "its name is no plain path"}
    assert samples_of("out") == samples_of("marked")
    assert not verify("out", source=url).can_delete_source


def test_other_object_stores_list_data_under_such_a_key_too(monkeypatch):
    sizes = {"/src/": 5, "/src/data/": 5, "/src/marker/": 0}
    listed = [{"name": name, "size": size, "type": "file"} for name, size in sizes.items()]
    monkeypatch.setattr(fsspec, "files_in", lambda *_: listed)
    assert [file.name for file in fsspec.FsspecStore("memory://src").walk()] == ["/", "data/"]
