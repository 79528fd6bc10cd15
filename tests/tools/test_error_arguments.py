"""An error names a flag on the command line, and in Python also the argument that the flag stands for."""

import inspect
import pickle

import click
import pytest
from torch.utils.data import DataLoader

import aiinfra_data
from aiinfra_data import AiinfraError, CorruptDataError, ImageOptions, PackedDataset, index, pack, stage
from aiinfra_data.cli import main
from aiinfra_data.errors import ARGUMENTS
from aiinfra_data.packing.changing.report import CHANGE_ARGUMENTS
from tests.support import SHAPES, cli, cli_json, flip, numbered_dataset, picture, tar_bytes, write_tree

HOLDERS = {"Layout": aiinfra_data.Layout, "ImageOptions": ImageOptions}
FAILURES = {
    "pack small -o second": (lambda: pack("small", "second"), "--overwrite is overwrite=...; -o is output=..."),
    "pack small --splits 0": (lambda: aiinfra_data.Layout(splits="0"), "--splits is Layout(splits=...)"),
    "stage second copy": (lambda: stage("second", "copy"), "--overwrite is overwrite=..."),
    "pack small --max-pixels 0": (lambda: ImageOptions(max_pixels=0), "--max-pixels is ImageOptions(max_pixels=...)"),
    "index tars": (lambda: index("tars"), "--splits is splits=..."),
}


@pytest.mark.parametrize("command", FAILURES)
def test_a_real_error_names_the_argument_in_python_only(command):
    pack(write_tree("small", {"1.jpg": picture()}), "first", images=ImageOptions(resize=8), workers=1)
    pack(SHAPES / "val", "second", workers=1)
    stage("first", "copy")
    write_tree("tars", dict.fromkeys(["train-0.tar", "val-0.tar"], tar_bytes({"a.txt": b"a"})))
    call, pairs = FAILURES[command]
    with pytest.raises(AiinfraError) as caught:
        call()
    assert str(caught.value).splitlines()[-1] == f"In Python, {pairs}"
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    status = caught.value.exit_status
    for printed in (cli(*command.split(), status=status).stderr, cli_json(*command.split(), status=status)["error"]):
        assert pairs.split()[0] in printed
        assert "Python" not in printed
        assert "=..." not in printed


def test_the_line_comes_out_of_a_dataloader_worker_once():
    flip(f"{numbered_dataset(3)}/part-00000.tar", 600)
    with pytest.raises(CorruptDataError) as caught:
        list(DataLoader(PackedDataset("data"), num_workers=1))
    assert str(caught.value).count("In Python, --verify is verify=...; --overwrite is overwrite=...") == 1


def test_the_table_holds_exactly_the_flags_of_the_commands_that_are_functions():
    flags = set()
    for name, command in main.commands.items():
        function = getattr(aiinfra_data, name.replace("-", "_"), None)
        options = [each for each in command.params if isinstance(each, click.Option) and each.name != "as_json"]
        for option in options if function else ():
            for flag in (*option.opts, *option.secondary_opts):
                holder, _, argument = (CHANGE_ARGUMENTS if name == "update" else ARGUMENTS)[flag].rpartition(".")
                taker = HOLDERS[holder] if holder and function is pack else function
                assert argument in inspect.signature(taker).parameters, f"{name} {flag}"
                assert argument == option.name.removesuffix("_images"), f"{name} {flag}"
                flags.add(flag)
    assert flags == set(ARGUMENTS)
