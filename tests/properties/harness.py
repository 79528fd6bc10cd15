"""Holds what the properties of all kinds of source share."""

import os
import shutil
import tempfile
from contextlib import chdir, contextmanager

from hypothesis import event, settings
from hypothesis import strategies as st

from aiinfra_data import AiinfraError, PackedDataset, SourceError, info, pack, unpack, verify

# The usual profile gives 40 examples of each property, and `--hypothesis-profile thorough` gives 400.
examples = settings(max_examples=settings().max_examples * 2 // 5)
formats = st.sampled_from(["wds", "parquet", "lmdb", "tfrecord"])


@contextmanager
def empty_folder():
    """Gives each example a folder of its own."""
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        yield


def write_source(write, model):
    shutil.rmtree("src", ignore_errors=True)
    os.mkdir("src")
    write(model)


def pack_and_unpack(format_name, **options):
    """Packs `src` into `out`, and unpacks that into `back`. Returns False if pack refuses."""
    try:
        pack("src", "out", format=format_name, workers=1, **options)
    except AiinfraError as error:
        event(f"refused: {type(error).__name__}")
        assert not os.path.exists("out/.aiinfra/manifest.json")
        return False
    unpack("out", "back")
    return True


def read_samples():
    return [sample for split in info("out").splits for sample in PackedDataset("out", split=split or None)]


def assert_verify_fails():
    try:
        report = verify("out", source="src")
    except SourceError as error:
        assert "There are no files" in str(error)  # noqa: PT017
    else:
        assert not report.ok
        assert not report.can_delete_source
