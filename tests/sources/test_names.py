"""Which names can be written as files, and how a message offers to leave one out."""

import pytest

from aiinfra_data.sources.files.listing import exclude_flags
from aiinfra_data.sources.files.names import unwritable_names
from tests.support import cli, samples_of, write_tree

LONGEST = ["x" * 255, "猫" * 85, "d/" * 256 + "x", "/".join(["p" * 238] * 15)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("猫" * 86, "more than 255 bytes"),
        ("d/" * 257 + "x", "folders deep"),
        ("/".join(["p" * 238] * 15) + "p", "3,584 bytes"),
        ("d/d", "also that of a folder"),
        ("\ud800", "no valid text"),
        *((name, "no plain path") for name in ("a\0b", "", "/a", "../a", "a//b", "a/", "a/./b")),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_only_the_unwritable_name_is_given(name, cause):
    (skip,) = unwritable_names([*LONGEST, name, "caf\udce9"])
    assert (skip.name, cause in skip.reason) == (name, True)


def test_the_longest_names_come_back(tmp_path):
    names = [name for name in LONGEST if len(str(tmp_path)) + len(name) < 4000]
    cli("pack", write_tree("src", names), "-o", "out", "--label", "none", "--workers", "1")
    cli("unpack", "out", "back")
    assert all((tmp_path / "back" / name).read_bytes() == name.encode() for name in names)


@pytest.mark.parametrize("name", ["[ab].bin", "*.bin", "?.bin", "-a.bin", "it's a\n.bin"])
def test_the_flags_leave_out_just_that_name(name):
    cli("pack", write_tree("src", ["a.bin", "b.bin", name]), "-o", "out", "--workers", "1", *exclude_flags(name))
    assert sorted(samples_of("out")) == ["a.bin", "b.bin"]
