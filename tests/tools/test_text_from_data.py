"""Names from the data never act on a terminal or in a shell, and trouble of the machine gives no traceback."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiinfra_data import AiinfraError, pack
from aiinfra_data.errors import shell_command
from tests.support import AIINFRA, class_files, cli, flip, run, wait_until, write_tree

EVIL = "\x1b]0;title\x07\x1b[2J\x9b\r\u202e\nForged $(touch PASTED)'"
WORDS = st.one_of(st.text(), st.binary().map(os.fsdecode), st.just(EVIL)).filter(lambda word: "\0" not in word)


def assert_harmless(text):
    assert text.replace("\n", "").isprintable()
    assert "\nForged" not in text


@settings(max_examples=20)
@given(st.lists(WORDS, min_size=5, max_size=20))
def test_a_printed_command_gives_bash_the_same_words(words):
    command = shell_command(["printf", r"%s\0", *words])
    assert "\n" not in command
    assert "\x1b" not in command
    assert subprocess.check_output(["bash", "-c", command]).split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_no_command_prints_a_name_as_it_is(caplog):
    write_tree("src", [f"train/cat{EVIL}/1.bin", "train/dog/1.bin", f"train/dog/.hid{EVIL}", f"test/{EVIL}.bin"])
    Path(f"src/train/dog/{EVIL}.bin").symlink_to("nowhere")
    commands = [
        ["pack", "src", "-o", "out"],
        ["pack", "src", "-o", "out", "--on-error", "skip"],
        ["info", "out"],
        ["verify", "out", "--source", "src"],
        ["unpack", "out", "back"],
        ["doctor", "--explain", write_tree(".", {"log": f"HDF5-DIAG {EVIL}"}) / "log"],
    ]
    for command in commands:
        result = cli(*command, status=None)
        assert_harmless(result.output)
        assert command[0] == "unpack" or "\\x1b" in result.output
    with pytest.raises(AiinfraError) as caught:
        pack("src", "other")
    assert_harmless(str(caught.value) + caplog.text)


def test_the_command_in_a_message_about_damage_can_be_pasted():
    folder = "my $(touch PASTED) data"
    pack([{"text": "a"}], folder)
    flip(f"{folder}/.aiinfra/part-00000.tar.idx", 20)
    command = cli("unpack", folder, "back", status=1).stderr.split("`")[1]
    done = run(["bash", "-c", f'aiinfra() {{ printf "%s" "$2"; }}; {command}'])
    assert done.stdout == os.path.abspath(folder)


def test_too_few_descriptors_for_the_workers():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    done = run([*AIINFRA, "pack", write_tree("src", ["a.bin"]), "--workers", 32], status=1, preexec_fn=limit)
    assert "ulimit -n" in done.stderr
    assert "Traceback" not in done.stderr


def test_sigterm_to_every_process_of_the_job_ends_with_one_line():
    command = [*AIINFRA, "pack", write_tree("src", class_files(300, size=20_000)), "-o", "out", "--shard", "32KB"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True) as job:
        wait_until(Path("out/part-00003.tar").exists)
        os.killpg(job.pid, signal.SIGTERM)
        assert job.communicate()[1].decode().splitlines() == [
            "Interrupted. Run the same command again to go on from here."
        ]
    assert job.returncode == 130
    assert not list(Path("out").rglob("*aiinfra-tmp"))
