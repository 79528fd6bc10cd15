"""Runs each row of the table in docs/datasets.md on the miniature that is named like the command's source."""

import re
import shlex

import pytest

from aiinfra_data import layouts
from tests.datasets.registry import MINIATURES, check
from tests.support import ROOT, cli, cli_json

LINES = [line for line in (ROOT / "docs/datasets.md").read_text().splitlines() if line.startswith("| ")][1:]
ROWS = [re.fullmatch(r"\| .+ \| `aiinfra-pack (.+)` \| (.+) \| (.+) \|", line).groups() for line in LINES]


def names_in(cell):
    return [] if cell == "None" else cell.removesuffix(", ...").split(", ")


@pytest.mark.parametrize(("arguments", "splits", "fields"), ROWS, ids=[row[0].split()[0] for row in ROWS])
def test_a_row_gives_what_it_says(arguments, splits, fields):
    source, *flags = shlex.split(arguments)
    miniature = MINIATURES[source.replace("-", "_")]
    miniature.build(source)
    result = cli("pack", source, *flags, "-o", "out", status=None if splits == "Refused" else 0)
    if splits == "Refused":
        assert result.exit_code in (1, 2)
        assert miniature.right.refusal
        assert all(word in result.stderr for word in miniature.right.refusal), result.stderr
        return
    check(miniature.name, "out")
    info = cli_json("info", "out")
    got_splits, got_fields = set(info["splits"]) - {""}, [each["name"] for each in info["fields"]]
    # A cell that ends with dots lists only some of the names.
    assert got_splits >= set(names_in(splits)) if splits.endswith("...") else got_splits == set(names_in(splits))
    assert set(got_fields) >= set(names_in(fields)) if fields.endswith("...") else got_fields == names_in(fields)


def test_every_shipped_layout_has_a_row():
    named = {name for arguments, _, _ in ROWS for name in re.findall(r"--layout (\S+)", arguments)}
    assert named == {each.name for each in layouts()}
