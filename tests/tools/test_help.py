"""Holds that `--help` explains every option and argument."""

import re

import click
import pytest

from aiinfra_data.cli import main
from tests.support import cli


@pytest.mark.parametrize("name", main.commands)
def test_help_has_a_sentence_for_the_command_and_for_each_option_and_argument(name):
    command = main.commands[name]
    printed = "".join(cli(name, "--help").stdout.split())
    sentences = [each.help if isinstance(each, click.Option) else each.meaning for each in command.params]
    for sentence in (command.short_help, *sentences):
        assert re.fullmatch(r"[A-Z]\S*( \S+){3,}\.", sentence or ""), sentence
        assert "".join(sentence.split()) in printed


def test_the_options_of_pack_stand_in_groups():
    sections = {part.partition(":")[0]: part for part in cli("pack", "--help").stdout.split("\n\n")}
    assert "--resize" in sections["Preparing the samples"]
    assert "--shard" not in sections["Preparing the samples"]
