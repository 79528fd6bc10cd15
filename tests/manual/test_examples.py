"""Runs the manual's examples, with small data and the tests' own servers in place of the user's."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from aiinfra_data import pack
from aiinfra_data.stores import open_store
from tests.support import (
    ROOT,
    SHAPES,
    free_port,
    picture,
    run,
    shell_environment,
    tar_bytes,
    write_tree,
)

PAGES = [ROOT / "README.md", ROOT / "pipelines/README.md", *sorted(ROOT.glob("docs/*.md"))]
# The fork server imports torch once, so that each worker need not.
START_WORKERS_AFRESH = """
import multiprocessing
multiprocessing.set_start_method("forkserver", force=True)
multiprocessing.set_forkserver_preload(["torch"])
"""


def blocks(page):
    return re.findall(r"^```(sh|python|console)\n(.*?)^```", page.read_text(), re.M | re.S)


def without_figures(text):
    """Hides the times, speeds and scores, which differ from machine to machine."""
    return re.sub(r"[\d.]+ (s|[KMG]?B/s)|\d+(?= of \d+ right)|(?<=right, )\d+%", "#", text).strip()


def run_as_script(code):
    """Runs Python code from a file, with workers that import that file again, as on Python 3.14 and macOS."""
    Path("example.py").write_text(START_WORKERS_AFRESH + code)
    run([sys.executable, "example.py"])


def pages_with_examples():
    for page in PAGES:
        if text := "".join(code for _, code in blocks(page)):
            # Like torchrun, `aiinfra bench` launches many ranks, and each takes seconds to import torch.
            needs_cluster = re.search(r"hdfs://|ShardLoader\(|^(\$ )?(torchrun|aiinfra bench) ", text, re.M)
            yield pytest.param(page, id=page.name, marks=[pytest.mark.cluster] if needs_cluster else [])


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_the_examples_run(page, request, tmp_path):
    places = {
        "/nvme": f"{tmp_path}/nvme",
        "aiinfra bench": "aiinfra bench --seconds 0.1",
        "torchrun --": f"torchrun --master-addr 127.0.0.1 --master-port {free_port()} --",
    }
    text = "".join(code for _, code in blocks(page))
    if "s3://" in text:
        places["s3://data"] = request.getfixturevalue("minio").new_url()
    if "s3://data/photos " in text:
        for name in ("cat/1.jpg", "dog/2.jpg"):
            open_store(places["s3://data"]).write(f"photos/{name}", picture())
    if "hdfs://" in text:
        places["hdfs://namenode:8020"] = request.getfixturevalue("hdfs").new_url()
    shutil.copytree(ROOT / "samples", "samples")
    shutil.copytree(ROOT / "pipelines", "pipelines")
    shutil.copytree(SHAPES, "imagenet")
    write_tree(
        ".", {"more/train/star/1.jpg": picture(), "their-tars/0.tar": tar_bytes({"a.jpg": picture(), "a.cls": b"1"})}
    )
    if "aiinfra-pack" not in text:
        pack("imagenet")
    script = ""
    for kind, code in blocks(page):
        for name, place in places.items():
            code = code.replace(name, place)
        if kind == "python":
            script += code
        elif kind == "sh":
            run(["bash", "-ec", code], env=shell_environment())
        else:
            commands = "\n".join(line[2:] for line in code.splitlines() if line.startswith("$ "))
            shown = "\n".join(line for line in code.splitlines() if not line.startswith("$ "))
            printed = run(["bash", "-ec", commands], env=shell_environment()).stdout
            assert without_figures(printed) == without_figures(shown)
    if page.name == "stock-readers.md":  # It starts no workers, and a new process would take seconds to import torch.
        exec(compile(script, page.name, "exec"), {"__name__": "example"})
    elif script:
        run_as_script(script)


def anchors(page):
    """Returns the names by which GitHub links to the page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, _, heading in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not heading or heading in anchors(linked)
