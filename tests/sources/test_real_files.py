"""Files that other people made, against the counts that other tools measured."""

import shutil
import zipfile

import pytest

from tests.sources.test_foreign import indexed_samples, stock_samples
from tests.support import cli, cli_json, samples_of, split_sizes, suggested_commands

COUNTS = {
    "photos/grocery": 486,
    "layouts/nested-classes-grocery": 296,
    "layouts/voc-bccd": 364,
    "layouts/ocr-mmocr": 10,
    "zips/datasets/compressed_archive.zip": 4,
    "zips/commons-compress/lorem-ipsum-deflate64.zip": 1,
    "hdf5/ml/caffe_sample_data.h5": 10,
    "hdf5/ml/caffe_sample_data_2_gzip.h5": 10,
    "foreign-shards/wds/webdataset/sample.tgz": 90,
    "foreign-shards/wds/webdataset/mpdata.tar": 100,
    "foreign-shards/wds/webdataset/compressed.tar": 3,
    "foreign-shards/wds/clip-retrieval": 11,
    "foreign-shards/parquet/data-juicer-images-bytes.parquet": 3,
    "foreign-shards/parquet/lerobot-apple-storage.parquet": 10,
    "foreign-shards/lmdb/basicsr-lq.lmdb": 2,
}
REFUSALS = ("encrypted", "zip method", "leads to no file", "is empty", "no files", "only links", "no arrays")


@pytest.mark.parametrize("name", COUNTS)
def test_counts(real_data, name, format_name):
    flags = ["--layout", "voc"] if name == "layouts/voc-bccd" else []  # With no flag, its splits would be mixed.
    report = cli_json("pack", real_data / name, "-o", "out", "--format", format_name, "--workers", 1, *flags)
    assert report["samples"] == COUNTS[name]
    cli("verify", "out", "--source", real_data / name)


@pytest.mark.workers
def test_every_file_packs_or_says_why_not(real_data):
    for path in [*real_data.glob("zips/*/*"), *real_data.glob("hdf5/*/*"), *real_data.glob("foreign-shards/lmdb/*")]:
        result = cli("pack", path, "-o", "out", "--overwrite", "--workers", 1, status=None)
        assert result.exit_code != 1 or any(cause in result.stderr for cause in REFUSALS), result.stderr
        assert result.exit_code != 2 or suggested_commands(result)
        for command in suggested_commands(result):
            cli(*command)


@pytest.mark.workers
def test_zip_members_equal_what_zipfile_reads(real_data):
    for path in sorted(set(real_data.glob("zips/go/*")) - {real_data / "zips/go/symlink.zip"}):
        cli("pack", path, "-o", "out", "--overwrite", "--workers", 1, "--field", "data={path}")
        with zipfile.ZipFile(path) as archive:
            expected = sorted(archive.read(member) for member in archive.infolist() if not member.is_dir())
        assert sorted(sample["data"] for sample in samples_of("out").values()) == expected


@pytest.mark.workers
def test_voc_splits_and_ocr_labels(real_data):
    cli("pack", real_data / "layouts/voc-bccd", "-o", "voc", "--table", "ImageSets/Main/{split}.txt")
    assert split_sizes("voc") == {"test": 72, "train": 205, "val": 87}
    texts = []
    for table, column in (("old_label.txt", "column2"), ("old_label.jsonl", "text")):
        cli("pack", real_data / "layouts/ocr-mmocr", "-o", "ocr", "--overwrite", "--table", table)
        texts.append({key: sample[column] for key, sample in samples_of("ocr").items()})
    assert texts[0] == texts[1]


@pytest.mark.workers
def test_index_equals_webdataset(real_data, tmp_path):
    folder = tmp_path / "tars"
    folder.mkdir()
    for path in real_data.glob("foreign-shards/wds/*/*.tar"):
        shutil.copy(path, folder)
    cli("index", folder)
    assert indexed_samples(folder) == stock_samples(sorted(folder.glob("*.tar")))
