"""Holds docs/reference.md to the commands and the Python names as they are."""

import dataclasses
import inspect
import re

import click
import pytest

import aiinfra_data
import aiinfra_data.torch
import aiinfra_data.vision
from aiinfra_data.cli import main
from aiinfra_data.errors import ARGUMENTS
from aiinfra_data.packing.changing.report import CHANGE_ARGUMENTS
from tests.support import ROOT

REFERENCE = (ROOT / "docs/reference.md").read_text()
PUBLIC = {
    name: getattr(module, name)
    for module in (aiinfra_data, aiinfra_data.torch, aiinfra_data.vision)
    for name in module.__all__
}
ERRORS = [name for name in PUBLIC if name.endswith("Error")]
REPORTS = [name for name in PUBLIC if name.endswith(("Report", "Stats", "Offer", "ShippedLayout"))]
CALLABLES = [name for name in PUBLIC if name not in ERRORS + REPORTS]


def section(heading):
    return re.search(rf"^#+ `?{heading}`?\n(.*?)(?=^#|\Z)", REFERENCE, re.M | re.S)[1]


def rows(heading, first_column):
    """Returns the rows of a section's table, each as a dict by the table's column names."""
    table = re.search(rf"^\| {first_column} \|.*\n(?:\|.*\n)+", section(heading), re.M)
    if not table:
        return []
    columns, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table[0].splitlines())
    found = [dict(zip(columns, cells, strict=True)) for cells in lines]
    assert all(all(row.values()) for row in found), f"a cell under {heading} is empty"
    return found


def names(heading, column):
    return [row[column].strip("`") for row in rows(heading, column)]


@pytest.mark.parametrize("name", main.commands)
def test_each_option_has_its_own_row_with_its_default_and_its_python_argument(name):
    parameters = [each for each in main.commands[name].params if each.name != "as_json"]
    table = rows(f"aiinfra {name}", "Option")
    assert len(table) == len(parameters)
    for parameter, row in zip(parameters, table, strict=True):
        shown = re.findall(r"`([^` ]+)[^`]*`", row["Option"])
        if isinstance(parameter, click.Argument):
            assert shown == [parameter.human_readable_name]
            continue
        assert shown == [*parameter.opts, *parameter.secondary_opts]
        default = parameter.to_info_dict()["default"]
        if default is not None and not parameter.is_flag:
            assert row["Default"] == f"`{default}`"
        if name.replace("-", "_") in PUBLIC:
            argument = (CHANGE_ARGUMENTS if name in ("remove", "update") else ARGUMENTS)[shown[0]]
            assert row["Python"].strip("`") == (argument if name == "pack" else argument.rpartition(".")[2])


@pytest.mark.parametrize("name", CALLABLES)
def test_each_signature_is_shown_as_it_is(name):
    signature = inspect.signature(PUBLIC[name])
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in signature.parameters.values()])
    expected = re.sub(r"<function [^>]*>", "...", str(bare)).replace("<factory>", "{}").replace("'", '"')
    shown = re.search(rf"^{name}(\(.*(?:\n .*)*\))(?: -> \w+)?$", section(name), re.M)[1]
    assert " ".join(shown.split()) == expected


@pytest.mark.parametrize("name", CALLABLES)
def test_each_python_argument_has_its_own_row_or_that_of_its_flag(name):
    explained = names(name, "Argument")
    command = "pack" if name in ("Layout", "ImageOptions") else name.replace("_", "-")
    if command in main.commands and name != "layouts":  # The function takes no name, and returns them all.
        for row in rows(f"aiinfra {command}", "Option"):
            holder, _, argument = row["Python"].strip("`").rpartition(".")
            if (holder or command.replace("-", "_")) == name:
                explained.append(argument)
    assert sorted(explained) == sorted(inspect.signature(PUBLIC[name]).parameters)


@pytest.mark.parametrize("name", REPORTS)
def test_each_attribute_of_a_report_has_its_own_row(name):
    assert sorted(names(name, "Attribute")) == sorted(field.name for field in dataclasses.fields(PUBLIC[name]))


def test_each_error_has_its_own_row():
    assert sorted(names("Errors", "Error")) == sorted(ERRORS)
