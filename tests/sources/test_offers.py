"""Pastes the flags that messages offer into bash, for names that shells, patterns and globs would act on."""

import os
import subprocess

import pytest

from tests.support import cli, samples_of, write_tree, zip_bytes

HOSTILE = ["$(touch PASTED) 'a\"", "{id}{}", "*", "[ab]?", "~", "-x=y", "line\nbreak\x1b[0m!", "{0x2a}\\"]
PICTURES = {f"img{number}.jpg": "x" for number in range(4)}


def table(value):
    return "file,kind\n" + "".join(f"{name},{value}\n" for name in PICTURES)


def pasted(text):
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True).stdout
    assert not os.path.exists("PASTED")
    return os.fsdecode(printed).split("\0")[:-1]


def pack_with(*flags, status=0):
    return cli("pack", "src", "-o", "out", "--workers", 1, "--overwrite", *flags, status=status).stderr


def offered_flags(status=2):
    lines = pack_with("--dry-run", status=status).splitlines()
    commands = [pasted(line) for line in lines if line.startswith("    aiinfra-pack ")]
    return [words[words.index("--dry-run") + 1 :] for words in commands]


@pytest.mark.parametrize("name", [*(f"{name}.csv" for name in HOSTILE), "~/t.csv", "shadowed.csv"])
def test_the_offered_table_is_the_one_that_is_joined(name):
    write_tree("src", PICTURES | {name: table("right"), "a.csv": "other"})
    write_tree(".", {"shadowed.csv": table("wrong")})
    pack_with(*offered_flags(status=0)[0])
    assert samples_of("out")["img0.jpg"]["kind"] == "right"


def test_a_table_in_an_archive_is_offered_too():
    write_tree("src", {"all.zip": zip_bytes(PICTURES | {"{*}.csv": table("right"), "{a}.csv": "other"})})
    (flags,) = offered_flags(status=0)
    pack_with(*flags)
    assert {sample["kind"] for sample in samples_of("out").values()} == {"right"}


@pytest.mark.parametrize("name", HOSTILE)
def test_offered_patterns_pair_the_files(name):
    files = [f"{name}/{role}/{number}_{name}.png" for role in ("images", "masks") for number in range(2)]
    write_tree("src", files)
    pack_with(*offered_flags()[0])
    pairs = sorted((sample["image"].decode(), sample["mask"].decode()) for sample in samples_of("out").values())
    assert pairs == [(files[0], files[2]), (files[1], files[3])]


@pytest.mark.parametrize("name", HOSTILE)
def test_an_offered_exclusion_leaves_out_only_what_it_names(name):
    write_tree("src", ["a/1.jpg", "b/1.jpg", f"{name}/1.txt"])
    pack_with(*offered_flags()[-1])
    assert samples_of("out").keys() == {"a/1.jpg", "b/1.jpg"}


@pytest.mark.parametrize("name", HOSTILE)
def test_offers_choose_between_two_kinds_of_file(name):
    others = [f"{number}.{name}" for number in range(17)]
    write_tree("src", ["chart.png", *others])
    for flags, keys in zip(offered_flags(), (others, ["chart.png"]), strict=True):
        pack_with(*flags)
        assert samples_of("out").keys() == set(keys)
