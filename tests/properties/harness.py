"""Holds what the properties of all kinds of source share."""

import os
import shutil
import tempfile
from contextlib import chdir, contextmanager
from unittest import mock

from hypothesis import event, settings
from hypothesis import strategies as st

from aiinfra_data import AiinfraError, PackedDataset, SourceError, info, pack, unpack, verify
from aiinfra_data.host.processes import LocalEngine

# The usual profile gives 40 examples of each property, and `--hypothesis-profile thorough` gives 400.
examples = settings(max_examples=settings().max_examples * 2 // 5)
formats = st.sampled_from(["wds", "parquet", "lmdb"])


@contextmanager
def empty_folder():
    """Gives each example a folder of its own. Workers and flushes would take most of the time, so there are none."""
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        chdir(folder),
        mock.patch("os.fsync"),
        mock.patch("aiinfra_data.tools.compare.job.LocalEngine", side_effect=lambda _: LocalEngine(1)),
        mock.patch("aiinfra_data.tools.unpack.LocalEngine", side_effect=lambda _: LocalEngine(1)),
    ):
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
