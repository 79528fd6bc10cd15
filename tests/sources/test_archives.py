import io
import random
import struct
import tarfile
import zipfile
import zlib

import inflate64
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiinfra_data import AiinfraError, Layout, SourceError, pack
from tests.support import (
    class_files,
    class_names,
    cli,
    cli_json,
    dataset_bytes,
    samples_of,
    split_sizes,
    tar_bytes,
    write_tree,
    zip_bytes,
)

FILES = class_files(6, 300)


def pack_file(name, content, **options):
    pack(write_tree(".", {name: content}) / name, "out", workers=1, overwrite=True, **options)
    return {key: sample["image"] for key, sample in samples_of("out").items()}


def raw_zip(name, content, *, stored=None, method=0, flags=0, size=None, extra=b""):
    """One member, with fields that `zipfile` would not write."""
    stored, size = content if stored is None else stored, len(content) if size is None else size
    fields = struct.pack(
        "<HHHIIIIHH", 20, flags, method, 0, zlib.crc32(content), len(stored), size, len(name), len(extra)
    )
    member, record = b"PK\3\4" + fields + name + extra + stored, b"PK\1\2\0\0" + fields + bytes(14) + name + extra
    return member + record + b"PK\5\6" + struct.pack("<HHHHIIH", 0, 0, 1, 1, len(record), len(member), 0)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_methods(method, format_name):
    assert pack_file("a.zip", zip_bytes(FILES, method), format=format_name) == FILES
    cli("verify", "out", "--source", "a.zip")


def test_deflate64_and_zip64(monkeypatch):
    content, deflater = random.Random(0).randbytes(40_000) * 3, inflate64.Deflater()
    stored = deflater.deflate(content) + deflater.flush()
    assert pack_file("a.zip", raw_zip(b"a.jpg", content, stored=stored, method=9)) == {"a.jpg": content}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    assert pack_file("a.zip", zip_bytes(FILES)) == FILES


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tars(compression):
    assert pack_file(f"a.tar.{compression}".rstrip("."), tar_bytes(FILES, compression)) == FILES


def test_an_archive_packs_to_the_same_bytes_with_any_workers():
    write_tree(".", {"a.zip": zip_bytes(class_files(200))})
    for workers in (1, 4):
        pack("a.zip", f"by{workers}", workers=workers, shard_size="64KB")
    assert dataset_bytes("by1") == dataset_bytes("by4")


def test_zip_names():
    def name_of(raw, encoding=None, **fields):
        return list(pack_file("a.zip", raw_zip(raw, b"x", **fields), layout=Layout(zip_encoding=encoding)))

    unicode_path = b"\1" + struct.pack("<I", zlib.crc32(b"?.jpg")) + "猫.jpg".encode()
    assert name_of(b"cat\\1.jpg") == ["cat/1.jpg"]
    assert name_of(b"/etc/1.jpg") == ["etc/1.jpg"]
    assert name_of("猫.jpg".encode()) == ["猫.jpg"]
    assert name_of(b"?.jpg", extra=struct.pack("<HH", 0x7075, len(unicode_path)) + unicode_path) == ["猫.jpg"]
    assert name_of("猫咪.jpg".encode("gbk"), "gbk") == ["猫咪.jpg"]
    assert "--zip-encoding" in cli("pack", "a.zip", "--dry-run").stderr


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (raw_zip(b"a.jpg", b"x", flags=1), "encrypted"),
        (raw_zip(b"a.jpg", b"x", method=93), "zstd"),
        (raw_zip(b"a.jpg", b"x", stored=b"y"), "CRC"),
        (raw_zip(b"../a.jpg", b"x"), "leads outside"),
        (raw_zip(b"a.jpg", b"x", stored=zlib.compress(bytes(10**7), wbits=-15), method=8), "past its declared size"),
        (zip_bytes(FILES)[:-30], "not a whole zip"),
        (zip_bytes({"b.zip": zip_bytes({"c.zip": zip_bytes({"d.zip": zip_bytes(FILES)})})}), "nested more than 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(archive, cause):
    with pytest.raises(SourceError, match=cause):
        pack_file("a.zip", archive)


def test_a_tar_cut_between_members_is_noticed():
    with pytest.raises(SourceError, match="cut short"):
        pack_file("a.tar", tar_bytes(FILES)[:2048])


def test_two_zips_with_the_same_name_inside():
    write_tree("src", {"cat.zip": zip_bytes({"0.jpg": "c"}), "dog.zip": zip_bytes({"0.jpg": "d"})})
    pack("src", "out")
    assert class_names("out") == {"cat/0.jpg": "cat", "dog/0.jpg": "dog"}


def test_members_need_not_be_adjacent_and_finder_litter_is_counted():
    names = ["cat/a.jpg", "cat/b.jpg", "cat/a.json", "cat/b.json", "__MACOSX/cat/._a.jpg"]
    write_tree(".", {"a.zip": zip_bytes({name: name for name in names})})
    assert cli_json("pack", "a.zip", "-o", "out")["files"]["skipped"] == 1
    assert {key: sample["json"] for key, sample in samples_of("out").items()} == {
        "cat/a.jpg": b"cat/a.json",
        "cat/b.jpg": b"cat/b.json",
    }


def test_a_tar_of_class_tars_needs_no_scratch():
    inner = {f"train/n0{n}.tar": tar_bytes({f"n0{n}_1.JPEG": b"x"}) for n in range(2)}
    assert pack(write_tree(".", {"all.tar": tar_bytes(inner)}) / "all.tar", "out").scratch_bytes == 0
    assert (sorted(class_names("out").values()), split_sizes("out")) == (["n00", "n01"], {"train": 2})


def test_links_in_a_tar_are_followed_within_it():
    data = io.BytesIO(tar_bytes({"a.jpg": b"x"}))
    with tarfile.open(fileobj=data, mode="a") as archive:
        for name, target in (("b.jpg", "a.jpg"), ("c.jpg", "../a.jpg")):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    assert pack_file("a.tar", data.getvalue(), on_error="skip") == {"a.jpg": b"x", "b.jpg": b"x"}


@pytest.mark.parametrize(
    ("name", "archive"),
    [*(("a.zip", zip_bytes(FILES, method)) for method in (0, 8, 12, 14)), ("a.tgz", tar_bytes(FILES, "gz"))],
    ids=["stored", "deflate", "bzip2", "lzma", "tgz"],
)
@settings(max_examples=60)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_archive_is_refused_or_gives_only_true_bytes(name, archive, seed):
    generator, damaged = random.Random(seed), bytearray(archive)
    for _ in range(generator.randint(1, 3)):
        damaged[generator.randrange(-450 if seed % 2 else -len(damaged), 0)] = generator.choice([0, 255, seed % 256])
    try:
        pack(write_tree(".", {name: bytes(damaged)}) / name, "out", workers=1, overwrite=True)
    except AiinfraError:
        return
    # A zip has no checksum over its names.
    values = [value for sample in samples_of("out").values() for value in sample.values() if isinstance(value, bytes)]
    assert set(values) <= set(FILES.values())
