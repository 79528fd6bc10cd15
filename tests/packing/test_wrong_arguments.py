"""A wrong argument is named as a Python caller wrote it."""

import re

import pytest

from aiinfra_data import Layout, ShardReader, UsageError, info, pack, stage, unpack
from tests.support import class_files, write_tree


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: pack("src", shard_size="abc"), "shard_size="),
        (lambda: pack("src", layout=Layout(label="absent")), "Layout(label="),
        (lambda: pack("src", layout=Layout(tables="absent.csv")), "Layout(tables="),
        (lambda: pack("src", layout=Layout(classes="absent.txt")), "Layout(classes="),
        (lambda: pack("src", layout=Layout(fields={"image": "absent/{id}"})), "Layout(fields="),
        (lambda: stage("data", "copy", bandwidth="zz"), "bandwidth="),
        (lambda: stage("data", "copy", split="zz"), "split="),
        (lambda: ShardReader("data", window="zz"), "window is 'zz'"),
        (lambda: unpack("data", ""), "'' is not a path"),
        (lambda: info(None), "None is not a path"),
    ],
)
def test_the_argument_is_named(call, named):
    pack(write_tree("src", class_files(3)), "data", workers=1)
    with pytest.raises(UsageError, match=re.escape(named)):
        call()
